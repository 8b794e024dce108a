#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "grants/issue.hpp"
#include "grants/terms/json.hpp"
#include "tests/grants/fixtures.hpp"

namespace hallpass::test {
namespace {

using namespace std::chrono_literals;
using enum Reason;
using Pairs = std::vector<std::pair<std::string, std::string>>;

class Inspecting : public testing::Test {
 protected:
  Decision ask(std::string_view where, std::optional<HttpLine> line, Instant now = start) const {
    return decide(policy, chain, {to(where), Address(), line}, now);
  }
  Decision tunnel(std::string_view where = "a.test:443", Instant now = start) const { return ask(where, {}, now); }
  Reason send(std::string_view method, std::string_view path) const {
    return ask("a.test:443", HttpLine{method, path}).reason;
  }
  void expect_paths(Reason reason, const Lines& paths) const {
    for (const std::string& path : paths) EXPECT_EQ(send("GET", path), reason) << path;
  }
  Reason look_up(std::string_view name) const {
    return decide_name(policy, chain, host(name), Address(), start).reason;
  }

  Grant issue(const GrantSpec& spec) const { return draft_grant(spec, policy, catalog, start).value(); }
  Reason objection(const GrantSpec& spec) const {
    const auto drafted = draft_grant(spec, policy, catalog, start);
    return drafted ? allowed : drafted.error().reason;
  }

  Policy policy{.inspect = true, .secret_hosts = {{"key", rules({"a.test"}, ListKind::deny)}, {"other", {}}}};
  Catalog catalog;
  Grant grant;
  Grant parent;
  std::vector<const Grant*> chain{&grant};
};

TEST(HttpRuleText, HasOneSpellingThatReadsBack) {
  for (const auto& [text, canonical] : Pairs{{" HEAD,GET,GET \t A.Test./Repos/ ", "GET,HEAD a.test/Repos/**"},
                                             {"GET https://a.test/", "GET https://a.test"},
                                             {"a.test:8080,80/@scope%2fname", "a.test:80,8080/@scope%2fname"},
                                             {"a.test/24", "a.test/24"},
                                             {"192.0.2.0/24/x", "192.0.2.0/24/x"},
                                             {"192.0.2.7:80/24", "192.0.2.7:80/24"},
                                             {"192.0.2.7/32/24", "192.0.2.7/32/24"},
                                             {"POST */*/x/**", "POST */*/x/**"}}) {
    EXPECT_EQ(rule(text).text(), canonical);
    EXPECT_EQ(rule(canonical).text(), canonical);
    EXPECT_TRUE(rule(text).is_http());
  }
  EXPECT_EQ(rule("delete a.test", ListKind::deny).text(), "DELETE a.test");
}

TEST(HttpRuleText, FaultsNameTheirMend) {
  for (const auto& [text, mend] : Pairs{{"get a.test", "capitals"},
                                        {"GET, HEAD a.test", "GET,HEAD"},
                                        {"CONNECT a.test", "tunnel"},
                                        {"GET tcp://a.test:1", "tcp://"},
                                        {"a.test/x/../y", ".."},
                                        {"a.test/x//y", "without a name"},
                                        {"a.test/x/./y", "without a name"},
                                        {"a.test/*.git", "whole segment"},
                                        {"a.test/**/x", "whole segment"},
                                        {"a.test/x?y=1", "query"},
                                        {"192.0.2.7/2fa", "port before a path"},
                                        {"a.test/" + std::string(1016, 'x') + "/", "1024"}}) {
    EXPECT_TRUE(mentions(error_of(Rule::parse(text, ListKind::allow)), mend));
  }
}

TEST_F(Inspecting, AnAllowRuleMustMatchEveryReading) {
  grant = grant_of({"GET a.test/pub/**", "GET a.test/u/*/keys", "GET a.test/f/*", "GET a.test/@s%2fn"});
  expect_paths(allowed, {"/pub", "/pub/", "/./pub/./x", "/pub/@scope%2fname", "/pub//x;y", "/pub/a..b", "/pub/%zz",
                         "/u/bob/keys", "/u/b%20b/keys", "/f/x;v=1", "/f/caf%C3%A9", "/@s%2Fn"});
  expect_paths(path_not_allowed,
               {"",         "/",           "*",          "/public",        "/PUB/x",          "/%70ub/x",
                "//pub/x",  "/pub%2fx",    "/pub;a/x",   "/u/a%2fb/keys",  "/u/a%252fb/keys", "/u/a\\b/keys",
                "/u//keys", "/u/%2e/keys", "/u/;x/keys", "/u/bob%3f/keys", "/u/bob#/keys",    "/u/bob/keys/",
                "/f/",      "/f/%20"});
}

TEST_F(Inspecting, ADotIsTheRootAlone) {
  grant = grant_of({"GET a.test/."});
  expect_paths(allowed, {"/", "/."});
  expect_paths(path_not_allowed, {"/x", "//", "//x", "/./x", "/.x"});
}

TEST_F(Inspecting, DotDotInAnySpellingIsRefusedWhereAPathRuleDecides) {
  const Lines climbing{"/p/..",
                       "/p/%2e%2E/x",
                       "/p/.%252e/x",
                       "/p/%%32%65./x",
                       "/p/..;a/x",
                       "/p/..%2fx",
                       "/p/a\\..\\..\\x",
                       "/p/..%20/x",
                       "/p/.../x",
                       "/p/.%09./x",
                       "/p/..%00/x",
                       "/p/%c0%ae%c0%ae/",
                       "/p/..%c1%1cx",
                       "/p/..%3f",
                       "/p/%e0%80%ae./x",
                       "/p/%u002e./x",
                       "/p/%ef%bc%8e./x",
                       "/p/%e2%80%a5/",
                       "/p" + std::string(300, '/')};
  grant = grant_of({"a.test/p/**"});
  expect_paths(path_not_allowed, climbing);
  grant = grant_of({"a.test"}, {"a.test/admin/**"});
  expect_paths(path_not_allowed, climbing);
  grant = grant_of({"a.test"});
  policy.ceiling = rules({"a.test/**"});
  expect_paths(path_not_allowed, climbing);
  policy.ceiling.reset();
  grant = grant_of({"GET a.test"}, {"DELETE a.test", "b.test/x", "a.test:1/x"});
  expect_paths(allowed, climbing);
}

TEST_F(Inspecting, ADenyRuleMatchesAnyReading) {
  grant = grant_of({"a.test"}, {"a.test/Admin/**", "a.test/u/*/keys", "a.test/@s%2fn", "a.test/a%20b"});
  expect_paths(denied_by_rule, {"/admin",         "/ADMIN/x",    "/%61dmin",   "/%2561dmin",    "///admin",
                                "/./admin",       "/%2e/admin",  "/admin;x/y", "/;x/admin",     "/admin.",
                                "/admin%20/",     "/\\admin",    "/admin%2fx", "/admin%3fx",    "/admin::$DATA",
                                "//host/admin",   "/adm%C4%B1n", "/u/b/keys/", "/u/a%2fb/keys", "/u;x%2fy/b/keys",
                                "/u/b/keys%23/x", "/u//keys",    "/@s/n",      "/%40s%2Fn",     "/a+b"});
  expect_paths(allowed, {"", "/", "/administrator", "/x/admin", "/u/keys", "/u/a/b/keys", "/u/b/keys/x", "/@s%2fm"});
}

TEST_F(Inspecting, MethodsAreCaseSensitiveOnlyInAllowRules) {
  grant = grant_of({"GET a.test/a", "POST a.test/b"});
  EXPECT_EQ(send("get", "/a"), method_not_allowed);
  EXPECT_EQ(send("POST", "/a"), method_not_allowed);
  EXPECT_EQ(send("PUT", "/c"), method_not_allowed);
  EXPECT_EQ(send("POST", "/c"), path_not_allowed);
  EXPECT_EQ(tunnel("a.test:22").reason, port_not_allowed);
  grant = grant_of({"a.test"}, {"DELETE a.test"});
  EXPECT_EQ(send("deLete", "/"), denied_by_rule);
  EXPECT_EQ(send("GET", "/"), allowed);
}

TEST_F(Inspecting, ATunnelIsInspectedOnlyWhereARuleOrItsOwnSecretNeedsIt) {
  grant = grant_of({"tcp://a.test:443", "b.test", "GET b.test/x", "GET c.test", "d.test"}, {"POST d.test:80"});
  EXPECT_TRUE(tunnel().raw);
  EXPECT_FALSE(tunnel("b.test:443").inspect);
  EXPECT_TRUE(tunnel("c.test:443").inspect);
  EXPECT_FALSE(tunnel("d.test:443").inspect);
  EXPECT_TRUE(tunnel("d.test:80").inspect);

  parent = grant_of({"tcp://a.test:443", "GET b.test"});
  parent.secrets = {"key"};
  chain.push_back(&parent);
  EXPECT_FALSE(tunnel().inspect);
  EXPECT_TRUE(tunnel("b.test:443").inspect);
  EXPECT_EQ(ask("b.test:443", HttpLine{"PUT", "/"}).reason, exceeds_parent);
  grant.secrets = {"key"};
  EXPECT_TRUE(tunnel().inspect);
  EXPECT_FALSE(tunnel().raw);
}

TEST_F(Inspecting, AnUninspectedTunnelLastsUntilItWouldNeedInspection) {
  grant = issue({.task = "t", .allow = {{"a.test", 1min}, {"GET a.test/x", 5min}}});
  EXPECT_EQ(tunnel().until, start + 1min);
  EXPECT_EQ(ask("a.test:443", HttpLine{"GET", "/x"}).until, start + 5min);
  EXPECT_TRUE(tunnel("a.test:443", start + 1min).inspect);
  EXPECT_EQ(tunnel("a.test:443", start + 1min).until, start + 5min);
  EXPECT_EQ(tunnel("a.test:443", start + 5min).reason, rule_expired);
}

TEST_F(Inspecting, WithoutInspectionSuchRulesAreRefusedOrNarrowed) {
  grant = grant_of({"GET a.test", "b.test"}, {"POST b.test:443/x"});
  policy.inspect = false;
  EXPECT_EQ(send("GET", "/"), host_not_allowed);
  EXPECT_EQ(tunnel().reason, host_not_allowed);
  EXPECT_EQ(ask("b.test:443", HttpLine{"GET", "/"}).reason, denied_by_rule);
  EXPECT_EQ(tunnel("b.test:80").reason, allowed);
  for (const GrantSpec& spec :
       {GrantSpec{.task = "t", .allow = {{"GET a.test"}}}, GrantSpec{.task = "t", .deny = {"a.test/x"}},
        GrantSpec{.task = "t", .secrets = {"key"}}}) {
    EXPECT_EQ(objection(spec), bad_request);
    EXPECT_TRUE(needs_inspection(spec, catalog));
  }
  EXPECT_FALSE(needs_inspection({.allow = {{"a.test"}}}, catalog));
}

TEST_F(Inspecting, ADenyRuleIsNotEscapedUnderAnotherName) {
  grant = grant_of({"*"}, {"POST a.test", "POST 11.0.0.0/8", "DELETE *"});
  const auto guarded = [&](std::string_view where, std::string_view answer) {
    return guard(policy, chain, to(where), std::vector{ip(answer)}, {}).reason;
  };
  EXPECT_EQ(guarded("b.test:443", "11.1.1.1"), denied_by_rule);
  EXPECT_EQ(guarded("b.test:443", "12.1.1.1"), allowed);
  EXPECT_EQ(guarded("11.1.1.1:443", "11.1.1.1"), allowed);
  EXPECT_EQ(ask("[64:ff9b::b01:101]:443", HttpLine{"POST", "/"}).reason, denied_by_rule);
  EXPECT_EQ(judge_opening(policy, chain, to("12.1.1.1:443"), {true, host("a.test")}).reason, denied_by_rule);
  EXPECT_EQ(judge_opening(policy, chain, to("12.1.1.1:443"), {true, host("b.test")}).reason, allowed);
}

TEST_F(Inspecting, ANameIsAllowedIfItIsOnSomePort) {
  grant = grant_of({"*.a.test:22", "GET b.test/x", "metadata.goog", "c.test"},
                   {"x.a.test", "y.a.test:443", "z.a.test:1-99", "*.a.test:100-65535", "POST c.test"});
  EXPECT_EQ(look_up("y.a.test"), allowed);
  EXPECT_EQ(look_up("b.test"), allowed);
  EXPECT_EQ(look_up("c.test"), allowed);
  EXPECT_EQ(look_up("x.a.test"), denied_by_rule);
  EXPECT_EQ(look_up("z.a.test"), denied_by_rule);
  EXPECT_EQ(look_up("d.test"), host_not_allowed);
  EXPECT_EQ(look_up("metadata.goog"), metadata_blocked);
  policy.inspect = false;
  EXPECT_EQ(look_up("b.test"), host_not_allowed);
  EXPECT_EQ(look_up("c.test"), denied_by_rule);
  policy.ceiling = rules({"b.test"});
  EXPECT_EQ(look_up("y.a.test"), exceeds_policy);
  parent = grant_of({"b.test"});
  chain.push_back(&parent);
  EXPECT_EQ(look_up("y.a.test"), exceeds_parent);
}

TEST_F(Inspecting, LockdownComesRightAfterStanding) {
  grant = grant_of({"a.test"});
  policy.lockdown = true;
  EXPECT_EQ(tunnel("metadata.goog:80").reason, lockdown);
  EXPECT_EQ(look_up("a.test"), lockdown);
  EXPECT_EQ(tunnel("a.test:443", start + 1h).reason, grant_expired);
}

Reliance relied_on(const Grant& holder, const Request& request, Instant now, bool raw = false) {
  const std::vector<Reliance> all = reliances({.inspect = true}, std::array{&holder}, holder, request, now, raw);
  EXPECT_LE(all.size(), 1U);
  return all.empty() ? Reliance() : all.front();
}

TEST_F(Inspecting, UsesAddUpAndNeverLendTheirTimeToAFreeRule) {
  catalog.presets["two"] = {"a.test", "b.test"};
  grant = issue({.task = "t", .ttl = 5h, .allow = {{"preset:two", 2min, 2}, {"a.test", 1min}}});
  const Request request{to("a.test:443")};
  EXPECT_EQ(relied_on(grant, request, start).free->expires_at, start + 1min);
  EXPECT_EQ(relied_on(grant, request, start + 1min).free, nullptr);
  EXPECT_EQ(relied_on(grant, {to("b.test:80")}, start).counted.at(0)->max_uses, 2U);
  EXPECT_TRUE(relied_on(grant, request, start + 2min).counted.empty());
  grant = with_rules(grant, {{"a.test", {}, 1}}, policy, catalog, start + 3h).value();
  EXPECT_EQ(relied_on(grant, request, start + 3h).counted.at(0)->max_uses, 3U);
}

TEST_F(Inspecting, ATunnelRestsOnNoPathRuleAndARawOneOnlyOnTcpRules) {
  grant = issue({.task = "t", .allow = {{"GET a.test/x"}, {"POST a.test/y", {}, 1}, {"tcp://a.test:443", {}, 1}}});
  const auto on = [&](std::optional<HttpLine> line) { return relied_on(grant, {to("a.test:443"), {}, line}, start); };
  EXPECT_EQ(on({}).free, nullptr);
  EXPECT_EQ(on({}).counted.size(), 1U);
  EXPECT_NE(on(HttpLine{"GET", "/x"}).free, nullptr);
  EXPECT_EQ(on(HttpLine{"POST", "/y"}).counted.size(), 2U);
  EXPECT_EQ(on(HttpLine{"PUT", "/y"}).counted.size(), 1U);
  grant = with_rules(grant, {{"a.test"}}, policy, catalog, start).value();
  EXPECT_NE(on({}).free, nullptr);
  EXPECT_EQ(relied_on(grant, {to("a.test:443")}, start, true).free, nullptr);
}

TEST_F(Inspecting, AChildGetsNoMoreBudgetSecretOrAddressThanItsParent) {
  policy.default_limits.max_bytes_down = 9;
  catalog.profiles["p"] = {.max_requests = 5, .max_bytes_up = 6, .secrets = {"key"}};
  grant = issue({.task = "t", .profile = "p", .delegation_depth = 1, .max_bytes_up = 7, .secrets = {"key"}});
  EXPECT_EQ(grant.limits, (Limits{1000, 10000, 5, 7, 9}));
  EXPECT_EQ(grant.secrets, Lines{"key"});
  EXPECT_EQ(objection({.task = "t", .secrets = {"unknown"}}), bad_request);

  const auto child = [&](const GrantSpec& spec) { return draft_child(spec, chain, policy, catalog, start); };
  const Grant plain = child({.task = "c", .max_requests = 0, .max_bytes_up = 3, .max_bytes_down = 99}).value();
  EXPECT_EQ(plain.limits, (Limits{1000, 10000, 5, 3, 9}));
  EXPECT_TRUE(plain.secrets.empty());
  EXPECT_EQ(child({.task = "c", .secrets = {"key"}}).value().secrets, Lines{"key"});
  for (const GrantSpec& spec :
       {GrantSpec{.task = "c", .secrets = {"other"}}, GrantSpec{.task = "c", .secrets = {"none"}},
        GrantSpec{.task = "c", .sandbox_address = ip("10.0.0.5")}}) {
    const auto refused = child(spec);
    ASSERT_FALSE(refused);
    EXPECT_EQ(refused.error().reason, exceeds_parent);
  }
}

TEST_F(Inspecting, TheTermsSurviveJson) {
  const auto asked = spec_from_json(boost::json::parse(
      R"({"task":"t","allow":[{"rule":"GET a.test/x","max_uses":2}],"sandbox_address":"::ffff:10.0.0.5",)"
      R"("secrets":["key"],"limits":{"max_requests":3,"max_bytes_up":"10MB","max_bytes_down":4}})"));
  grant = grant_from_json(to_json(issue(spec_from_json(to_json(asked.value())).value()))).value();
  EXPECT_EQ(grant.limits, (Limits{1000, 10000, 3, 10'000'000, 4}));
  EXPECT_EQ(grant.sandbox_address, ip("10.0.0.5"));
  EXPECT_EQ(grant.allow.rules()[0].max_uses, 2U);
  EXPECT_EQ(grant.secrets, Lines{"key"});

  EXPECT_FALSE(to_json(policy).contains("lockdown"));
  policy.lockdown = true;
  const Policy read = policy_from_json(to_json(policy)).value();
  EXPECT_TRUE(read.lockdown && read.inspect && read.secret_hosts.at("key").find(host("a.test"), 8443).rule != nullptr);
}

}  // namespace
}  // namespace hallpass::test
