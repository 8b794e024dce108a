// The index and the order of a decision, against a model that scans every rule and tries every place for each star.
#include <algorithm>
#include <random>

#include "grants/advice.hpp"
#include "tests/grants/fixtures.hpp"

namespace hallpass::test::action_model {

struct Deed {
  std::string host, path, verb, name, value;
};

/// Empty parts are left out. Without a verb it is a rule for a host or a path.
struct Written : Deed {
  std::string text() const {
    const std::string action = verb + (name.empty() ? "" : "=" + name) + (value.empty() ? "" : "{x=" + value + "}");
    return (verb.empty() ? "" : action + " ") + host + path;
  }
};
using List = std::vector<Written>;

bool fits(std::string_view pattern, std::string_view text) {
  if (pattern.empty()) return text.empty();
  if (pattern[0] == '*') return fits(pattern.substr(1), text) || (!text.empty() && fits(pattern, text.substr(1)));
  return !text.empty() && pattern[0] == text[0] && fits(pattern.substr(1), text.substr(1));
}

bool names(const List& list, const Deed& deed) {
  return std::ranges::any_of(list, [&](const Written& rule) {
    if (!fits(rule.host, deed.host) || (!rule.path.empty() && !fits(rule.path, deed.path))) return false;
    return rule.verb.empty() || (rule.verb == deed.verb && (rule.name.empty() || fits(rule.name, deed.name)) &&
                                 (rule.value.empty() || (!deed.value.empty() && fits(rule.value, deed.value))));
  });
}

/// For deny and ask lists, where a rule on pushes covers deletions too.
bool restricts(const List& list, const Deed& deed) {
  return names(list, deed) || (deed.verb == "git:delete" && names(list, {deed.host, deed.path, "git:push", deed.name}));
}

struct Party {
  List allow, deny, ask;
  Unlisted unlisted = Unlisted::deny;
};

enum class Outcome : std::uint8_t { pass, report, ask, refuse };

Outcome expected_of(const Party& party, const Deed& deed) {
  if (restricts(party.deny, deed)) return Outcome::refuse;
  if (restricts(party.ask, deed)) return Outcome::ask;
  if (names(party.allow, deed)) return Outcome::pass;
  return std::array{Outcome::refuse, Outcome::ask, Outcome::report}[static_cast<std::size_t>(party.unlisted)];
}

RuleSet set_of(const List& list, ListKind kind) {
  Lines lines;
  for (const Written& rule : list) lines.push_back(rule.text());
  return rules(lines, kind);
}

class ActionModel : public testing::Test {
 protected:
  bool of_git = false;

  std::string pick(const Lines& choices) { return choices[random_() % choices.size()]; }

  Written some_rule() {
    Written rule{{pick({"a.x.test", "b.x.test", "*.x.test", "*"}), pick({"", "", "/p", "/q", "/*"}),
                  pick({"", "mcp:tool", "mcp:tool", "mcp:tool", "graphql:query"})}};
    if (of_git) rule.path.clear();
    if (rule.verb.empty()) return rule;
    rule.name = pick({"", "", "a", "ab", "a*", "*b", "*a*b*", "a*a"});
    rule.value = pick({"", "", "", "a", "a*", "*"});
    if (of_git) return {{rule.host, "", pick({"git:push", "git:delete"}), rule.name}};
    return rule;
  }
  List some_list(unsigned most) {
    List list(random_() % (most + 1));
    std::ranges::generate(list, [this] { return some_rule(); });
    return list;
  }
  Party some_party() {
    return {some_list(12), some_list(1), some_list(1), static_cast<Unlisted>(std::max(int(random_() % 5) - 2, 0))};
  }
  std::vector<Deed> some_request() {
    std::vector<Deed> deeds(1 + random_() % 2, {pick({"a.x.test", "b.x.test"}), pick({"/p", "/q"})});
    for (Deed& deed : deeds) {
      deed.verb = pick({"mcp:tool", "mcp:tool", "graphql:query"});
      deed.name = pick({"a", "b", "ab", "ba", "aba", "bab"});
      deed.value = pick({"", "a", "ab", "b"});
      if (of_git) deed = {deed.host, "/p/git-receive-pack", pick({"git:push", "git:delete"}), deed.name};
    }
    return deeds;
  }

  static Grant grant_for(const Party& party) {
    return {.expires_at = never,
            .allow = set_of(party.allow, ListKind::allow),
            .deny = set_of(party.deny, ListKind::deny),
            .ask = set_of(party.ask, ListKind::deny),
            .unlisted = party.unlisted};
  }

  static Outcome decided(const Policy& policy, const std::vector<const Grant*>& chain, const std::vector<Deed>& deeds) {
    Reading reading{.tried = Protocols().set()};
    for (const Deed& deed : deeds) {
      reading.actions.push_back(
          {action_of(deed.verb).value().verb, deed.name, deed.value.empty() ? "" : R"({"x":")" + deed.value + R"("})"});
    }
    const Request request{to(deeds[0].host + ":443"), {}, HttpLine{"POST", deeds[0].path}, &reading};
    const Decision decision = decide(policy, chain, request, start);
    if (!decision.allowed()) return Outcome::refuse;
    // What may pass needs a tunnel that shows it to the judge, or else one that is treated alike.
    const Decision tunnel = decide(policy, chain, {request.destination}, start);
    EXPECT_TRUE(tunnel.allowed() && (tunnel.inspect || tunnel.asks || !decision.asks));
    if (decision.asks) return Outcome::ask;
    return decision.would_deny == Reason::allowed ? Outcome::pass : Outcome::report;
  }

 private:
  std::mt19937 random_{20270101};
};

TEST_F(ActionModel, ARequestFaresAsItsWorstActionUnderItsStrictestList) {
  std::array<int, 4> seen{};
  for (int round = 0; round < 600; ++round) {
    of_git = round >= 400;
    const Party own = some_party();
    const Party above = some_party();
    const Party operators{.allow = round % 3 == 0 ? some_list(12) : List{{{"*"}}}, .deny = some_list(round % 2)};
    const Policy policy{.ceiling = set_of(operators.allow, ListKind::allow),
                        .deny = set_of(operators.deny, ListKind::deny),
                        .inspect = true};
    const Grant grant = grant_for(own);
    const Grant parent = grant_for(above);
    for (int request = 0; request < 10; ++request) {
      const std::vector<Deed> deeds = some_request();
      Outcome worst = Outcome::pass;
      for (const Deed& deed : deeds) {
        worst = std::max({worst, expected_of(own, deed), expected_of(above, deed), expected_of(operators, deed)});
      }
      ASSERT_EQ(decided(policy, {&grant, &parent}, deeds), worst) << round << " " << request;
      ++seen[static_cast<std::size_t>(worst)];
      const Decision tunnel = decide(policy, std::array{&grant, &parent}, {to(deeds[0].host + ":443")}, start);
      ASSERT_TRUE(worst != Outcome::refuse || !tunnel.allowed() || tunnel.inspect) << round << " " << request;
    }
  }
  EXPECT_GT(std::ranges::min(seen), 50);
}

TEST_F(ActionModel, ACoveredRuleAllowsNothingThatTheListDoesNot) {
  int covered = 0;
  for (int round = 0; round < 1500; ++round) {
    const List wide = some_list(6);
    const Written narrow = some_rule();
    if (!set_of(wide, ListKind::allow).covers(rule(narrow.text()), start)) continue;
    covered += narrow.verb.empty() ? 0 : 1;
    for (int request = 0; request < 100; ++request) {
      const Deed deed = some_request().front();
      ASSERT_TRUE(!names({narrow}, deed) || names(wide, deed)) << round << " " << narrow.text();
    }
  }
  EXPECT_GT(covered, 100);
}

}  // namespace hallpass::test::action_model
