#include "proxy/proxy.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "audit/record/records.hpp"
#include "grants/issue.hpp"
#include "tests/support/dns_server.hpp"
#include "tests/support/files.hpp"
#include "tests/support/manual_clock.hpp"
#include "tests/support/origin.hpp"

// The proxy alone, with a clock that the test moves and grants that it publishes itself.
namespace hallpass::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class RunningProxy : public testing::Test {
 protected:
  void SetUp() override {
    dns.add("site.test", {origin_address});
    log = audit::Log::open(folder / "audit", {}, clock).value();
    policy.internal.push_back({.networks = {*Network::parse("127.0.0.2/32"), *Network::parse("127.0.0.4/32")}});
    publish_policy();
    settings.dns.servers = {{*Address::parse("127.0.0.1"), dns.port()}};
    settings.dns.timeout = 1min;
    settings.connect_timeout = 1min;
    proxy = Proxy::start({{*Endpoint::parse("127.0.0.1:0")}, 3}, settings, {registry, *log, clock}).value();
  }

  void publish_policy() { registry.publish(policy, log->enter(audit::policy_record(policy))); }

  /// The token of a grant is its id.
  Grant draft(const std::string& id, std::vector<RuleSpec> allow) {
    Grant grant = draft_grant({.task = id, .ttl = 1h, .allow = std::move(allow)}, policy, {}, clock.now()).value();
    grant.id = id;
    grant.token_hash = hash_token(id);
    return grant;
  }
  Grant issue(const std::string& id, std::vector<RuleSpec> allow = {{"site.test:1-65535"}}) {
    Grant grant = draft(id, std::move(allow));
    registry.publish(grant, std::nullopt);
    return grant;
  }
  void revoke(Grant grant) {
    grant.state = GrantState::revoked;
    registry.publish(grant, std::nullopt);
    registry.recheck({grant.id});
  }

  Connection ask(const std::string& token, std::uint16_t port) {
    Connection client = Connection::dial("127.0.0.1", proxy->endpoints()[0].port);
    client.send(fmt::format("CONNECT site.test:{} HTTP/1.1\r\nProxy-Authorization: Bearer {}\r\n\r\n", port, token));
    return client;
  }
  Connection tunnel(const std::string& token) {
    Connection client = ask(token, origin.port());
    EXPECT_EQ(client.read_head().status(), 200);
    EXPECT_TRUE(echoes(client));
    return client;
  }
  static bool echoes(Connection& client) { return client.send("ping").read(4) == "ping"; }

  bool logs(std::string_view text) const {
    return eventually([&] {
      return std::ranges::any_of(std::filesystem::directory_iterator(folder / "audit"), [&](const auto& file) {
        return file.path().extension() == ".jsonl" && read_file(file.path()).contains(text);
      });
    });
  }

  TempDir folder;
  ManualClock clock;
  DnsServer dns;
  Origin origin{echo};
  Policy policy;
  ProxySettings settings;
  Registry registry;
  std::unique_ptr<audit::Log> log;
  std::unique_ptr<Proxy> proxy;
};

TEST_F(RunningProxy, CutsATunnelWhenItsGrantExpiresAndNotBefore) {
  issue("job");
  Connection client = tunnel("job");
  clock.advance(1h - 1ms);
  EXPECT_TRUE(client.stays_quiet(400ms));
  clock.advance(1ms);
  EXPECT_TRUE(client.ends_in_reset());
  EXPECT_TRUE(logs(R"("end":"grant_expired")"));
}

TEST_F(RunningProxy, KeepsATunnelThatAnotherRuleStillCovers) {
  issue("job", {{"site.test:1-65535", 1min}, {".site.test:1-65535", 2min}});
  Connection client = tunnel("job");
  clock.advance(1min);
  EXPECT_TRUE(client.stays_quiet(400ms));
  clock.advance(1min);
  EXPECT_TRUE(client.ends_in_reset());
  EXPECT_TRUE(logs(R"("end":"rule_expired")"));
}

TEST_F(RunningProxy, CutsAnUncheckedTunnelWhenOnlyACheckingRuleIsLeft) {
  issue("job", {{fmt::format("tcp://site.test:{}", origin.port()), 1min}, {"site.test:1-65535"}});
  Connection client = tunnel("job");
  clock.advance(1min);
  EXPECT_TRUE(client.ends_in_reset());
}

TEST_F(RunningProxy, KeepsATunnelWhoseGrantWasExtended) {
  Grant grant = issue("job");
  Connection client = tunnel("job");
  grant.expires_at += 1h;
  registry.publish(grant, std::nullopt);
  clock.advance(90min);
  EXPECT_TRUE(client.stays_quiet(400ms));
  EXPECT_TRUE(echoes(client));
}

TEST_F(RunningProxy, CutsEveryTunnelOfARevokedGrantAndNoOther) {
  const Grant grant = issue("job");
  issue("other");
  std::vector<Connection> clients;
  clients.reserve(200);
  for (int i = 0; i < 200; ++i) clients.push_back(tunnel("job"));
  Connection bystander = tunnel("other");
  revoke(grant);
  for (Connection& client : clients) EXPECT_TRUE(client.ends_in_reset());
  EXPECT_TRUE(echoes(bystander));
  EXPECT_TRUE(eventually([&] { return registry.grant("job")->usage->take_connection(1); }));
}

TEST_F(RunningProxy, RefusesARequestThatIsRevokedWhileItsNameIsLookedUp) {
  const Grant grant = issue("job");
  dns.silence("site.test");
  Connection client = ask("job", origin.port());
  ASSERT_TRUE(eventually([&] { return !dns.queries().empty(); }));
  revoke(grant);
  EXPECT_THAT(client.read_head().line(), HasSubstr("403 hallpass: grant_revoked"));
  EXPECT_EQ(origin.connections(), 0);
}

TEST_F(RunningProxy, CutsAPendingDial) {
  const Grant grant = issue("job");
  const DeadPort silent(DeadPort::Manner::never_answers);
  Connection client = ask("job", silent.port());
  ASSERT_TRUE(logs(R"("verdict":"allow")"));
  revoke(grant);
  EXPECT_TRUE(client.ends_in_reset());
  EXPECT_TRUE(logs(R"("end":"grant_revoked")"));
}

TEST_F(RunningProxy, TriesTheNextAddressWhileTheFirstIsSilent) {
  issue("job");
  const DeadPort silent(DeadPort::Manner::never_answers, {.address = "127.0.0.4", .port = origin.port()});
  dns.add("site.test", {"127.0.0.4", origin_address});
  Connection client = tunnel("job");
  client.close();
  EXPECT_TRUE(logs(fmt::format(R"("peer":"127.0.0.2:{}")", origin.port())));
}

TEST_F(RunningProxy, CutsATunnelWhoseAddressANewPolicyNoLongerOpens) {
  issue("job");
  Connection client = tunnel("job");
  policy.internal.clear();
  publish_policy();
  proxy->reconfigure(settings);
  EXPECT_TRUE(client.ends_in_reset());
  EXPECT_TRUE(logs(R"("end":"address_blocked")"));
}

TEST_F(RunningProxy, HoldsAChildToItsParentsLimits) {
  Grant parent = draft("parent", {{"site.test:1-65535"}});
  parent.limits.max_connections = 1;
  registry.publish(parent, std::nullopt);
  Grant child = draft("child", {{"site.test:1-65535"}});
  child.parent = "parent";
  registry.publish(child, std::nullopt);
  const Connection first = tunnel("parent");
  EXPECT_THAT(ask("child", origin.port()).read_head().line(), HasSubstr("429 hallpass: rate_limited"));
  EXPECT_TRUE(registry.grant("child")->usage->take_connection(1));
}

}  // namespace
}  // namespace hallpass::test
