#include <atomic>
#include <csignal>
#include <future>
#include <thread>

#include "tests/end_to_end/fixture.hpp"
#include "tests/support/namespaces.hpp"

namespace hallpass::test {
namespace {

class Lifetime : public EndToEnd {
 protected:
  /// The body of a call about one grant, which must succeed.
  std::string change(const Pass& grant, std::string_view action, std::string_view body = {}) {
    const HttpMessage reply = server.admin("POST", fmt::format("/v1/grants/{}/{}", grant.id, action), body);
    EXPECT_LT(reply.status(), 300) << reply.body;
    return reply.body;
  }

  void revoke(const Pass& grant) { EXPECT_LT(server.admin("DELETE", "/v1/grants/" + grant.id).status(), 300); }

  std::string state(const Pass& grant) {
    return parse_fields(server.admin("GET", "/v1/grants/" + grant.id).body).at("state");
  }
};

using FullDisk = Isolated;

TEST_F(Lifetime, ExpiryResetsOpenTunnelsForGood) {
  start();
  std::atomic<bool> origin_saw_reset = false;
  const Origin origin([&](Connection& client) { origin_saw_reset = client.send(client.read(5)).ends_in_reset(); });
  const Pass brief = issue("brief", R"("ttl": "2s")");
  Connection client = tunnel(at(origin), brief);
  ASSERT_TRUE(echoes(client));
  EXPECT_TRUE(client.ends_in_reset());
  EXPECT_TRUE(eventually([&] { return origin_saw_reset.load(); }));
  EXPECT_EQ(try_connect(at(origin), brief), "403 grant_expired");
  server.await_record({{"type", "close"}, {"end", "grant_expired"}});
  EXPECT_EQ(server.admin("POST", "/v1/grants/" + brief.id + "/extend", R"({"ttl": "1h"})").status(), 409);
  EXPECT_EQ(state(brief), "expired");
}

TEST_F(Lifetime, AnExtensionKeepsOpenTunnels) {
  start();
  const Origin origin(echo);
  const Pass extended = issue("extended", R"("ttl": "2s")");
  const Pass brief = issue("brief", R"("ttl": "2s")");
  Connection kept = tunnel(at(origin), extended);
  change(extended, "extend", R"({"ttl": "1h"})");
  EXPECT_TRUE(tunnel(at(origin), brief).ends_in_reset());
  EXPECT_TRUE(echoes(kept));
}

TEST_F(Lifetime, ARuleEndsAloneAndOnlyWhereNoOtherCoversIt) {
  start();
  const Origin origin(echo);
  Connection lasting = tunnel(at(origin));
  change(pass, "rules", fmt::format(R"({{"allow": ["{}", "{}"], "ttl": "2s"}})", at(origin, "other.test"), at(origin)));
  Connection covered = tunnel(at(origin));
  Connection brief = tunnel(at(origin, "other.test"));
  ASSERT_TRUE(echoes(brief));
  EXPECT_TRUE(brief.ends_in_reset());
  EXPECT_TRUE(echoes(lasting));
  EXPECT_TRUE(echoes(covered));
  EXPECT_EQ(try_connect(at(origin, "other.test")), "403 rule_expired");
  server.await_record({{"type", "close"}, {"end", "rule_expired"}});
}

TEST_F(Lifetime, RevokingATaskCutsAllItsGrantsAndNoOthers) {
  start();
  const Origin origin(echo);
  const Pass sibling = issue("job");
  Connection bystander = tunnel(at(origin), issue("job-2"));
  std::vector<Connection> doomed;
  while (doomed.size() < 30) doomed.push_back(tunnel(at(origin), doomed.size() % 2 == 0 ? pass : sibling));
  ASSERT_LT(server.admin("DELETE", "/v1/tasks/job").status(), 300);
  EXPECT_EQ(try_connect(at(origin)), "403 grant_revoked");
  for (Connection& client : doomed) ASSERT_TRUE(client.ends_in_reset());
  EXPECT_TRUE(echoes(bystander));
  EXPECT_TRUE(eventually([&] { return server.records({{"type", "close"}, {"end", "grant_revoked"}}).size() == 30; }));
  server.await_record({{"type", "grant"}, {"event", "revoked"}, {"grant", sibling.id}});
}

TEST_F(Lifetime, RevocationCutsTransfersThatAreUnderWay) {
  start();
  const Origin endless([](Connection& client) {
    client.read_head();
    client.send("HTTP/1.1 200 OK\r\n\r\n");
    for (const std::string block = noise(100'000);;) client.send(block);
  });
  Connection download = send(head("GET", url(endless)));
  Connection stalled = tunnel(at(endless));
  download.read(1'000'000);
  stalled.send("\r\n\r\n").read(1'000'000);
  revoke(pass);
  EXPECT_TRUE(eventually([&] { return endless.finished() == 2; }));
  EXPECT_TRUE(download.ends_in_reset());
  EXPECT_TRUE(stalled.ends_in_reset());
}

TEST_F(Lifetime, RevocationEndsLookUpsAndDialsThatArePending) {
  start({.timeouts = "drain: 100ms, dns: 60s, connect: 60s"});
  const DeadPort mute(DeadPort::Manner::never_answers);
  dns->silence("mute.site.test");
  Connection dialling = send(connect_head(at(mute)));
  Connection resolving = send(connect_head(at(mute, "mute.site.test")));
  server.await_record({{"type", "decision"}, {"verdict", "allow"}});
  ASSERT_TRUE(eventually([&] { return queries_for("mute.site.test") > 0; }));
  revoke(pass);
  EXPECT_TRUE(dialling.ends_in_reset());
  // This one was not allowed yet, so it can still be told why.
  EXPECT_EQ(verdict(resolving.read_head()), "403 grant_revoked");
}

TEST_F(Lifetime, NoTunnelSlipsPastARevocation) {
  start({.policy = "default_limits: {requests_per_second: 0}"});
  const Origin origin(echo);
  const auto open_until_refused = [&] {
    std::vector<Connection> opened;
    while (opened.size() < 100) {
      Connection client = send(connect_head(at(origin)));
      if (!client.read_some().contains(" 200 ")) break;
      opened.push_back(std::move(client));
    }
    return opened;
  };
  std::vector<std::future<std::vector<Connection>>> clients(4);
  for (auto& client : clients) client = std::async(std::launch::async, open_until_refused);
  ASSERT_TRUE(eventually([&] { return origin.connections() > 8; }));
  revoke(pass);
  for (auto& client : clients) {
    for (Connection& opened : client.get()) ASSERT_TRUE(opened.ends_in_reset());
  }
}

TEST_F(Lifetime, RotationEndsTheOldTokenAndItsTunnels) {
  start();
  const Origin origin(echo);
  Connection old = tunnel(at(origin));
  const Pass renewed{.token = parse_fields(change(pass, "rotate")).at("token")};
  EXPECT_TRUE(old.ends_in_reset());
  EXPECT_EQ(try_connect(at(origin)), "407 token_invalid");
  EXPECT_EQ(try_connect(at(origin), renewed), "200");
}

TEST_F(Lifetime, AReloadCutsWhatThePolicyNoLongerAllows) {
  start();
  const Origin origin(echo);
  const Origin spare(echo, {.address = spare_address});
  dns->add("spare.site.test", {spare_address});
  dns->add("api.site.test", {origin_address});
  Connection kept = tunnel(at(origin));
  Connection denied = tunnel(at(origin, "www.site.test"));
  Connection above_ceiling = tunnel(at(origin, "api.site.test"));
  Connection closed_off = tunnel(at(spare, "spare.site.test"));
  reload({.internal = "{networks: [127.0.0.2/32]}",
          .policy = fmt::format("deny: [www.site.test], ceiling: ['{}', '{}', '{}']", at(origin),
                                at(origin, "www.site.test"), at(spare, "spare.site.test"))});
  EXPECT_TRUE(denied.ends_in_reset());
  EXPECT_TRUE(above_ceiling.ends_in_reset());
  EXPECT_TRUE(closed_off.ends_in_reset());
  EXPECT_TRUE(echoes(kept));
  for (const char* end : {"denied_by_rule", "exceeds_policy", "address_blocked"}) server.await_record({{"end", end}});

  reload({});
  EXPECT_TRUE(eventually([&] { return try_connect(at(origin, "www.site.test")) == "200"; }));
}

TEST_F(Lifetime, AReloadLeavesNoPooledWayToAnAddressThatItClosed) {
  start();
  const Website site;
  const Origin origin(echo);
  Connection client = send(head("GET", url(site)));
  ASSERT_EQ(verdict(client.read_message()), "200");
  Connection witness = tunnel(at(origin));
  reload({.internal = "{networks: [127.0.0.4/32]}"});
  ASSERT_TRUE(witness.ends_in_reset());
  EXPECT_EQ(verdict(client.send(head("GET", url(site))).read_message()), "403 address_blocked");
}

TEST_F(Lifetime, AReloadThatFailsChangesNothing) {
  start({.policy = "deny: [www.site.test]"});
  const Origin origin(echo);
  Connection kept = tunnel(at(origin));
  write_file(server.config_file(), "policy:\n  denny: [site.test]\n");
  server.process().signal(SIGHUP);
  server.await_record({{"type", "server"}, {"event", "reload_failed"}});
  EXPECT_TRUE(eventually([&] { return server.process().err().contains("denny"); }));
  write_file(server.config_file(), "");
  server.process().signal(SIGHUP);
  EXPECT_TRUE(eventually([&] { return server.process().err().contains("is empty"); }));
  EXPECT_TRUE(echoes(kept));
  EXPECT_EQ(try_connect(at(origin, "www.site.test")), "403 denied_by_rule");
}

TEST_F(Lifetime, EveryChangeToAGrantOutlastsAStopAndAKill) {
  start();
  const Origin origin(echo);
  for (const int signal : {SIGTERM, SIGKILL}) {
    const Pass revoked = issue("revoked");
    const Pass rotated = issue("rotated");
    const Pass widened = issue("widened");
    revoke(revoked);
    const Pass renewed{.token = parse_fields(change(rotated, "rotate")).at("token")};
    change(widened, "rules", fmt::format(R"({{"allow": ["{}"], "ttl": "5m"}})", at(origin, "other.test")));
    EXPECT_EQ(server.stop(signal).status, signal == SIGTERM ? 0 : 128 + SIGKILL);

    server.start();
    EXPECT_EQ(try_connect(at(origin)), "200");
    EXPECT_EQ(try_connect(at(origin), revoked), "403 grant_revoked");
    EXPECT_EQ(try_connect(at(origin), rotated), "407 token_invalid");
    EXPECT_EQ(try_connect(at(origin), renewed), "200");
    EXPECT_EQ(try_connect(at(origin, "other.test"), widened), "200");
  }
  expect_log_without_gaps();
}

TEST_F(Lifetime, AGrantExpiresAlsoWhileTheServerIsDown) {
  start();
  const Origin origin(echo);
  const Pass brief = issue("brief", R"("ttl": "1s")");
  server.stop(SIGKILL);
  std::this_thread::sleep_for(1s);
  server.start();
  EXPECT_EQ(try_connect(at(origin), brief), "403 grant_expired");
}

TEST_F(Lifetime, AKillUnderLoadLeavesNoRequestWithoutItsRecord) {
  start({.policy = "default_limits: {requests_per_second: 0}"});
  const Website site;
  std::atomic<int> number = 0;
  const auto request_until_cut = [&](Connection client) {
    while (client.try_send(head("GET", url(site, fmt::format("/{}", ++number))))) {
      if (client.read_some().empty()) break;
    }
  };
  std::vector<std::future<void>> clients(4);
  for (auto& client : clients) client = std::async(std::launch::async, request_until_cut, server.dial());
  EXPECT_TRUE(eventually([&] { return number > 300; }));
  server.stop(SIGKILL);
  for (auto& client : clients) client.get();

  server.start();
  Fields recorded;
  for (const Fields& record : server.records({{"verdict", "allow"}})) recorded[record.at("path")] = record.at("id");
  for (const HttpMessage& request : site.requests()) ASSERT_TRUE(recorded.contains(request.target()));
  expect_log_without_gaps();
}

TEST_F(Lifetime, ATornLastLineIsCutOffAndThatIsRecorded) {
  start();
  server.stop(SIGKILL);
  const std::size_t before = server.records().size();
  const auto file = server.audit_files().back();
  write_file(file, read_file(file) + R"({"v":1,"seq":99,"ti)");
  server.start();
  EXPECT_GT(server.records().size(), before);
  server.await_record({{"type", "server"}, {"event", "torn_line_cut"}});
  expect_log_without_gaps();
}

TEST_F(Lifetime, AStopLetsOpenWorkFinishAndTakesNoMore) {
  start({.timeouts = "drain: 60s"});
  std::atomic<bool> stopping = false;
  const Origin origin(echo);
  const Origin slow([&](Connection& client) {
    client.read_message();
    eventually([&] { return stopping.load(); });
    client.send(ok_reply("finished"));
  });
  const Website site;
  Connection idle = send(head("GET", url(site)));
  idle.read_message();
  Connection open = tunnel(at(origin));
  Connection waiting = send(head("GET", url(slow)));
  ASSERT_TRUE(eventually([&] { return slow.connections() == 1; }));

  server.process().signal(SIGTERM);
  EXPECT_EQ(idle.read_to_end(), "");
  stopping = true;
  EXPECT_EQ(waiting.read_message().body, "finished");
  EXPECT_EQ(waiting.read_to_end(), "");
  waiting.close();
  idle.close();
  EXPECT_TRUE(echoes(open));
  open.close();
  const Outcome end = server.wait();
  EXPECT_EQ(end.status, 0) << end.err;
  EXPECT_EQ(server.records({{"type", "close"}, {"end", "done"}}).size(), 3U);
  EXPECT_EQ(server.records().back().at("event"), "stopped");
  EXPECT_FALSE(std::filesystem::exists(server.state_dir() / "admin.sock"));
}

TEST_F(Lifetime, AStopCutsWhatOutlastsTheDrain) {
  start();
  const Origin origin(echo);
  Connection client = tunnel(at(origin));
  const Outcome end = server.stop(SIGTERM);
  EXPECT_EQ(end.status, 0) << end.err;
  EXPECT_TRUE(client.ends_in_reset());
  server.await_record({{"type", "close"}, {"end", "shutdown"}});
}

TEST_F(Lifetime, ASecondServerOnTheSameStateIsRefusedAndDisturbsNothing) {
  start();
  const Origin origin(echo);
  const Outcome second = server.command({"serve"});
  EXPECT_EQ(second.status, 1);
  EXPECT_THAT(second.err, HasSubstr(server.state_dir().string()));
  EXPECT_EQ(try_connect(at(origin), issue("afterwards")), "200");
  expect_log_without_gaps();
}

TEST_F(FullDisk, StopsEgressButNotRevocationAndIsRecoveredFrom) {
  std::filesystem::create_directory(server.state_dir());
  std::filesystem::permissions(server.state_dir(), std::filesystem::perms::owner_all);
  const SmallDisk disk(server.state_dir() / "audit", 1 << 20);
  start({.policy = "default_limits: {requests_per_second: 0}"});
  const Website site;
  const Origin origin(echo);
  const Pass doomed = issue("doomed");
  Connection open = tunnel(at(origin), doomed);

  disk.fill();
  HttpMessage reply;
  std::size_t served = 0;
  while ((reply = get(url(site))).status() == 200 && served < 5000) ++served;
  ASSERT_EQ(verdict(reply), "503 audit_unavailable");
  EXPECT_EQ(try_connect(at(origin, "www.site.test")), "503 audit_unavailable");
  EXPECT_EQ(queries_for("www.site.test"), 0);
  EXPECT_EQ(site.requests().size(), served);
  EXPECT_GE(server.records({{"verdict", "allow"}, {"task", "job"}}).size(), served);
  server.admin("DELETE", "/v1/grants/" + doomed.id);
  EXPECT_TRUE(open.ends_in_reset());

  disk.make_room();
  EXPECT_TRUE(eventually([&] { return get(url(site)).status() == 200; }));
  server.await_record({{"type", "grant"}, {"event", "revoked"}, {"grant", doomed.id}});
  expect_log_without_gaps();
}

}  // namespace
}  // namespace hallpass::test
