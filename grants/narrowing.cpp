#include "grants/narrowing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "base/text/lexical.hpp"
#include "base/text/utf8.hpp"
#include "grants/terms/fields.hpp"

namespace hallpass::narrowing {
namespace {

using lexical::quote;

/// How long an expired rule stays, so that a refusal can say `rule_expired`.
constexpr Duration expired_rules_kept = std::chrono::hours(1);
constexpr std::uint64_t most_uses = std::numeric_limits<std::int64_t>::max();
constexpr std::size_t longest_name = 128;
constexpr std::size_t longest_label_value = 1024;

bool is_name(std::string_view text, std::string_view punctuation) {
  return text.size() <= longest_name && lexical::is_word(text, punctuation);
}

/// A grant is stored as JSON, and one with broken UTF-8 could not be read back.
bool is_label_value(std::string_view text) {
  if (text.size() > longest_label_value) return false;
  while (!text.empty()) {
    const auto character = first_character(text);
    if (!character || character->code < ' ' || character->code == 0x7F) return false;
    text.remove_prefix(character->size);
  }
  return true;
}

/// Collects one list of a grant, each rule once, with its latest expiry and the sum of its uses. A rule with
/// `max_uses` stays apart from the same one without: merged, the unlimited one could gain the other's time.
class RuleList {
 public:
  explicit RuleList(std::size_t room) : room_(room) {}

  Checked add(TimedRule rule) {
    auto& positions = rule.max_uses > 0 ? counted_positions_ : positions_;
    const auto [entry, is_new] = positions.try_emplace(rule.rule.text(), rules_.size());
    if (!is_new) {
      TimedRule& kept = rules_[entry->second];
      kept.expires_at = std::max(kept.expires_at, rule.expires_at);
      kept.max_uses = std::min(kept.max_uses + rule.max_uses, most_uses);
      return {};
    }
    if (rules_.size() >= room_) return malformed("a grant holds at most 100000 rules: use wildcards or networks");
    rules_.push_back(std::move(rule));
    return {};
  }

  RuleSet finish() && { return RuleSet(std::move(rules_)); }

 private:
  std::size_t room_;
  std::vector<TimedRule> rules_;
  std::unordered_map<std::string, std::size_t> positions_;
  std::unordered_map<std::string, std::size_t> counted_positions_;
};

std::expected<std::vector<TimedRule>, Objection> expand_all(const std::vector<RuleSpec>& specs, ListKind list,
                                                            const Bounds& bounds) {
  std::vector<TimedRule> rules;
  for (const RuleSpec& spec : specs) {
    if (spec.ttl && *spec.ttl <= Duration::zero()) {
      return malformed("the ttl of rule " + quote(spec.text) + " must be above zero");
    }
    auto expanded = bounds.catalog.expand(spec.text, list);
    if (!expanded) return malformed(std::move(expanded.error()));
    // Counted before repeats are merged, so that naming a large preset many times cannot keep the server busy.
    if (rules.size() + expanded->size() > bounds.rules_in_list) {
      return malformed("a request may list at most " + std::to_string(bounds.rules_in_list) +
                       " rules, with presets expanded: use wildcards or networks");
    }
    const Instant expires_at = spec.ttl ? after(bounds.now, *spec.ttl) : never;
    for (Rule& rule : *expanded) {
      if (rule.is_http() && !bounds.policy.inspect) {
        return malformed("rule " + quote(rule.text()) +
                         (rule.action() != nullptr ? " has an action" : " has methods or a path") +
                         ", which needs inspection: set inspect.enabled in the configuration, "
                         "or name only the host and its ports");
      }
      rules.push_back({std::move(rule), expires_at, std::min(spec.max_uses, most_uses)});
    }
  }
  return rules;
}

Checked check_reach(const Rule& rule, RuleSet Grant::* held, const Bounds& bounds) {
  for (const Grant* ancestor : bounds.ancestors) {
    // What an ancestor must ask for, so must its descendants.
    if ((ancestor->*held).covers(rule, bounds.now) || ancestor->ask.covers(rule, bounds.now)) continue;
    return beyond_parent(
        "rule " + quote(rule.text()) + " reaches beyond grant " + ancestor->id +
        ": name only hosts, ports, methods, paths and actions that it allows, and tcp:// only where it has that");
  }
  if (bounds.policy.ceiling && !bounds.policy.ceiling->covers(rule, bounds.now)) {
    return beyond_policy("rule " + quote(rule.text()) +
                         " reaches beyond policy.ceiling: narrow it, or have the ceiling raised");
  }
  return {};
}

/// How many rules the list `held` may have beside the grant's other lists.
std::size_t room_for(const Grant& grant, RuleSet Grant::* held) {
  return most_rules - std::min(most_rules, rule_count(grant) - (grant.*held).rules().size());
}

Checked check_task(const std::string& task) {
  if (task.empty()) return malformed("task is required: name the task that the grant is for");
  if (is_name(task, "._-")) return {};
  return malformed("task " + quote(task) + " is not valid: write 1 to 128 letters, digits, '.', '_' or '-'");
}

/// 0 is no limit.
std::uint64_t tighter(std::uint64_t a, std::uint64_t b) { return a == 0 || b == 0 ? std::max(a, b) : std::min(a, b); }

/// Puts a profile's value of one field beneath the request's.
struct Underlay {
  const GrantField& row;
  const GrantSpec& profile;
  GrantSpec& spec;

  template <class T>
  Checked operator()(const field::Fact<T>& /*kind*/) const {
    return {};
  }
  Checked operator()(const field::Text& kind) const {
    if ((spec.*kind.asked).empty()) spec.*kind.asked = profile.*kind.asked;
    return {};
  }
  Checked operator()(const field::Lifetime& kind) const { return fill(kind.asked); }
  Checked operator()(const field::Sandbox& kind) const { return fill(kind.asked); }
  Checked operator()(const field::Allowances& kind) const { return join(kind.asked); }
  Checked operator()(const field::Restrictions& kind) const { return join(kind.asked); }
  Checked operator()(const field::Names& kind) const { return join(kind.asked); }
  Checked operator()(const field::Labels& kind) const {
    (spec.*kind.asked).insert((profile.*kind.asked).begin(), (profile.*kind.asked).end());
    return {};
  }
  Checked operator()(const field::AllLimits& /*kind*/) const {
    for (const LimitField& limit : limit_fields()) fill(limit.asked);
    return {};
  }
  Checked operator()(const field::Level& kind) const {
    if (const auto level = kind.asked(profile); level && !kind.asked(spec)) kind.ask(spec, *level);
    return {};
  }

  Checked operator()(const field::Networks& kind) const {
    const std::vector<Network>& bounds = profile.*kind.asked;
    if (bounds.empty()) return {};
    for (const Network& network : spec.*kind.asked) {
      if (std::ranges::any_of(bounds, [&](const Network& bound) { return bound.contains(network); })) continue;
      return beyond_policy(fmt::format("{} {} is outside the {} of profile {}: name a network inside them, or none",
                                       row.flag, network.text(), row.key, quote(spec.profile)));
    }
    if ((spec.*kind.asked).empty()) spec.*kind.asked = bounds;
    return {};
  }

  Checked fill(auto asked) const {
    if (!(spec.*asked)) spec.*asked = profile.*asked;
    return {};
  }

  Checked join(auto asked) const {
    (spec.*asked).insert((spec.*asked).begin(), (profile.*asked).begin(), (profile.*asked).end());
    return {};
  }
};

/// Takes one field from a request into a grant.
struct Intake {
  const GrantField& row;
  const GrantSpec& spec;
  const Bounds& bounds;
  Grant& grant;

  const Grant* parent() const { return bounds.ancestors.empty() ? nullptr : bounds.ancestors.front(); }

  std::unexpected<Objection> too_many(std::string_view mend = {}) const {
    return malformed(fmt::format("a grant has at most {} {}{}", row.most, row.key, mend));
  }

  template <class T>
  Checked operator()(const field::Fact<T>& /*kind*/) const {
    return {};
  }

  Checked operator()(const field::Text& kind) const {
    grant.*kind.held = spec.*kind.asked;
    return {};
  }

  Checked operator()(const field::Lifetime& kind) const {
    const auto& span = spec.*kind.asked;
    if (span && *span <= Duration::zero()) return malformed(fmt::format("{} must be above zero", row.key));
    return {};
  }

  Checked operator()(const field::Allowances& kind) const {
    return add_rules(grant, kind.held, ListKind::allow, spec.*kind.asked, bounds);
  }

  Checked operator()(const field::Restrictions& kind) const {
    std::vector<RuleSpec> specs;
    for (const std::string& line : spec.*kind.asked) specs.push_back({.text = line});
    return add_rules(grant, kind.held, ListKind::deny, specs, bounds);
  }

  Checked operator()(const field::Networks& kind) const {
    if ((spec.*kind.asked).size() > row.most) return too_many(": use wider networks");
    std::vector<Network>& held = grant.*kind.held;
    for (const Network& network : spec.*kind.asked) {
      if (std::ranges::find(held, network) == held.end()) held.push_back(network);
    }
    return {};
  }

  Checked operator()(const field::Labels& kind) const {
    auto& labels = grant.*kind.held;
    // The parent's include those of every grant above it.
    if (parent() != nullptr) labels = parent()->*kind.held;
    labels.insert((spec.*kind.asked).begin(), (spec.*kind.asked).end());
    if (labels.size() > row.most) return too_many();
    for (const auto& [key, value] : labels) {
      if (!is_name(key, "._-/")) {
        return malformed(fmt::format("{} {} is not valid: name it with 1 to 128 letters, digits, '.', '_', '-' or '/'",
                                     row.flag, quote(key)));
      }
      if (!is_label_value(value)) {
        return malformed(fmt::format(
            "the value of {} {} must be at most 1024 bytes of UTF-8 without control characters", row.flag, quote(key)));
      }
    }
    return {};
  }

  Checked operator()(const field::Names& kind) const {
    std::vector<std::string>& names = grant.*kind.held = spec.*kind.asked;
    std::ranges::sort(names);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    if (names.size() > row.most) return too_many();
    for (const std::string& name : names) {
      for (const Grant* ancestor : bounds.ancestors) {
        if (std::ranges::find(ancestor->*kind.held, name) != (ancestor->*kind.held).end()) continue;
        return beyond_parent(
            fmt::format("grant {} lacks {} {}: name only those that it has", ancestor->id, row.flag, quote(name)));
      }
    }
    return {};
  }

  Checked operator()(const field::Sandbox& kind) const {
    const auto& address = spec.*kind.asked;
    if (!address) return {};
    if (parent() != nullptr) {
      return beyond_parent(fmt::format("a delegated grant has no {}: it is used by its token", row.key));
    }
    if (address->unmapped().is_unspecified()) {
      return malformed(fmt::format("{} must be the address of one sandbox, as in 10.200.0.5", row.key));
    }
    grant.*kind.held = address->unmapped();
    return {};
  }

  Checked operator()(const field::AllLimits& /*kind*/) const {
    for (const LimitField& limit : limit_fields()) {
      const std::uint64_t own = (spec.*limit.asked).value_or(bounds.policy.default_limits.*limit.held);
      grant.limits.*limit.held = parent() == nullptr ? own : tighter(own, parent()->limits.*limit.held);
    }
    return {};
  }

  Checked operator()(const field::Level& kind) const {
    const unsigned own = kind.asked(spec).value_or(kind.held(grant));
    if (kind.form == field::Level::Form::number && own > row.most) {
      return malformed(fmt::format("{} is at most {}", row.key, row.most));
    }
    const unsigned above = parent() == nullptr ? own : kind.held(*parent());
    kind.hold(grant, kind.stricter == field::Level::Stricter::lower ? std::min(own, above) : std::max(own, above));
    return {};
  }
};

bool gives_access(const GrantField& row) {
  return std::holds_alternative<field::Allowances>(row.kind) || std::holds_alternative<field::Names>(row.kind);
}

}  // namespace

std::expected<GrantSpec, Objection> with_profile(GrantSpec spec, const Catalog& catalog) {
  if (spec.profile.empty()) return spec;
  const auto found = catalog.profiles.find(spec.profile);
  if (found == catalog.profiles.end()) {
    return malformed("unknown profile " + quote(spec.profile) + ": define it under profiles in the configuration");
  }
  const GrantSpec& profile = found->second;
  if (!profile.profile.empty()) {
    return malformed("profile " + quote(spec.profile) + " names another profile: list its rules, or share a preset");
  }
  for (const GrantField& row : grant_fields()) {
    if (!row.in_profiles) continue;
    if (auto laid = std::visit(Underlay{row, profile, spec}, row.kind); !laid) return std::unexpected(laid.error());
  }
  return spec;
}

std::expected<Grant, Objection> take_fields(const GrantSpec& spec, const Bounds& bounds) {
  Grant grant;
  Checked checked = check_task(spec.task);
  // What gives access comes last, so that a malformed request is told so before it is told that it asks too much.
  for (const bool last : {false, true}) {
    for (const GrantField& row : grant_fields()) {
      if (checked && gives_access(row) == last) checked = std::visit(Intake{row, spec, bounds, grant}, row.kind);
    }
  }
  if (!checked) return std::unexpected(std::move(checked.error()));
  return grant;
}

Checked add_rules(Grant& grant, RuleSet Grant::* held, ListKind kind, const std::vector<RuleSpec>& specs,
                  const Bounds& bounds) {
  auto rules = expand_all(specs, kind, bounds);
  if (!rules) return std::unexpected(std::move(rules.error()));
  RuleList list(room_for(grant, held));
  for (const TimedRule& rule : (grant.*held).rules()) {
    // Spent uses are remembered by the rule's text, so a counted rule that is added again must find its old sum.
    if (rule.max_uses == 0 && rule.expires_at < bounds.now - expired_rules_kept) continue;
    if (auto added = list.add(rule); !added) return added;
  }
  for (TimedRule& rule : *rules) {
    Checked added = kind == ListKind::allow ? check_reach(rule.rule, held, bounds) : Checked();
    if (added) added = list.add(std::move(rule));
    if (!added) return added;
  }
  grant.*held = std::move(list).finish();
  return {};
}

}  // namespace hallpass::narrowing
