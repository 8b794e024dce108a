#include "grants/issue.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "grants/terms/json.hpp"
#include "tests/grants/fixtures.hpp"

namespace hallpass::test {
namespace {

using namespace std::chrono_literals;
using boost::json::parse;
using boost::json::serialize;
using Drafted = std::expected<Grant, Objection>;
using Pairs = std::vector<std::pair<std::string, std::string>>;

std::string objection(const Drafted& drafted) {
  return drafted ? "(accepted)" : std::string(name(drafted.error().reason)) + ": " + drafted.error().detail;
}

class Issuing : public testing::Test {
 protected:
  Drafted draft(const GrantSpec& spec) const { return draft_grant(spec, policy, catalog, start); }
  Drafted add(const Grant& grant, const std::vector<RuleSpec>& more, Instant now = start) const {
    return with_rules(grant, more, policy, catalog, now);
  }

  Policy policy;
  Catalog catalog;
};

TEST_F(Issuing, FillsInTheDefaults) {
  const Grant grant = draft({.task = "Build_4.1-x", .max_connections = 0}).value();
  EXPECT_EQ(grant.created_at, start);
  EXPECT_EQ(grant.expires_at, start + 1h);
  EXPECT_EQ(grant.limits, (Limits{.requests_per_second = 1000, .max_connections = 0}));
  EXPECT_TRUE(grant.allow.empty());
}

TEST_F(Issuing, CutsOnlyTheDefaultLifetimeToMaxTtl) {
  policy.max_ttl = 10min;
  EXPECT_EQ(draft({.task = "t"}).value().expires_at, start + 10min);
  EXPECT_TRUE(draft({.task = "t", .ttl = 10min}));
  EXPECT_TRUE(mentions(objection(draft({.task = "t", .ttl = 11min})), "exceeds_policy: ttl 11m"));
}

TEST_F(Issuing, RefusesMalformedSpecs) {
  const std::vector<std::pair<GrantSpec, std::string>> cases{
      {{}, "task is required"},
      {{.task = "a b"}, "task 'a b'"},
      {{.task = std::string(129, 'a')}, "task"},
      {{.task = "t", .profile = "none"}, "unknown profile"},
      {{.task = "t", .ttl = 0s}, "ttl must be above zero"},
      {{.task = "t", .allow = {{"a.test", 0s}}}, "the ttl of rule"},
      {{.task = "t", .allow = {{"*.com"}}}, "rule '*.com'"},
      {{.task = "t", .deny = {"preset:none"}}, "unknown preset"},
      {{.task = "t", .sources = std::vector<Network>(257)}, "a grant has at most 256 sources"},
      {{.task = "t", .labels = {{"a=b", "c"}}}, "label 'a=b'"},
      {{.task = "t", .labels = {{"a", "line\n"}}}, "the value of label"},
      {{.task = "t", .labels = {{"a", "\xff"}}}, "the value of label"},
      {{.task = "t", .delegation_depth = 9}, "delegation_depth is at most 8"},
  };
  for (const auto& [spec, detail] : cases) EXPECT_TRUE(mentions(objection(draft(spec)), "bad_request: " + detail));
}

TEST_F(Issuing, JoinsAProfilesListsAndOverridesItsScalars) {
  catalog.presets["mirror"] = {"a.test", "b.test"};
  catalog.profiles["build"] = {.ttl = 30min,
                               .allow = {{"preset:mirror", 5min}},
                               .deny = {"x.test"},
                               .labels = {{"team", "ci"}, {"tier", "low"}},
                               .requests_per_second = 5,
                               .max_connections = 6};
  const Grant grant = draft({.task = "t",
                             .profile = "build",
                             .allow = {{"B.test"}, {"c.test"}},
                             .deny = {"y.test"},
                             .labels = {{"tier", "h\xc3\xb6g"}},
                             .max_connections = 7})
                          .value();
  EXPECT_EQ(texts(grant.allow), (Lines{"a.test", "b.test", "c.test"}));
  EXPECT_EQ(grant.allow.rules()[0].expires_at, start + 5min);
  EXPECT_EQ(grant.allow.rules()[1].expires_at, never);
  EXPECT_EQ(texts(grant.deny), (Lines{"x.test", "y.test"}));
  EXPECT_EQ(grant.labels, (std::map<std::string, std::string>{{"team", "ci"}, {"tier", "h\xc3\xb6g"}}));
  EXPECT_EQ(grant.limits, (Limits{5, 7}));
  EXPECT_EQ(grant.expires_at, start + 30min);
}

TEST_F(Issuing, ARequestNarrowsItsProfilesSourcesButNeverWidensThem) {
  catalog.profiles["ci"] = {.sources = {net("10.1.0.0/16"), net("10.2.0.0/16")}};
  const auto from = [&](std::vector<Network> sources) {
    return draft({.task = "t", .profile = "ci", .sources = std::move(sources)});
  };
  EXPECT_EQ(from({}).value().sources, catalog.profiles["ci"].sources);
  EXPECT_EQ(from({net("10.2.3.0/24")}).value().sources, std::vector{net("10.2.3.0/24")});
  for (const char* wider : {"10.0.0.0/8", "10.3.0.1", "::/0"}) {
    EXPECT_TRUE(mentions(objection(from({net("10.1.0.1"), net(wider)})), "exceeds_policy: source")) << wider;
  }
}

TEST_F(Issuing, APresetInADenyListCoversEveryPort) {
  catalog.presets["paste"] = {"a.test"};
  EXPECT_TRUE(draft({.task = "t", .deny = {"preset:paste"}}).value().deny.find(host("a.test"), 22).rule);
}

TEST_F(Issuing, HoldsNewRulesAgainstTheCeiling) {
  policy.ceiling = rules({"*.a.test"});
  const Grant grant = draft({.task = "t", .allow = {{"b.a.test"}}, .deny = {"c.test"}}).value();
  EXPECT_TRUE(mentions(objection(draft({.task = "t", .allow = {{".a.test"}}})), "exceeds_policy: rule '.a.test'"));
  EXPECT_TRUE(mentions(objection(add(grant, {{"tcp://b.a.test:443"}})), "exceeds_policy"));
  policy.ceiling = rules({"c.a.test"});
  EXPECT_TRUE(add(grant, {{"c.a.test"}}));
}

class Delegating : public Issuing {
 protected:
  Delegating() {
    root.id = "root";
    root.delegation_depth = 3;
    parent.id = "parent";
    parent.task = "lead";
    parent.delegation_depth = 2;
  }
  Drafted child(const GrantSpec& spec, Instant now = start) const {
    return draft_child(spec, ancestors, policy, catalog, now);
  }

  Grant root = grant_of({"*.a.test", "tcp://b.test:22"});
  Grant parent = grant_of({"*.a.test", "tcp://b.test:22", "c.test"});
  std::vector<const Grant*> ancestors{&parent, &root};
};

TEST_F(Delegating, NeedsEveryAncestorToAllowEachRule) {
  policy.ceiling = root.allow;
  for (const char* text : {"x.a.test", "*.x.a.test:443", "b.test:22", "tcp://b.test:22"}) {
    EXPECT_TRUE(child({.task = "t", .allow = {{text}}})) << text;
  }
  const Grant made = child({.task = "t"}).value();
  for (const char* text : {".a.test", "x.a.test:22", "tcp://x.a.test:443", "*", "c.test"}) {
    EXPECT_TRUE(mentions(objection(child({.task = "t", .allow = {{text}}})), "exceeds_parent")) << text;
    EXPECT_TRUE(mentions(objection(with_rules(made, {{text}}, policy, catalog, start, ancestors)), "exceeds_parent"));
  }
}

TEST_F(Delegating, CutsTimeAndLimitsAndKeepsLabels) {
  root.expires_at = start + 5min;
  parent.limits = {.requests_per_second = 10, .max_connections = 20};
  parent.labels = {{"team", "ci"}};
  const Grant made = child({.task = "t",
                            .ttl = 1000h,
                            .labels = {{"team", "other"}, {"step", "2"}},
                            .requests_per_second = 0,
                            .max_connections = 5})
                         .value();
  EXPECT_EQ(made.expires_at, start + 5min);
  EXPECT_EQ(made.limits, (Limits{10, 5}));
  EXPECT_EQ(made.labels, (std::map<std::string, std::string>{{"team", "ci"}, {"step", "2"}}));
  EXPECT_EQ(made.parent, "parent");
  EXPECT_EQ(made.issued_by, "grant:parent(lead)");
  EXPECT_TRUE(extended(made, 5min, policy, start, ancestors));
  EXPECT_TRUE(mentions(objection(extended(made, 6min, policy, start, ancestors)), "exceeds_parent"));
}

TEST_F(Delegating, LowersTheDepth) {
  catalog.profiles["deep"] = {.delegation_depth = 8};
  EXPECT_EQ(child({.task = "t"}).value().delegation_depth, 0U);
  EXPECT_EQ(child({.task = "t", .profile = "deep"}).value().delegation_depth, 1U);
  EXPECT_TRUE(mentions(objection(child({.task = "t", .delegation_depth = 2})), "exceeds_parent"));
  parent.delegation_depth = 0;
  EXPECT_TRUE(mentions(objection(child({.task = "t"})), "exceeds_parent"));
}

TEST_F(Delegating, NeedsEveryAncestorToBeActive) {
  EXPECT_TRUE(mentions(objection(child({.task = "t"}, start + 1h)), "grant_expired"));
  root.state = GrantState::suspended;
  EXPECT_TRUE(mentions(objection(child({.task = "t"})), "grant_suspended"));
  root.state = GrantState::revoked;
  EXPECT_TRUE(mentions(objection(child({.task = "t"})), "grant_revoked"));
}

TEST_F(Delegating, BoundsTheSizeOfAChild) {
  GrantSpec many{.task = "t"};
  for (int i = 0; i < 256; ++i) many.allow.push_back({"h" + std::to_string(i) + ".a.test"});
  EXPECT_TRUE(child(many));
  many.deny = {"one.more"};
  EXPECT_TRUE(mentions(objection(child(many)), "at most 256 rules"));
  GrantSpec wordy{.task = "t"};
  for (int i = 0; i < 16; ++i) wordy.labels[std::to_string(i)] = std::string(1024, 'x');
  EXPECT_TRUE(mentions(objection(child(wordy)), "at most 16 KiB"));
}

TEST_F(Issuing, BoundsTheNumberOfRules) {
  Lines& preset = catalog.presets["large"];
  for (int i = 0; i < 100'000; ++i) preset.push_back("h" + std::to_string(i));
  const Grant full = draft({.task = "t", .allow = {{"preset:large"}}}).value();
  EXPECT_TRUE(mentions(objection(add(full, {{"one.more"}})), "at most 100000 rules"));
}

TEST_F(Issuing, AddingARuleAgainKeepsItsLaterExpiry) {
  const Grant grant = draft({.task = "t", .allow = {{"a.test", 5min}, {"b.test", 5min}}}).value();
  const Grant amended = add(grant, {{"A.test", 10min}, {"b.test", 1min}}).value();
  ASSERT_EQ(texts(amended.allow), (Lines{"a.test", "b.test"}));
  EXPECT_EQ(amended.allow.rules()[0].expires_at, start + 10min);
  EXPECT_EQ(amended.allow.rules()[1].expires_at, start + 5min);
}

TEST_F(Issuing, AddingRulesDropsThoseThatExpiredOverAnHourAgo) {
  const Grant grant = draft({.task = "t", .ttl = 5h, .allow = {{"a.test", 1min}, {"b.test", 2min}}}).value();
  EXPECT_EQ(texts(add(grant, {{"c.test"}}, start + 62min).value().allow), (Lines{"b.test", "c.test"}));
}

TEST_F(Issuing, ExtendingCountsFromNowWithinTheWholeLife) {
  policy.max_ttl = 2h;
  const Grant grant = draft({.task = "t"}).value();
  EXPECT_EQ(extended(grant, 90min, policy, start + 30min).value().expires_at, start + 2h);
  EXPECT_TRUE(mentions(objection(extended(grant, 91min, policy, start + 30min)), "exceeds_policy"));
  EXPECT_TRUE(mentions(objection(extended(grant, Duration::max(), policy, start)), "exceeds_policy"));
}

TEST_F(Issuing, AGrantThatHasEndedIsNotChanged) {
  Grant grant = draft({.task = "t"}).value();
  EXPECT_TRUE(mentions(objection(extended(grant, 1h, policy, start + 1h)), "grant_expired"));
  grant.state = GrantState::revoked;
  EXPECT_TRUE(mentions(objection(add(grant, {{"a.test"}})), "grant_revoked"));
}

constexpr std::string_view stored_grant =
    R"({"id":"g1","task":"t","state":"revoked","created_at":"2026-12-25T10:00:00.000Z",)"
    R"("expires_at":"2026-12-25T11:00:00.000Z","ended_at":"2026-12-25T10:30:00.000Z",)"
    R"("allow":[{"rule":"a.test"},{"rule":"tcp://b.test:22","expires_at":"2026-12-25T10:02:00.000Z"}],)"
    R"("deny":["*.zip"],"labels":{"k":"v"},"sources":["10.0.0.0/8"],)"
    R"("limits":{"requests_per_second":5,"max_connections":0},"parent":"g0","profile":null,"issued_by":"uid:0",)"
    R"("delegation_depth":2})";

TEST(Json, AStoredGrantReadsAndWritesUnchanged) {
  const Grant grant = grant_from_json(parse(stored_grant)).value();
  EXPECT_EQ(serialize(to_json(grant)), stored_grant);
  EXPECT_TRUE(grant.deny.find(host("a.zip"), 22).rule);
}

TEST(Json, AGrantThatLostARestrictionOrHasAnUnknownOneIsRefused) {
  for (const char* key : {"state", "expires_at", "deny", "sources", "limits", "parent"}) {
    auto json = parse(stored_grant);
    json.as_object().erase(key);
    EXPECT_TRUE(mentions(error_of(grant_from_json(json)), key));
  }
  auto json = parse(stored_grant);
  json.at("limits").as_object()["max_something"] = 1;
  EXPECT_TRUE(mentions(error_of(grant_from_json(json)), "max_something"));
}

TEST(Json, APolicyReadsAndWritesUnchangedAndHasTheDigestOfItsText) {
  constexpr std::string_view text =
      R"({"max_ttl":"24h","default_limits":{"requests_per_second":1,"max_connections":2},"ceiling":[],)"
      R"("deny":["a.test"],"internal":[{"hosts":[],"networks":["10.0.0.0/8"]},{"networks":["fd00::/8"]}]})";
  const Policy policy = policy_from_json(parse(text)).value();
  EXPECT_EQ(serialize(to_json(policy)), text);
  EXPECT_EQ(policy_digest(policy), "sha256:d84d25b6a027e086314d9543dca4ef7e56e51a73a7cb8267d009fdac2ece05df");
  EXPECT_FALSE(policy_from_json(to_json(Policy())).value().ceiling);
}

TEST(Json, ASpecReadsAndWritesUnchanged) {
  constexpr std::string_view text =
      R"({"task":"t","profile":"p","ttl":"15m","allow":["preset:pypi",{"rule":"a.test:22","ttl":"2m"}],)"
      R"("deny":["b.test"],"sources":["10.0.0.0/8"],"labels":{"k":"v"},)"
      R"("limits":{"requests_per_second":0,"max_connections":64},"delegation_depth":0})";
  EXPECT_EQ(serialize(to_json(spec_from_json(parse(text)).value())), text);
  EXPECT_EQ(rule_specs_from_json(parse(text).at("allow")).value().at(1).ttl, 2min);
}

TEST(Json, ErrorsInASpecNameTheField) {
  EXPECT_TRUE(mentions(error_of(spec_from_json(parse("[]"))), "expected a JSON object"));
  EXPECT_TRUE(mentions(error_of(spec_from_json(parse("{}"))), "'task' is required"));
  for (const auto& [member, message] :
       Pairs{{R"("alow":[])", "unknown field 'alow'"},
             {R"("allow":"a.test")", "allow: expected a list"},
             {R"("allow":["a.test",5])", "allow[1]: expected a string"},
             {R"("allow":[{"ttl":"1m"}])", "allow[0]: 'rule' is required"},
             {R"("ttl":60)", "ttl: expected a duration"},
             {R"("sources":["10.0.0.1/8"])", "sources[0]: '10.0.0.1/8' has host bits"},
             {R"("labels":{"k":1})", "label 'k': expected a string"},
             {R"("limits":{"max_connections":-1})", "limits.max_connections: expected a whole number"},
             {R"("limits":{"max_connections":1.5})", "limits.max_connections: expected a whole number"},
             {R"("delegation_depth":4294967296)", "too large"},
             {R"("sandbox_address":"10.0.0.0/24")", "sandbox_address: expected one IP address"},
             {R"("secrets":"github")", "secrets: expected a list"},
             {R"("allow":[{"rule":"a.test","max_uses":-1}])", "allow[0].max_uses: expected a whole number"},
             {R"("limits":{"max_bytes_up":"much"})", "limits.max_bytes_up: "}}) {
    EXPECT_TRUE(mentions(error_of(spec_from_json(parse(R"({"task":"t",)" + member + "}"))), message));
  }
}

}  // namespace
}  // namespace hallpass::test
