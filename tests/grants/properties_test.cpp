#include <arpa/inet.h>
#include <rapidcheck.h>

#include <algorithm>
#include <sstream>

#include "grants/issue.hpp"
#include "tests/grants/fixtures.hpp"

namespace hallpass::test {
namespace {

/// Runs a property from a fixed seed, so that a failure repeats.
template <class Property>
void check(int runs, const Property& property) {
  rc::detail::TestParams params;
  params.seed = 20261225;
  params.maxSuccess = runs;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), params);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << message.str();
}

std::int64_t below(std::int64_t bound) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::int64_t>(0, bound));
}
std::string one_of(const Lines& choices) { return choices[below(std::ssize(choices))]; }

// A small world, so that rules overlap often. It has a host inside and outside every pattern.
const Lines& patterns() {
  static const Lines all{"*",       "a.test",     "*.a.test",    ".a.test",  "b.a.test",    "*.b.a.test", ".b.a.test",
                         "ba.test", "11.0.0.0/8", "11.1.0.0/16", "11.1.1.1", "[2600::]/16", "[2600::1]"};
  return all;
}

const Lines& hosts() {
  static const Lines all{"a.test",   "b.a.test", "z.a.test", "z.b.a.test",        "ba.test",   "z.test",   "11.1.1.1",
                         "11.1.9.9", "11.9.9.9", "12.0.0.1", "[::ffff:11.1.1.1]", "[2600::1]", "[2600::9]"};
  return all;
}

constexpr std::uint16_t last_port = 8;

Instant some_moment() { return start + Duration(below(5)); }

Rule some_rule(ListKind list) {
  std::string text = one_of({"", "", "tcp://"}) + one_of(patterns());
  for (std::int64_t i = 0, ranges = 1 + below(2); i < ranges; ++i) {
    const std::int64_t first = 1 + below(last_port);
    text += (i == 0 ? ":" : ",") + std::to_string(first) + "-" + std::to_string(first + below(last_port - first + 1));
  }
  return rule(text, list);
}

RuleSet some_rules(std::int64_t most, ListKind list, bool timed) {
  std::vector<TimedRule> out;
  for (std::int64_t n = below(most + 1); n > 0; --n)
    out.push_back({some_rule(list), timed && below(2) == 0 ? some_moment() : never});
  return RuleSet(std::move(out));
}

std::vector<Destination> whole_world() {
  std::vector<Destination> out;
  for (const std::string& text : hosts()) {
    for (std::uint16_t port = 1; port <= last_port + 1; ++port) out.push_back({host(text), port});
  }
  return out;
}

bool covers(const Rule& r, const Destination& d) { return r.covers_host(d.host) && r.covers_port(d.port); }

RuleMatch slow_find(const RuleSet& set, const Destination& d) {
  RuleMatch match;
  for (const TimedRule& timed : set.rules()) {
    const auto keep = [&](const TimedRule*& best) {
      if (best == nullptr || timed.expires_at > best->expires_at) best = &timed;
    };
    if (timed.rule.covers_host(d.host)) keep(match.host);
    if (covers(timed.rule, d)) keep(match.rule);
    if (covers(timed.rule, d) && timed.rule.raw()) keep(match.raw);
  }
  return match;
}

bool allows(const RuleSet& set, const Destination& d, Instant now, bool raw = false) {
  return std::ranges::any_of(set.rules(), [&](const TimedRule& timed) {
    return now < timed.expires_at && covers(timed.rule, d) && (!raw || timed.rule.raw());
  });
}

/// The reason, and whether the tunnel is raw.
std::pair<Reason, bool> slow_decide(const Policy& policy, const Grant& grant, const Grant& parent, const Destination& d,
                                    Instant now) {
  if (now >= grant.expires_at || now >= parent.expires_at) return {Reason::grant_expired, false};
  if (allows(policy.deny, d, now) || allows(grant.deny, d, now) || allows(parent.deny, d, now))
    return {Reason::denied_by_rule, false};
  if (!allows(grant.allow, d, now)) {
    if (allows(grant.allow, d, Instant::min())) return {Reason::rule_expired, false};
    for (std::uint16_t port = 1; port <= last_port; ++port) {
      if (allows(grant.allow, {d.host, port}, now)) return {Reason::port_not_allowed, false};
    }
    return {Reason::host_not_allowed, false};
  }
  if (!allows(parent.allow, d, now)) return {Reason::exceeds_parent, false};
  if (policy.ceiling && !allows(*policy.ceiling, d, now)) return {Reason::exceeds_policy, false};
  return {Reason::allowed, allows(grant.allow, d, now, true) && allows(parent.allow, d, now, true) &&
                               (!policy.ceiling || allows(*policy.ceiling, d, now, true))};
}

Grant some_grant() {
  Grant grant;
  grant.expires_at = start + Duration(2 + below(10));
  grant.allow = some_rules(20, ListKind::allow, true);
  grant.deny = some_rules(1, ListKind::deny, false);
  return grant;
}

TEST(Properties, TheIndexFindsWhatAScanFinds) {
  const auto world = whole_world();
  check(200, [&] {
    const RuleSet set = some_rules(40, ListKind::allow, true);
    for (const Destination& d : world) {
      const RuleMatch fast = set.find(d.host, d.port);
      const RuleMatch slow = slow_find(set, d);
      if (fast.rule != slow.rule || fast.raw != slow.raw || fast.host != slow.host) RC_FAIL(d.text());
    }
  });
}

TEST(Properties, ASetCoversARuleExactlyWhenItAllowsAllThatTheRuleDoes) {
  const auto world = whole_world();
  check(500, [&] {
    const RuleSet set = some_rules(25, ListKind::allow, true);
    const Rule wanted = some_rule(ListKind::allow);
    const Instant now = some_moment();
    const bool expected = std::ranges::all_of(
        world, [&](const Destination& d) { return !covers(wanted, d) || allows(set, d, now, wanted.raw()); });
    if (set.covers(wanted, now) != expected) RC_FAIL(wanted.text());
  });
}

TEST(Properties, DecideAgreesWithASlowModelAndKnowsWhenItsAnswerChanges) {
  const auto world = whole_world();
  check(150, [&] {
    Policy policy;
    policy.deny = some_rules(1, ListKind::deny, false);
    if (below(2) == 0) policy.ceiling = some_rules(20, ListKind::allow, false);
    const Grant grant = some_grant();
    const Grant parent = some_grant();
    const std::array chain{&grant, &parent};
    const Instant now = some_moment();
    for (const Destination& d : world) {
      const Decision decision = decide(policy, chain, {d, Address()}, now);
      const auto expected = slow_decide(policy, grant, parent, d, now);
      if (std::pair(decision.reason, decision.raw) != expected) RC_FAIL(d.text());
      if (!decision.allowed()) continue;
      Instant change = now;
      while (slow_decide(policy, grant, parent, d, change) == expected) change += Duration(1);
      if (decision.until != change || !covers(*decision.rule, d)) RC_FAIL(d.text());
    }
  });
}

TEST(Properties, WhateverParsesAsARuleOrAHostReadsBackTheSame) {
  const Lines before{"", "", "", "https://", "TCP://", " ", "*.", ".", "[", "@"};
  const Lines after{"", "", "", ".", ":", ":1", ":65535", ",80", "-90", "/", "/8", "/128", "]", "*", "0x", "Z", "%"};
  int accepted = 0;
  check(3000, [&] {
    std::string text = one_of(before);
    text += one_of(below(2) == 0 ? patterns() : hosts());
    for (std::int64_t n = below(4); n > 0; --n) text += one_of(after);
    if (const auto parsed = Host::parse(text); parsed && host(parsed->text()) != *parsed) RC_FAIL(text);
    const ListKind list = below(2) == 0 ? ListKind::allow : ListKind::deny;
    const auto first = Rule::parse(text, list);
    if (!first) return;
    ++accepted;
    const Rule second = rule(first->text(), list);
    if (second.text() != first->text() || second.scope() != first->scope() || second.name() != first->name() ||
        second.network() != first->network() || second.ports() != first->ports() || second.raw() != first->raw()) {
      RC_FAIL(text);
    }
  });
  EXPECT_GT(accepted, 300);
}

/// One grant and what is delegated from it, changed at random. Parents stand before their children.
class Family {
 public:
  Family() {
    Grant& root = grants_.emplace_back(grant_of({}));
    root.id = "0";
    root.allow = some_rules(12, ListKind::allow, true);
    root.deny = some_rules(2, ListKind::deny, false);
    root.expires_at = start + Duration(4 + below(12));
    root.delegation_depth = static_cast<unsigned>(1 + below(4));
  }

  void step() {
    const auto index = static_cast<std::size_t>(below(std::ssize(grants_)));
    const std::vector<const Grant*> chain = chain_of(index);
    const Chain ancestors = Chain(chain).subspan(1);
    Grant& grant = grants_[index];
    const std::int64_t kind = below(20);
    if (kind < 12) {
      delegate(chain);
    } else if (kind < 15) {
      if (auto amended = with_rules(grant, some_specs(grant), {}, {}, now_, ancestors)) {
        grant = std::move(*amended);
      }
    } else if (kind < 17) {
      if (auto longer = extended(grant, Duration(1 + below(12)), {}, now_, ancestors)) {
        for (const Grant* ancestor : ancestors) RC_ASSERT(bool(longer->expires_at <= ancestor->expires_at));
        grant = std::move(*longer);
      }
    } else if (kind < 19) {
      now_ += Duration(1);
    } else {
      grant.state = GrantState::revoked;  // Its descendants are not told: the decision alone must hold them.
    }
  }

  /// Returns how many destinations are open to grandchildren and below.
  int hold_each_against_its_ancestors(const std::vector<Destination>& world) const {
    int deep_allows = 0;
    for (std::size_t index = 1; index < grants_.size(); ++index) {
      const std::vector<const Grant*> chain = chain_of(index);
      for (const Destination& d : world) {
        const Decision decision = decide({}, chain, {d, Address()}, now_);
        if (!decision.allowed()) continue;
        if (chain.size() > 2) ++deep_allows;
        for (const Grant* grant : chain) {
          const bool live = grant->state != GrantState::revoked && now_ < grant->expires_at;
          const bool to_the_end = decision.until <= grant->expires_at &&
                                  allows(grant->allow, d, decision.until - Duration(1), decision.raw);
          if (!live || !to_the_end || allows(grant->deny, d, now_)) RC_FAIL(d.text() + " passes grant " + grant->id);
        }
      }
    }
    return deep_allows;
  }

 private:
  std::vector<const Grant*> chain_of(std::size_t index) const {
    std::vector<const Grant*> chain{&grants_[index]};
    while (!chain.back()->parent.empty()) chain.push_back(&grants_[std::stoul(chain.back()->parent)]);
    return chain;
  }

  /// Mostly rules that `like` has, since few random ones are narrower.
  static std::vector<RuleSpec> some_specs(const Grant& like) {
    std::vector<RuleSpec> specs;
    for (std::int64_t n = 1 + below(2); n > 0; --n) {
      const bool copied = !like.allow.empty() && below(3) != 0;
      specs.push_back({copied ? one_of(texts(like.allow)) : some_rule(ListKind::allow).text()});
      if (below(4) == 0) specs.back().ttl = Duration(1 + below(5));
    }
    return specs;
  }

  void delegate(Chain ancestors) {
    const GrantSpec spec{.task = "child",
                         .ttl = Duration(1 + below(20)),
                         .allow = some_specs(*ancestors.front()),
                         .deny = texts(some_rules(1, ListKind::deny, false)),
                         .delegation_depth = static_cast<unsigned>(below(3))};
    auto child = draft_child(spec, ancestors, {}, {}, now_);
    if (!child) return;
    for (const Grant* ancestor : ancestors) {
      RC_ASSERT(bool(ancestor->state_at(now_) == GrantState::active && child->expires_at <= ancestor->expires_at &&
                     child->delegation_depth < ancestor->delegation_depth));
      for (const Destination& d : whole_world()) {
        for (const bool raw : {false, true}) {
          if (allows(child->allow, d, now_, raw) && !allows(ancestor->allow, d, now_, raw)) RC_FAIL(d.text());
        }
      }
    }
    child->id = std::to_string(grants_.size());
    grants_.push_back(std::move(*child));
  }

  std::vector<Grant> grants_;
  Instant now_ = start;
};

TEST(Properties, NoSequenceOfDelegationsAllowsWhatAnAncestorDenies) {
  const std::vector<Destination> world = whole_world();
  int deep_allows = 0;
  check(150, [&] {
    Family family;
    for (int step = 0; step < 25; ++step) {
      family.step();
      deep_allows += family.hold_each_against_its_ancestors(world);
    }
  });
  EXPECT_GT(deep_allows, 1000);
}

TEST(Properties, AddressesAreSpeltAsTheCLibrarySpellsThem) {
  check(1000, [] {
    std::array<std::uint8_t, 16> bytes{};
    for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(below(4) == 0 ? below(256) : 0);
    const Address address = Address::v6(bytes);
    std::array<char, INET6_ADDRSTRLEN> text{};
    const std::string expected = inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
    // The C library still writes the deprecated IPv4-compatible form with dots.
    if (!expected.contains('.') && address.text() != expected) RC_FAIL(expected);
    const Network network = Network::around(address, static_cast<unsigned>(below(129)));
    if (ip(address.text()) != address || !network.contains(address) || net(network.text()) != network)
      RC_FAIL(expected);
  });
}

TEST(Properties, TimesAndDurationsReadBackTheSame) {
  check(1000, [] {
    const Duration duration(below(3'000'000'000'000) >> below(40));
    if (parse_duration(format_duration(duration)).value() != duration) RC_FAIL(format_duration(duration));
    const Instant instant(Duration(below(250'000'000'000'000)));
    if (parse_instant(format_instant(instant)) != instant) RC_FAIL(format_instant(instant));
  });
}

}  // namespace
}  // namespace hallpass::test
