#include <csignal>

#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {
namespace {

using testing::Not;

class Commands : public EndToEnd {
 protected:
  /// What a command prints, which must succeed.
  std::string hallpass(std::vector<std::string> arguments) const {
    const Outcome outcome = server.command(std::move(arguments));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  Pass create(std::vector<std::string> flags) const {
    flags.insert(flags.begin(), {"grant", "create", "--json"});
    const Fields grant = parse_fields(hallpass(std::move(flags)));
    return {.id = grant.at("id"), .token = grant.at("token"), .proxy_url = grant.at("proxy_url")};
  }

  Fields show(const Pass& grant) const { return parse_fields(hallpass({"grant", "show", grant.id, "--json"})); }

  /// The hosts of the decisions that `audit search` finds.
  std::vector<std::string> search(std::vector<std::string> flags) const {
    flags.insert(flags.begin(), {"audit", "search", "--json", "--type", "decision"});
    std::vector<std::string> hosts;
    for (const Fields& record : parse_lines(hallpass(std::move(flags)))) hosts.push_back(record.at("host"));
    return hosts;
  }
};

TEST_F(Commands, TakeAGrantThroughItsWholeLife) {
  start();
  const Origin origin(echo);
  const Pass grant = create({"--task", "build-7", "--allow", at(origin), "--ttl", "10m", "--label", "agent=builder"});
  EXPECT_THAT(grant.token, testing::MatchesRegex("hp_[A-Za-z0-9]{43,}"));
  EXPECT_EQ(grant.proxy_url, fmt::format("http://build-7:{}@127.0.0.1:{}", grant.token, server.port()));
  EXPECT_EQ(show(grant).at("labels.agent"), "builder");
  EXPECT_EQ(try_connect(at(origin), grant), "200");

  EXPECT_EQ(try_connect(at(origin, "other.test"), grant), "403 host_not_allowed");
  hallpass({"grant", "add", grant.id, "--allow", at(origin, "other.test"), "--ttl", "5m"});
  EXPECT_EQ(try_connect(at(origin, "other.test"), grant), "200");

  const std::string first_end = show(grant).at("expires_at");
  hallpass({"grant", "extend", grant.id, "--ttl", "2h"});
  EXPECT_GT(show(grant).at("expires_at"), first_end);

  const Pass renewed{.token = parse_fields(hallpass({"grant", "rotate", grant.id, "--json"})).at("token")};
  EXPECT_EQ(try_connect(at(origin), grant), "407 token_invalid");
  EXPECT_EQ(try_connect(at(origin), renewed), "200");

  hallpass({"grant", "revoke", grant.id});
  EXPECT_EQ(show(grant).at("state"), "revoked");
  EXPECT_EQ(try_connect(at(origin), renewed), "403 grant_revoked");
  EXPECT_EQ(server.command({"grant", "extend", grant.id, "--ttl", "1h"}).status, 1);
}

TEST_F(Commands, ListAndShowGrantsButNeverATokenAgain) {
  start();
  const Pass other = issue("other");
  const std::string shown = hallpass({"grant", "list"}) + hallpass({"grant", "list", "--json"}) +
                            hallpass({"grant", "show", pass.id}) + hallpass({"grant", "show", pass.id, "--json"});
  EXPECT_THAT(shown, testing::AllOf(HasSubstr(pass.id), HasSubstr(other.id), Not(HasSubstr(pass.token))));

  hallpass({"grant", "revoke", "--task", "job"});
  EXPECT_THAT(hallpass({"grant", "list"}), testing::AllOf(Not(HasSubstr(pass.id)), HasSubstr(other.id)));
  EXPECT_THAT(hallpass({"grant", "list", "--all"}), HasSubstr(pass.id));
}

TEST_F(Commands, TakeRulesFromProfilesAndFiles) {
  start({.profiles = "builder: {allow: ['site.test:1-65535'], ttl: 30m}"});
  const Origin origin(echo);
  const auto file = server.folder() / "hosts.txt";
  write_file(file, fmt::format("\xEF\xBB\xBF# hosts\r\n\r\n  {}  \r\n", at(origin, "Other.Test")));
  const Pass grant = create({"--task", "t", "--profile", "builder", "--allow-file", file});
  EXPECT_EQ(try_connect(at(origin), grant), "200");
  EXPECT_EQ(try_connect(at(origin, "other.test"), grant), "200");
  EXPECT_EQ(try_connect(at(origin, "www.site.test"), grant), "403 host_not_allowed");
}

TEST_F(Commands, TellARefusalFromWrongUsageAndIssueNothing) {
  start({.policy = "max_ttl: 2h, ceiling: ['.site.test:1-65535']"});
  struct Mistake {
    std::string flag;
    std::string value;
    int status;
  };
  for (const auto& [flag, value, status] : std::vector<Mistake>{{"--ttl", "3h", 1},
                                                                {"--allow", "other.test", 1},
                                                                {"--ttl", "10", 2},
                                                                {"--allow", "*.test", 2},
                                                                {"--allow", "GET site.test/path", 2},
                                                                {"--profile", "unknown", 2},
                                                                {"--alow", "site.test", 2}}) {
    const Outcome outcome = server.command({"grant", "create", "--task", "t", "--env", flag, value});
    EXPECT_EQ(outcome.status, status) << flag << ' ' << value << ": " << outcome.err;
    EXPECT_EQ(outcome.out, fmt::format("(exit {})\n", status)) << "a shell evaluates this";
    EXPECT_NE(outcome.err, "");
  }
  EXPECT_EQ(server.command({"grant", "show", "no-such-grant"}).status, 1);
  EXPECT_EQ(server.records({{"type", "grant"}}).size(), 1U);
}

TEST_F(Commands, SayWhereTheyLookedForAServerThatIsNotRunning) {
  start();
  server.stop(SIGKILL);
  const Outcome outcome = server.command({"grant", "list"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr(server.state_dir().string()));
}

TEST_F(Commands, AreTheOnlyWayToTheAdminApi) {
  start();
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(server.state_dir() / "admin.sock").permissions(),
            perms::owner_read | perms::owner_write);
  EXPECT_EQ(verdict(send("GET /v1/grants HTTP/1.1\r\nHost: localhost\r\n" + credentials(pass) + "\r\n").read_head()),
            "400 bad_request");
  EXPECT_EQ(get("http://hallpass.internal/v1/grants").status(), 404);
}

TEST_F(Commands, SearchTheLogWithOrWithoutAServer) {
  start();
  const Origin origin(echo);
  try_connect(at(origin));
  try_connect(at(origin, "other.test"));
  try_connect(at(origin, "www.site.test"), issue("second"));
  server.await_record({{"type", "decision"}, {"verdict", "deny"}});
  using testing::ElementsAre;
  using testing::UnorderedElementsAre;
  EXPECT_THAT(search({"--task", "job"}), UnorderedElementsAre("site.test", "other.test"));
  EXPECT_THAT(search({"--verdict", "deny"}), ElementsAre("other.test"));

  ASSERT_EQ(server.stop(SIGTERM).status, 0);
  EXPECT_THAT(search({"--host", "*.site.test", "--since", "1h"}), ElementsAre("www.site.test"));
  EXPECT_THAT(search({"--until", "1h"}), ElementsAre());
  const std::vector<Fields> all = server.records();
  EXPECT_EQ(parse_lines(hallpass({"audit", "tail", "-n", "2", "--json"})), std::vector(all.end() - 2, all.end()));
  EXPECT_THAT(hallpass({"audit", "tail"}), HasSubstr("host_not_allowed"));
}

TEST_F(Commands, FollowTheLogAcrossItsFilesAsStdoutDoes) {
  start({.policy = "default_limits: {requests_per_second: 0}", .audit = "file_size: 64KiB, stdout: true"});
  const Website site;
  const Process follower(
      {.arguments = {hallpass_binary(), "audit", "tail", "-f", "--json", "--state-dir", server.state_dir()}});
  ASSERT_TRUE(eventually([&] { return follower.out().contains(pass.id); }));
  Connection client = server.dial();
  while (server.audit_files().size() < 3) {
    ASSERT_EQ(verdict(client.send(head("GET", url(site))).read_message()), "200");
  }
  const Outcome end = server.stop(SIGTERM);
  ASSERT_EQ(end.status, 0) << end.err;

  std::string log;
  for (const auto& file : server.audit_files()) log += read_file(file);
  EXPECT_EQ(checksum(end.out), checksum(log));
  EXPECT_TRUE(eventually([&] { return follower.out() == log; }));
  expect_log_without_gaps();
}

TEST_F(Commands, AgreeWithWhatATaskIsToldAboutItself) {
  start();
  const Origin origin(echo);
  try_connect(at(origin, "other.test"));
  const Pass stranger = issue("stranger");
  EXPECT_EQ(parse_fields(get("http://hallpass.internal/v1/grant").body).at("expires_at"), show(pass).at("expires_at"));
  EXPECT_THAT(get("http://hallpass.internal/").body, testing::AllOf(HasSubstr("site.test"), HasSubstr("other.test")));
  EXPECT_THAT(get("http://hallpass.internal/", stranger).body, Not(HasSubstr("other.test")));
  EXPECT_THAT(dns->queries(), testing::IsEmpty());
}

TEST_F(Commands, TheAdviceOnOldDenialsFollowsTheGrantsState) {
  start();
  const Origin origin(echo);
  const auto expect_advice = [&](const std::string& given, const std::string& withheld) {
    for (const std::string page : {"http://hallpass.internal/", "http://hallpass.internal/v1/denials"}) {
      EXPECT_THAT(get(page).body, testing::AllOf(HasSubstr("other.test"), HasSubstr(given), Not(HasSubstr(withheld))));
    }
  };
  const std::string ask = "ask with POST /v1/approvals";
  try_connect(at(origin, "other.test"));
  ASSERT_EQ(server.command({"grant", "suspend", pass.id}).status, 0);
  EXPECT_EQ(try_connect(at(origin)), "403 grant_suspended");
  expect_advice("operator to resume", ask);
  ASSERT_EQ(server.command({"grant", "resume", pass.id}).status, 0);
  expect_advice(ask, "operator to resume");
  ASSERT_EQ(server.command({"grant", "revoke", pass.id}).status, 0);
  expect_advice("access has ended", ask);
}

}  // namespace
}  // namespace hallpass::test
