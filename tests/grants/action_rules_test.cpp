#include <fmt/core.h>

#include "grants/issue.hpp"
#include "grants/judge.hpp"
#include "grants/rules/narrowest.hpp"
#include "tests/grants/fixtures.hpp"

namespace hallpass::test::on_actions {

using namespace std::chrono_literals;
using enum Reason;
using enum Verb;
using Pairs = std::vector<std::pair<std::string, std::string>>;

class Acting : public testing::Test {
 protected:
  Evidence evidence(std::string_view path, const Reading* reading) const {
    return {.destination = destination,
            .http = HttpLine{"POST", path},
            .now = now,
            .model_api = model_api,
            .reading = reading};
  }
  Decision doing(std::vector<Action> actions, std::string_view path = "/x") const {
    const Reading reading{.tried = Protocols().set(), .actions = std::move(actions)};
    return decide(policy, chain, evidence(path, &reading).request(), now);
  }
  Reason push(const std::string& name, std::string_view path = "/o/r.git/git-receive-pack") const {
    return doing({{git_push, name}}, path).reason;
  }
  Decision unreadable(Protocol protocol) const {
    const Reading reading{.tried = Protocols().set(), .unreadable = Protocols().set(bit(protocol))};
    return decide(policy, chain, evidence("/x", &reading).request(), now);
  }
  Decision tunnel(std::string_view place = "a.test:443") const {
    return decide(policy, chain, {.destination = to(place), .model_api = model_api}, now);
  }
  /// "y" if the conditions surely hold, "n" if surely not, and "?" if neither an allow nor a deny rule lets it pass.
  char truth(const std::string& conditions, const std::string& arguments) {
    const std::string text = "mcp:tool" + conditions + " a.test";
    grant = grant_of({text});
    const bool sure = doing({{mcp_tool, "t", arguments}}).allowed();
    grant = grant_of({"a.test"}, {text});
    const bool possible = !doing({{mcp_tool, "t", arguments}}).allowed();
    EXPECT_TRUE(possible || !sure);
    return sure ? 'y' : "n?"[possible ? 1 : 0];
  }
  void ask_for(const Lines& lines) { grant.ask = rules(lines, ListKind::deny); }
  void delegate_from(const Lines& allow) {
    parent = grant_of(allow);
    chain = {&grant, &parent};
  }

  Policy policy{.inspect = true};
  Grant grant = grant_of({});
  Grant parent;
  std::vector<const Grant*> chain{&grant};
  Destination destination = to("a.test:443");
  Instant now = start;
  bool model_api = false;
};

TEST(ActionText, HasOneSpellingThatReadsBack) {
  for (const auto& [text, canonical] : Pairs{
           {" GIT:Push=refs/heads/Main, agent/** \t A.test/o/r.git", "git:push=Main,agent/* a.test/o/r.git"},
           {"git:push=refs/heads/*,refs/heads/refs/x a.test", "git:push=refs/heads/*,refs/heads/refs/x a.test"},
           {R"(mcp:tool="a"{ x = 1, "y.z".w="b, c" } a.test:81,80)", R"(mcp:tool=a{x=1,"y.z".w="b, c"} a.test:80-81)"},
           {R"(mcp:prompt=a\*\,ü{x="",y="a #"} a.test)", R"(mcp:prompt="a\*,\xc3\xbc"{x="",y="a \x23"} a.test)"},
           {"mcp:resource=s3://u@b/*?v=1 a.test", "mcp:resource=s3://u@b/*?v=1 a.test"}}) {
    EXPECT_EQ(rule(text).text(), canonical);
    EXPECT_EQ(rule(canonical).text(), canonical);
  }
  EXPECT_FALSE(rule("mcp:3000").is_http());
}

TEST(ActionText, WhatCouldSilentlyMatchNothingIsRefused) {
  for (const auto& [text, part] : Pairs{{"git:push=main", "names no host"},
                                        {"git:pull a.test", "git:fetch, git:push, git:delete"},
                                        {"svn:commit a.test", "git, graphql, mcp, model"},
                                        {"git:fetch=main a.test", "has no names"},
                                        {"git:push={a,b} a.test", "is missing"},
                                        {"git:push=a b a.test", "space among its names"},
                                        {"git:push{a=b} a.test", "has no arguments"},
                                        {"graphql:query=a|b a.test", "only letters"},
                                        {"mcp:tool{a=b,c} a.test", "ARGUMENT=VALUE"},
                                        {"mcp:tool{a!=b} a.test", "ARGUMENT=VALUE"},
                                        {"mcp:tool{a==b} a.test", "write one ="},
                                        {"mcp:tool{a='b'} a.test", "quotes"},
                                        {"mcp:tool{a=b c} a.test", "in quotes"},
                                        {"mcp:tool{*=b} a.test", "in full"},
                                        {"mcp:tool{a=b}=c a.test", "names come first"},
                                        {R"(mcp:tool="a a.test)", "not closed"},
                                        {R"(mcp:tool=a\n a.test)", "backslash"},
                                        {R"(mcp:tool=\x00 a.test)", "00"},
                                        {"mcp:tool tcp://a.test:443", "tcp://"}}) {
    EXPECT_TRUE(mentions(error_of(Rule::parse(text, ListKind::deny)), part)) << text;
  }
}

TEST(ActionText, TheNarrowestRuleNamesOneThing) {
  const auto text = [](const Action& action, std::string_view path, std::string_view place = "a.test:443") {
    const std::optional<Rule> found = narrowest_rule(action, to(place), path);
    return found ? found->text() : "none";
  };
  EXPECT_EQ(text({git_push, "a,b"}, "/o/r.git/git-receive-pack"), R"(git:push="a,b" a.test/o/r)");
  EXPECT_EQ(text({git_fetch}, "/o/r/info/refs", "a.test:8443"), "git:fetch a.test:8443/o/r");
  EXPECT_EQ(text({mcp_tool, "*"}, "/"), R"(mcp:tool=\* a.test/.)");
  EXPECT_EQ(text({model_use, "m"}, "/v1/messages"), "model:use=m a.test");
  EXPECT_EQ(text({git_push}, "/o/r/info/refs"), "none");
  EXPECT_EQ(text({mcp_tool, "t"}, "/*"), "none");
  EXPECT_EQ(narrowest_rule(to("192.0.2.7:80"), HttpLine{"PUT", "/2"})->text(), "PUT 192.0.2.7:80/2");
}

TEST_F(Acting, GitNamesAreBranchesUnlessTheyAreWrittenInFull) {
  const auto allowed_by = [&](const std::string& names) {
    grant = grant_of({"git:push" + names + " a.test/o/r"});
    std::string marks;
    for (const char* name : {"main", "agent/x", "refs/tags/main", "option:x", ""})
      marks += push(name) == allowed ? 'y' : 'n';
    return marks;
  };
  EXPECT_EQ(allowed_by(""), "yyyyy");
  EXPECT_EQ(allowed_by("=*"), "yyyyy");
  EXPECT_EQ(allowed_by("=refs/heads/*"), "yynny");
  EXPECT_EQ(allowed_by("=*main"), "ynnny");
  EXPECT_EQ(allowed_by("=refs/heads/main,refs/tags/*"), "ynyny");
  EXPECT_EQ(allowed_by("=Agent/*"), "nnnny");
}

TEST_F(Acting, AGitRuleAllowsOnlyTheEndpointsOfItsRepositories) {
  grant = grant_of({"git:push a.test/o/r.git", "git:delete a.test/p/*"});
  for (const char* path : {"/o/r/info/refs", "/o/r.git/info/lfs/objects/batch", "/p/q.git/git-receive-pack"}) {
    EXPECT_EQ(push("", path), allowed) << path;
  }
  for (const char* path : {"/o/r", "/o/r/x/info/refs", "/o/r2/info/refs", "/o/R/info/refs", "/p/q%2fr/info/refs",
                           "/p/q%3f/info/refs", "/o/r/info/lfs/../../../s/x", "/o/r.git.git/info/refs"}) {
    EXPECT_NE(push("", path), allowed) << path;
  }
  EXPECT_EQ(doing({}, "/o/r/info/refs").reason, action_not_allowed);
  EXPECT_EQ(doing({}, "/o/r/settings").reason, path_not_allowed);
}

TEST_F(Acting, AGitRuleDeniesInEverySpelling) {
  grant = grant_of({"a.test"}, {"git:push=main a.test/O/r"});
  for (const char* repository : {"/o/r", "/o/R.GIT", "/o/%72.git", "//o//r", "/o%2fr", "/o/r/.git", "/o;x/r."}) {
    EXPECT_EQ(push("Main", repository + std::string("/git-receive-pack")), denied_by_rule) << repository;
  }
  EXPECT_EQ(push("main", "/o/s/../r/git-receive-pack"), path_not_allowed);
  EXPECT_EQ(push("main", "/o/r2/git-receive-pack"), allowed);
  EXPECT_EQ(push("other"), allowed);
  EXPECT_EQ(push(""), allowed);
  grant = grant_of({"a.test"}, {"git:push a.test/o/r"});
  EXPECT_EQ(push(""), denied_by_rule);
}

TEST_F(Acting, AConditionAllowsWhenSureAndDeniesWhenInDoubt) {
  const auto expect = [&](const std::string& conditions, char wanted, const Lines& values) {
    for (const std::string& value : values) {
      EXPECT_EQ(truth(conditions, "{\"a\":" + value + "}"), wanted) << conditions << value;
    }
  };
  expect("{a=o/*}", 'y', {R"("o/r")", R"("\u006f/r..")", R"(["o/r","o/s"])"});
  expect("{a=o/*}", 'n', {R"("p/r")", R"("o")", "null", "[]", "7", R"(["p/r"])"});
  expect("{a=o/*}", '?',
         {R"("o/../p")", R"("p/%2E%2e/o/r")", R"("o/r\\..\\..")", R"("O/r")", R"(" o/r")", R"("./o//r")",
          R"(["o/r","p/r"])", R"("[\"o/r\"]")", R"({"b":1})", R"("o/r","A":"p/r")", R"("p\u0000")"});
  expect("{a=47}", 'y', {"47", R"("47")"});
  expect("{a=47}", '?', {"47.0", "4.7e1", R"("+047")"});
  expect("{a=47}", 'n', {"48"});
  expect("{a=1*}", '?', {"1e-1", "0.1e3"});
  expect("{a=true}", 'y', {"true"});
  expect("{a=true}", 'n', {"false", "null"});
  expect("{a=false}", '?', {"0", R"("false")"});
  expect("{a=*}", 'y', {R"("../x")", "{}", "false"});
  expect(R"({a="*rm *"})", 'n', {R"("ls ../x")"});
  expect("{a.b=1}", 'y', {R"({"b":1})", R"([{"b":1}])"});
  expect("{a.b=1}", '?', {R"({"b":2},"a.b":1)", R"("{\"b\":1}")", R"([{"b":1},{}])"});
  expect("{a.1=x}", 'y', {R"(["w","x"])"});
  expect(R"({"b.c"=1,a=2})", 'y', {R"(2,"b.c":1)"});
  expect("{a=1,b=2}", 'n', {"1"});
  expect("{a=x}", '?', {'"' + std::string(2 << 20, 'y') + '"'});
  EXPECT_EQ(truth("{a=*}", ""), 'n');
}

TEST_F(Acting, HostileNamesAreMatchedOnceOrRefused) {
  // Trying every place for each star would not end.
  std::string stars;
  for (int i = 0; i < 200; ++i) stars += "*a";
  grant = grant_of({"mcp:tool=" + stars + "*b* a.test"});
  const Action action{mcp_tool, std::string(max_action_name, 'a')};
  EXPECT_EQ(doing({action}).reason, action_not_allowed);
  Lines many;
  for (int i = 0; i < 100; ++i) many.push_back(fmt::format("mcp:tool=*{}* a.test", i));
  grant = grant_of({"a.test"}, many);
  EXPECT_EQ(doing({action}).reason, allowed);
  EXPECT_EQ(doing(std::vector(max_actions, action)).reason, action_unreadable);
}

TEST_F(Acting, OnlyWhatARuleConcernsIsRead) {
  grant = grant_of({"a.test", "mcp:tool b.test"}, {"graphql:mutation a.test/graphql"});
  EXPECT_EQ(judge(policy, chain, evidence("/x", nullptr)).needs, Need::limits);
  Evidence seen = evidence("/graphql", nullptr);
  EXPECT_EQ(judge(policy, chain, seen).needs, Need::reading);
  EXPECT_EQ(judge(policy, chain, seen).decision.to_read, Protocols().set(bit(Protocol::graphql)));
  seen.objection = request_timeout;
  EXPECT_EQ(judge(policy, chain, seen).needs, Need::nothing);
  EXPECT_EQ(judge(policy, chain, seen).decision.reason, request_timeout);
}

TEST_F(Acting, WhatIsUnreadablePassesOnlyWhereNoRuleIsAtStake) {
  grant = grant_of({"mcp:tool=a a.test"});
  EXPECT_EQ(unreadable(Protocol::mcp).reason, action_unreadable);
  grant.unlisted = Unlisted::report;
  EXPECT_EQ(unreadable(Protocol::mcp).would_deny, action_unreadable);
  for (RuleSet* list : {&grant.deny, &grant.ask, &policy.deny}) {
    *list = rules({"mcp:tool=b a.test"}, ListKind::deny);
    EXPECT_EQ(unreadable(Protocol::mcp).reason, action_unreadable);
    *list = {};
  }
  policy.ceiling = rules({"mcp:tool a.test"});
  EXPECT_EQ(unreadable(Protocol::mcp).reason, action_unreadable);
  policy.ceiling = rules({"mcp:tool a.test", "a.test"});
  EXPECT_EQ(unreadable(Protocol::mcp).reason, allowed);
  delegate_from({"mcp:tool a.test"});
  EXPECT_EQ(unreadable(Protocol::mcp).reason, action_unreadable);
}

TEST_F(Acting, AHostedToolNeedsARuleInEveryList) {
  const std::vector<Action> search{{model_use, "m"}, {model_tool, "web_search_1"}};
  grant = grant_of({"a.test"});
  model_api = true;
  EXPECT_FALSE(tunnel().inspect);
  EXPECT_EQ(doing(search).reason, action_not_allowed);
  EXPECT_EQ(unreadable(Protocol::model).reason, action_unreadable);
  const Reading reading{.tried = Protocols().set(), .actions = search};
  const Explanation why = explain_actions(policy, chain, evidence("/x", &reading));
  EXPECT_EQ(why.refused, Lines{"model:tool=web_search_1"});
  EXPECT_TRUE(mentions(why.sentence, "'model:tool=web_search_1 a.test'"));

  model_api = false;
  grant = grant_of({"a.test", "model:tool=web_search* a.test"});
  EXPECT_TRUE(tunnel().inspect);
  EXPECT_EQ(doing(search).reason, allowed);
  EXPECT_EQ(doing({{model_tool, "url"}}).reason, action_not_allowed);
  policy.ceiling = rules({"*"});
  EXPECT_EQ(doing(search).reason, exceeds_policy);
}

TEST_F(Acting, ABudgetOfTokensIsNeverEscaped) {
  model_api = true;
  grant = grant_of({"tcp://a.test:443", "model:tool a.test"});
  EXPECT_EQ(unreadable(Protocol::model).reason, allowed);
  grant.limits.max_model_tokens = 1;
  EXPECT_EQ(unreadable(Protocol::model).reason, action_unreadable);
  grant.allow = rules({"tcp://a.test:443"});
  EXPECT_TRUE(tunnel().inspect && !tunnel().raw);
  policy.inspect = false;
  EXPECT_EQ(tunnel().reason, action_unreadable);
}

TEST_F(Acting, InspectSparesOtherPortsAndTcpRules) {
  grant = grant_of({"a.test:443,8443", "tcp://b.test:443"});
  grant.inspect = true;
  EXPECT_TRUE(tunnel().inspect);
  EXPECT_FALSE(tunnel("a.test:8443").inspect);
  EXPECT_TRUE(tunnel("b.test:443").raw);
  EXPECT_TRUE(needs_inspection({.inspect = true}, {}));
  EXPECT_TRUE(needs_inspection({.ask = {"git:push a.test"}}, {}));
  EXPECT_EQ(draft_grant({.task = "t", .inspect = true}, {}, {}, start).error().reason, bad_request);
}

TEST_F(Acting, ATunnelOrItsRequestsAreAskedAboutButNeverBoth) {
  ask_for({"a.test", "POST b.test/x"});
  EXPECT_TRUE(tunnel().asks && !tunnel().inspect);
  for (const char* place : {"a.test:80", "b.test:443"}) {
    const Verdict verdict = judge(policy, chain, {.destination = to(place), .now = now, .limits = allowed});
    EXPECT_TRUE(verdict.allows() && verdict.decision.inspect && verdict.decision.deferred) << place;
  }
  destination = to("b.test:443");
  EXPECT_TRUE(doing({}, "/X").asks);
  EXPECT_FALSE(doing({}, "/y").allowed());
  EXPECT_EQ(decide_name(policy, chain, host("b.test"), {}, now).reason, allowed);
  EXPECT_EQ(decide_name(policy, chain, host("c.test"), {}, now).reason, host_not_allowed);
  grant.unlisted = Unlisted::ask;
  EXPECT_EQ(decide_name(policy, chain, host("c.test"), {}, now).reason, allowed);
  const Opening hello{.tls = true, .server_name = host("a.test")};
  EXPECT_EQ(judge_opening(policy, chain, to("192.0.2.7:443"), hello).reason, denied_by_rule);
}

TEST_F(Acting, OnePushIsAskedAboutOnce) {
  const auto asked = [&](const std::string& name, std::string_view endpoint) {
    const Decision decision = doing({{git_push, name}}, "/o/r.git/" + std::string(endpoint));
    EXPECT_TRUE(decision.allowed());
    return decision.asks;
  };
  const auto expect_once = [&] {
    EXPECT_FALSE(asked("", "info/refs") || asked("", "git-receive-pack"));
    EXPECT_TRUE(asked("main", "git-receive-pack"));
    EXPECT_TRUE(asked("", "info/lfs/objects/batch"));
  };
  for (const char* text : {"git:push a.test/o/r", "git:push=main a.test/o/r"}) {
    ask_for({text});
    expect_once();
  }
  grant = grant_of({"git:fetch a.test/o/r"});
  grant.unlisted = Unlisted::ask;
  expect_once();
}

TEST_F(Acting, AnOpenConnectionIsCutOnlyIfItLacksWhatNowMatters) {
  Reading reading{.tried = Protocols().set(bit(Protocol::mcp)), .actions = {{mcp_tool, "t", R"({"a":1,"b":2})"}}};
  Evidence open = evidence("/x", &reading);
  open.limits = allowed;
  open.lookup.emplace();
  open.held.emplace();
  grant = grant_of({"mcp:tool{a=1} a.test"});
  reading.conditions = conditions_met(policy, chain, open.request());
  reading.actions.front().arguments.clear();
  reading.has_arguments = false;
  grant.allow = rules({"mcp:tool{a=1} a.test", "graphql:query a.test"});
  EXPECT_TRUE(judge(policy, chain, open).allows());
  for (const char* text : {"mcp:tool{b=3} a.test", "graphql:mutation a.test"}) {
    policy.deny = rules({text}, ListKind::deny);
    EXPECT_TRUE(judge(policy, chain, open).refuses()) << text;
  }
  policy.deny = {};
  ask_for({"mcp:tool a.test"});
  EXPECT_TRUE(judge(policy, chain, open).refuses());
  open.approval = allowed;
  EXPECT_TRUE(judge(policy, chain, open).allows());
}

TEST_F(Acting, ARequestLastsAsLongAsItsShortestLivedAction) {
  grant.allow = RuleSet({{rule("mcp:tool=a a.test"), start + 1min}, {rule("mcp:tool=b a.test"), start + 2min}});
  EXPECT_EQ(doing({{mcp_tool, "b"}}).until, start + 2min);
  EXPECT_EQ(doing({{mcp_tool, "b"}, {mcp_tool, "a"}}).until, start + 1min);
  now += 1min;
  const Decision late = doing({{mcp_tool, "b"}, {mcp_tool, "a"}});
  EXPECT_EQ(late.reason, rule_expired);
  EXPECT_EQ(late.rule->text(), "mcp:tool=a a.test");
}

TEST_F(Acting, AListShowsWhatSomeArgumentsWouldAllow) {
  grant = grant_of({"mcp:tool=a*{x=1} a.test"}, {"mcp:tool=a1 a.test", "mcp:tool=a2{x=2} a.test"});
  ask_for({"mcp:tool=b{x=1} a.test"});
  std::string marks;
  for (const char* name : {"a", "a1", "a2", "b", "c"})
    marks += may_use(policy, chain, evidence("/x", nullptr), mcp_tool, name) ? 'y' : 'n';
  EXPECT_EQ(marks, "ynyyn");
}

TEST_F(Acting, AChildGetsNoMoreThanItsParent) {
  delegate_from(
      {"git:push=a/*,b a.test/o/*", "git:push=c a.test/o/r", "mcp:tool{x=1*} a.test/m", "b.test", "c.test/o/**"});
  parent.delegation_depth = 1;
  parent.ask = rules({"mcp:prompt d.test"}, ListKind::deny);
  const auto child = [&](const GrantSpec& spec) {
    return draft_child(spec, std::span(chain).subspan(1), policy, {}, start);
  };
  for (const char* text : {"git:push=a/x*,refs/heads/c a.test/o/r.git", "mcp:tool=t{y=2,x=12*} a.test:443/m",
                           "mcp:session a.test/m", "model:use b.test", "git:fetch c.test/o/r", "mcp:prompt=p d.test"}) {
    EXPECT_TRUE(child({.task = "t", .allow = {{text}}})) << text;
  }
  for (const char* text :
       {"git:push=a* a.test/o/r", "git:push=c a.test/o/*", "git:push a.test/o/r", "git:delete=b a.test/o/r",
        "mcp:tool a.test/m", "mcp:tool{x=*} a.test/m", "mcp:tool{x=1} a.test", "POST a.test/m", "model:tool=url b.test",
        "git:fetch c.test/o", "mcp:prompt=p e.test"}) {
    const auto refused = child({.task = "t", .allow = {{text}}});
    EXPECT_EQ(refused ? allowed : refused.error().reason, exceeds_parent) << text;
  }
  parent.inspect = true;
  parent.unlisted = Unlisted::ask;
  const Grant bound = child({.task = "t", .unlisted = Unlisted::report, .inspect = false}).value();
  EXPECT_TRUE(bound.inspect && bound.unlisted == Unlisted::ask);
}

}  // namespace hallpass::test::on_actions
