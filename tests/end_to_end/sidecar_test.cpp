#include <csignal>
#include <filesystem>

#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {
namespace {

namespace fs = std::filesystem;

class Sidecar : public EndToEnd {
 protected:
  ServerOptions with(std::string_view terms, std::string_view more = {}) const {
    return {.more = fmt::format("grants: [{{task: agent, allow: [\"{}\"], {}}}]\n{}", at(origin), terms, more)};
  }

  fs::path env_file() const { return server.folder() / "agent.env"; }

  Pass from_file() const {
    const std::string text = read_file(env_file());
    const std::size_t token = text.find("hp_");
    return {.token = text.substr(token, text.find('@') - token)};
  }

  Fields listed() const {
    return parse_fields(server.command({"grant", "list", "--task", "agent", "--all", "--json"}).out);
  }
  std::size_t times_issued() const { return server.records({{"event", "created"}, {"actor", "config"}}).size(); }

  /// Returns the messages of the server that it ends.
  std::string restart() {
    std::string messages = server.stop(SIGKILL).err;
    server.start();
    return messages;
  }

  const Origin origin{echo};
};

TEST_F(Sidecar, ARestartKeepsTheGrantItsTokenAndItsEnd) {
  start(with("env_file: agent.env"));
  const Pass agent = from_file();
  EXPECT_EQ(fs::status(env_file()).permissions(), fs::perms{0644});
  EXPECT_EQ(try_connect(at(origin), agent), "200");
  EXPECT_EQ(try_connect(at(origin, "other.test"), agent), "403 host_not_allowed");
  const std::string end = listed().at("items.0.expires_at");

  reload(with("env_file: agent.env, ttl: 9h"));
  server.await_record({{"event", "reloaded"}, {"detail", "a restart is needed for: grants"}});
  restart();
  EXPECT_EQ(try_connect(at(origin), agent), "200");
  EXPECT_THAT(read_file(env_file()), HasSubstr(fmt::format("{}@127.0.0.1:{}'", agent.token, server.port())));
  EXPECT_EQ(listed().at("items.0.expires_at"), end);
  EXPECT_EQ(times_issued(), 1U);
  EXPECT_THAT(restart(), HasSubstr("the item of task agent has changed"));
}

TEST_F(Sidecar, AFileWithoutTheTokenGetsANewOneForTheSameGrant) {
  start(with("env_file: agent.env"));
  const std::string end = listed().at("items.0.expires_at");
  const Pass namesake = issue("agent");
  for (const bool missing : {true, false}) {
    const Pass before = from_file();
    fs::remove(env_file());
    if (!missing) write_file(env_file(), namesake.proxy_url);
    restart();
    EXPECT_EQ(try_connect(at(origin), before), "407 token_invalid");
    EXPECT_NE(from_file().token, namesake.token);
    EXPECT_EQ(try_connect(at(origin), from_file()), "200");
  }
  EXPECT_EQ(try_connect(at(origin), namesake), "200");
  EXPECT_EQ(listed().at("items.0.expires_at"), end);
  EXPECT_EQ(times_issued(), 1U);
  EXPECT_EQ(parse_fields(server.command({"audit", "replay", "--json"}).out).at("differing"), "0");
}

TEST_F(Sidecar, ARestartLiftsNeitherASuspensionNorARevocation) {
  start(with("env_file: agent.env"));
  const std::string id = listed().at("items.0.id");
  server.command({"grant", "suspend", id});
  fs::remove(env_file());
  restart();
  EXPECT_EQ(try_connect(at(origin), from_file()), "403 grant_suspended");
  server.command({"grant", "revoke", id});
  restart();
  EXPECT_EQ(try_connect(at(origin), from_file()), "403 grant_revoked");
  EXPECT_THAT(restart(), HasSubstr("a restart does not renew it"));
}

TEST_F(Sidecar, ARestartDoesNotRenewAGrantThatExpiredAndWasPruned) {
  start(with("env_file: agent.env, ttl: 1s", "store: {keep_ended: 1s}\n"));
  server.await_record({{"event", "expired"}});
  while (listed().contains("items.0.id")) pause_briefly();
  server.stop(SIGTERM);
  fs::remove(env_file());
  server.start();
  EXPECT_FALSE(listed().contains("items.0.id"));
  EXPECT_FALSE(fs::exists(env_file()));
  EXPECT_EQ(times_issued(), 1U);
}

TEST_F(Sidecar, ASandboxAddressNeedsNoToken) {
  start(with("sandbox_address: 127.0.0.1"));
  EXPECT_EQ(verdict(send(fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\n", at(origin))).read_head()), "200");
  server.await_record({{"task", "agent"}, {"verdict", "allow"}});
}

TEST_F(Sidecar, AGrantOrFileThatCannotBeMadeFailsTheStartAndIsMadeAtTheNext) {
  start();
  server.stop(SIGTERM);
  for (const auto& [terms, message] : {std::pair{"env_file: agent.env, ttl: 48h", "max_ttl"},
                                       std::pair{"env_file: absent/agent.env", "cannot write"}}) {
    server.configure(with(terms), dns->port());
    const Outcome failed = server.command({"serve"});
    EXPECT_EQ(failed.status, 1);
    EXPECT_THAT(failed.err, testing::AllOf(HasSubstr("grants: task agent: "), HasSubstr(message)));
    EXPECT_FALSE(fs::exists(server.state_dir() / "admin.sock"));
  }
  server.configure(with("env_file: agent.env"), dns->port());
  server.start();
  EXPECT_EQ(try_connect(at(origin), from_file()), "200");
  EXPECT_EQ(times_issued(), 1U);
}

TEST_F(Sidecar, RunLeavesTheServersGrantsAlone) {
  start(with("env_file: agent.env"));
  fs::remove(env_file());
  EXPECT_EQ(server.command({"run", "--no-confine", "--", "true"}).status, 0);
  EXPECT_FALSE(fs::exists(env_file()));
}

TEST_F(Sidecar, HealthTellsReadyFromStoppingAndGone) {
  start({.timeouts = "drain: 10m"});
  EXPECT_EQ(server.command({"health"}).out, "ready\n");
  EXPECT_EQ(parse_fields(server.command({"health", "--json"}).out).at("status"), "ready");
  {
    const Connection open = tunnel(at(origin));
    server.process().signal(SIGTERM);
    while (server.command({"health"}).status == 0) pause_briefly();
    EXPECT_THAT(server.command({"health"}).err, HasSubstr("stopping"));
    EXPECT_EQ(server.command({"health", "--live"}).out, "live\n");
  }
  EXPECT_EQ(server.wait().status, 0);
  const Outcome gone = server.command({"health", "--live", "--json"});
  EXPECT_EQ(gone.status, 1);
  EXPECT_THAT(parse_fields(gone.out).at("detail"), HasSubstr("is the server running?"));
}

}  // namespace
}  // namespace hallpass::test
