#include "grants/issue.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <limits>
#include <unordered_map>

#include "base/text/lexical.hpp"
#include "base/text/utf8.hpp"
#include "grants/terms/json.hpp"

namespace hallpass {
namespace {

using lexical::quote;
using Checked = std::expected<void, Objection>;

constexpr Duration default_ttl = std::chrono::hours(1);
/// How long an expired rule stays, so that a refusal can say `rule_expired`.
constexpr Duration expired_rules_kept = std::chrono::hours(1);
constexpr std::size_t most_rules = 100'000;
constexpr std::size_t most_sources = 256;
constexpr std::size_t most_labels = 64;
constexpr std::size_t most_secrets = 64;
constexpr std::uint64_t most_uses = std::numeric_limits<std::int64_t>::max();
constexpr std::size_t longest_name = 128;
constexpr std::size_t longest_label_value = 1024;
// A task writes a child's terms, and each child costs memory, a row in the store and at least two records.
constexpr std::size_t most_rules_of_child = 256;
constexpr std::size_t largest_child = std::size_t{16} * 1024;

struct LimitField {
  std::optional<std::uint64_t> GrantSpec::* asked;
  std::uint64_t Limits::* granted;
};

constexpr std::array<LimitField, 5> limit_fields{{
    {&GrantSpec::requests_per_second, &Limits::requests_per_second},
    {&GrantSpec::max_connections, &Limits::max_connections},
    {&GrantSpec::max_requests, &Limits::max_requests},
    {&GrantSpec::max_bytes_up, &Limits::max_bytes_up},
    {&GrantSpec::max_bytes_down, &Limits::max_bytes_down},
}};

/// What new terms are held against.
struct Bounds {
  const Policy& policy;
  const Catalog& catalog;
  Instant now;
  Chain ancestors;
  std::size_t rules_in_list = most_rules;
};

std::unexpected<Objection> malformed(std::string detail) {
  return std::unexpected(Objection{Reason::bad_request, std::move(detail)});
}

std::unexpected<Objection> beyond_policy(std::string detail) {
  return std::unexpected(Objection{Reason::exceeds_policy, std::move(detail)});
}

std::unexpected<Objection> beyond_parent(std::string detail) {
  return std::unexpected(Objection{Reason::exceeds_parent, std::move(detail)});
}

Instant after(Instant now, Duration ttl) { return ttl < never - std::max(now, Instant()) ? now + ttl : never; }

bool is_name(std::string_view text, std::string_view punctuation) {
  const auto fits = [&](char c) { return lexical::is_alphanumeric(c) || punctuation.contains(c); };
  return !text.empty() && text.size() <= longest_name && std::ranges::all_of(text, fits);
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
                         " has methods or a path, which needs inspection: set inspect.enabled in the configuration, "
                         "or name only the host and its ports");
      }
      rules.push_back({std::move(rule), expires_at, std::min(spec.max_uses, most_uses)});
    }
  }
  return rules;
}

Checked add_denials(Grant& grant, const std::vector<std::string>& lines, const Bounds& bounds) {
  std::vector<RuleSpec> specs;
  specs.reserve(lines.size());
  for (const std::string& line : lines) specs.push_back({.text = line});
  auto rules = expand_all(specs, ListKind::deny, bounds);
  if (!rules) return std::unexpected(std::move(rules.error()));
  RuleList list(most_rules);
  for (TimedRule& rule : *rules) {
    if (auto added = list.add(std::move(rule)); !added) return added;
  }
  grant.deny = std::move(list).finish();
  return {};
}

Checked check_reach(const Rule& rule, const Bounds& bounds) {
  for (const Grant* ancestor : bounds.ancestors) {
    if (ancestor->allow.covers(rule, bounds.now)) continue;
    return beyond_parent(
        "rule " + quote(rule.text()) + " reaches beyond grant " + ancestor->id +
        ": name only hosts, ports, methods and paths that it allows, and tcp:// only where it has that");
  }
  if (bounds.policy.ceiling && !bounds.policy.ceiling->covers(rule, bounds.now)) {
    return beyond_policy("rule " + quote(rule.text()) +
                         " reaches beyond policy.ceiling: narrow it, or have the ceiling raised");
  }
  return {};
}

Checked add_allowances(Grant& grant, const std::vector<RuleSpec>& specs, const Bounds& bounds) {
  auto rules = expand_all(specs, ListKind::allow, bounds);
  if (!rules) return std::unexpected(std::move(rules.error()));
  RuleList list(most_rules - std::min(most_rules, grant.deny.rules().size()));
  for (const TimedRule& rule : grant.allow.rules()) {
    // Spent uses are remembered by the rule's text, so a counted rule that is added again must find its old sum.
    if (rule.max_uses == 0 && rule.expires_at < bounds.now - expired_rules_kept) continue;
    if (auto added = list.add(rule); !added) return added;
  }
  for (TimedRule& rule : *rules) {
    if (auto within = check_reach(rule.rule, bounds); !within) return within;
    if (auto added = list.add(std::move(rule)); !added) return added;
  }
  grant.allow = std::move(list).finish();
  return {};
}

Checked add_secrets(Grant& grant, std::vector<std::string> names, const Bounds& bounds) {
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  if (names.size() > most_secrets) return malformed("a grant has at most 64 secrets");
  for (const std::string& secret : names) {
    // Before the policy is asked, so that a task cannot learn which secrets exist.
    for (const Grant* ancestor : bounds.ancestors) {
      if (std::ranges::find(ancestor->secrets, secret) != ancestor->secrets.end()) continue;
      return beyond_parent("grant " + ancestor->id + " lacks secret " + quote(secret) +
                           ": name only those that it has");
    }
    if (!bounds.policy.secret_hosts.contains(secret)) {
      return malformed("unknown secret " + quote(secret) + ": define it under secrets in the configuration");
    }
    if (!bounds.policy.inspect) {
      return malformed("secret " + quote(secret) + " needs inspection: set inspect.enabled in the configuration");
    }
  }
  grant.secrets = std::move(names);
  return {};
}

Checked check_sources(const GrantSpec& spec, const GrantSpec& profile) {
  if (profile.sources.empty()) return {};
  for (const Network& source : spec.sources) {
    if (std::ranges::any_of(profile.sources, [&](const Network& bound) { return bound.contains(source); })) continue;
    return beyond_policy("source " + source.text() + " is outside the sources of profile " + quote(spec.profile) +
                         ": name a network inside them, or none");
  }
  return {};
}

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
  if (auto within = check_sources(spec, profile); !within) return std::unexpected(std::move(within.error()));
  spec.allow.insert(spec.allow.begin(), profile.allow.begin(), profile.allow.end());
  spec.deny.insert(spec.deny.begin(), profile.deny.begin(), profile.deny.end());
  if (spec.sources.empty()) spec.sources = profile.sources;
  spec.labels.insert(profile.labels.begin(), profile.labels.end());
  if (!spec.ttl) spec.ttl = profile.ttl;
  for (const LimitField& limit : limit_fields) {
    if (!(spec.*limit.asked)) spec.*limit.asked = profile.*limit.asked;
  }
  spec.secrets.insert(spec.secrets.end(), profile.secrets.begin(), profile.secrets.end());
  if (!spec.delegation_depth) spec.delegation_depth = profile.delegation_depth;
  return spec;
}

Checked check_form(const GrantSpec& spec) {
  if (spec.task.empty()) return malformed("task is required: name the task that the grant is for");
  if (!is_name(spec.task, "._-")) {
    return malformed("task " + quote(spec.task) + " is not valid: write 1 to 128 letters, digits, '.', '_' or '-'");
  }
  if (spec.ttl && *spec.ttl <= Duration::zero()) return malformed("ttl must be above zero");
  if (spec.delegation_depth.value_or(0) > max_delegation_depth) {
    return malformed("delegation_depth is at most " + std::to_string(max_delegation_depth));
  }
  if (spec.sandbox_address && spec.sandbox_address->unmapped().is_unspecified()) {
    return malformed("sandbox_address must be the address of one sandbox, as in 10.200.0.5");
  }
  if (spec.sources.size() > most_sources) return malformed("a grant has at most 256 sources: use wider networks");
  if (spec.labels.size() > most_labels) return malformed("a grant has at most 64 labels");
  for (const auto& [key, value] : spec.labels) {
    if (!is_name(key, "._-/")) {
      return malformed("label " + quote(key) +
                       " is not valid: name it with 1 to 128 letters, digits, '.', '_', '-' or '/'");
    }
    if (!is_label_value(value)) {
      return malformed("the value of label " + quote(key) +
                       " must be at most 1024 bytes of UTF-8 without control characters");
    }
  }
  return {};
}

Checked check_not_ended(const Grant& grant, Instant now) {
  const GrantState state = grant.state_at(now);
  if (state != GrantState::expired && state != GrantState::revoked) return {};
  return std::unexpected(Objection{state == GrantState::expired ? Reason::grant_expired : Reason::grant_revoked,
                                   "the grant is " + std::string(name(state)) + ": create a new one"});
}

Checked check_may_delegate(Chain ancestors, Instant now) {
  for (const Grant* ancestor : ancestors) {
    if (auto checked = check_not_ended(*ancestor, now); !checked) return checked;
    if (ancestor->state == GrantState::suspended) {
      return std::unexpected(Objection{Reason::grant_suspended, "the grant is suspended, and cannot delegate"});
    }
  }
  if (ancestors.front()->delegation_depth > 0) return {};
  return beyond_parent("this grant may not delegate: it needs a delegation_depth above 0");
}

Instant earliest_end(Chain grants) {
  Instant end = never;
  for (const Grant* grant : grants) end = std::min(end, grant->expires_at);
  return end;
}

/// 0 is no limit.
std::uint64_t tighter(std::uint64_t a, std::uint64_t b) { return a == 0 || b == 0 ? std::max(a, b) : std::min(a, b); }

Checked check_size(const Grant& child) {
  if (child.allow.rules().size() + child.deny.rules().size() > most_rules_of_child) {
    return malformed("a delegated grant holds at most 256 rules: use wildcards or networks");
  }
  if (boost::json::serialize(to_json(child)).size() > largest_child) {
    return malformed("a delegated grant is at most 16 KiB as JSON: give it fewer rules, sources or labels");
  }
  return {};
}

Duration lifetime(const GrantSpec& spec, const Policy& policy) {
  return spec.ttl.value_or(std::min(default_ttl, policy.max_ttl));
}

/// `spec` has its profile applied.
std::expected<Grant, Objection> draft(GrantSpec spec, const Bounds& bounds) {
  const Policy& policy = bounds.policy;
  const Duration ttl = lifetime(spec, policy);
  Grant grant;
  Checked checked = check_form(spec);
  if (checked) checked = add_denials(grant, spec.deny, bounds);
  if (checked) checked = add_allowances(grant, spec.allow, bounds);
  if (checked) checked = add_secrets(grant, std::move(spec.secrets), bounds);
  if (!checked) return std::unexpected(std::move(checked.error()));
  if (ttl > policy.max_ttl) {
    return beyond_policy("ttl " + format_duration(ttl) + " is over policy.max_ttl: ask for at most " +
                         format_duration(policy.max_ttl));
  }

  grant.task = spec.task;
  grant.profile = spec.profile;
  grant.created_at = bounds.now;
  grant.expires_at = after(bounds.now, ttl);
  for (const Network& source : spec.sources) {
    if (std::ranges::find(grant.sources, source) == grant.sources.end()) grant.sources.push_back(source);
  }
  grant.labels = std::move(spec.labels);
  for (const LimitField& limit : limit_fields) {
    grant.limits.*limit.granted = (spec.*limit.asked).value_or(policy.default_limits.*limit.granted);
  }
  if (spec.sandbox_address) grant.sandbox_address = spec.sandbox_address->unmapped();
  grant.delegation_depth = spec.delegation_depth.value_or(0);
  return grant;
}

}  // namespace

bool needs_inspection(const GrantSpec& spec, const Catalog& catalog) {
  const GrantSpec full = with_profile(spec, catalog).value_or(spec);
  const auto has_http = [&](const std::string& text, ListKind list) {
    const auto rules = catalog.expand(text, list);
    return rules && std::ranges::any_of(*rules, &Rule::is_http);
  };
  return !full.secrets.empty() ||
         std::ranges::any_of(full.allow, [&](const RuleSpec& rule) { return has_http(rule.text, ListKind::allow); }) ||
         std::ranges::any_of(full.deny, [&](const std::string& text) { return has_http(text, ListKind::deny); });
}

std::expected<Grant, Objection> draft_grant(const GrantSpec& spec, const Policy& policy, const Catalog& catalog,
                                            Instant now) {
  auto full = with_profile(spec, catalog);
  if (!full) return std::unexpected(std::move(full.error()));
  return draft(std::move(*full), {.policy = policy, .catalog = catalog, .now = now});
}

std::expected<Grant, Objection> draft_child(const GrantSpec& spec, Chain ancestors, const Policy& policy,
                                            const Catalog& catalog, Instant now) {
  if (auto may = check_may_delegate(ancestors, now); !may) return std::unexpected(std::move(may.error()));
  if (spec.sandbox_address) return beyond_parent("a delegated grant has no sandbox_address: it is used by its token");
  const Grant& parent = *ancestors.front();
  const unsigned deepest = parent.delegation_depth - 1;
  if (spec.delegation_depth.value_or(0) > deepest) {
    return beyond_parent("delegation_depth must be below the parent's: ask for at most " + std::to_string(deepest));
  }
  auto full = with_profile(spec, catalog);
  if (!full) return std::unexpected(std::move(full.error()));
  full->delegation_depth = std::min(full->delegation_depth.value_or(0), deepest);
  full->ttl = std::min(lifetime(*full, policy), earliest_end(ancestors) - now);
  // The parent's labels include those of every grant above it.
  for (const auto& [key, value] : parent.labels) full->labels[key] = value;

  auto child = draft(std::move(*full), {policy, catalog, now, ancestors, most_rules_of_child});
  if (!child) return child;
  child->parent = parent.id;
  child->issued_by = "grant:" + parent.id + "(" + parent.task + ")";
  for (const LimitField& limit : limit_fields) {
    child->limits.*limit.granted = tighter(child->limits.*limit.granted, parent.limits.*limit.granted);
  }
  if (auto fits = check_size(*child); !fits) return std::unexpected(std::move(fits.error()));
  return child;
}

std::expected<Grant, Objection> with_rules(const Grant& grant, const std::vector<RuleSpec>& rules, const Policy& policy,
                                           const Catalog& catalog, Instant now, Chain ancestors) {
  if (rules.empty()) return malformed("there is no rule to add: name at least one");
  Grant amended = grant;
  Checked checked = check_not_ended(grant, now);
  if (checked) checked = add_allowances(amended, rules, {policy, catalog, now, ancestors});
  if (!checked) return std::unexpected(std::move(checked.error()));
  return amended;
}

std::expected<Grant, Objection> extended(const Grant& grant, Duration ttl, const Policy& policy, Instant now,
                                         Chain ancestors) {
  if (ttl <= Duration::zero()) return malformed("ttl must be above zero");
  if (auto checked = check_not_ended(grant, now); !checked) return std::unexpected(std::move(checked.error()));
  const Instant latest = after(grant.created_at, policy.max_ttl);
  if (after(now, ttl) > latest) {
    return beyond_policy("the grant would live longer than policy.max_ttl (" + format_duration(policy.max_ttl) +
                         "): it must end by " + format_instant(latest) + ", so ask for less or create a new grant");
  }
  if (const Instant end = earliest_end(ancestors); after(now, ttl) > end) {
    return beyond_parent("the grant would outlive one that it was delegated from: it must end by " +
                         format_instant(end) + ", so ask for less or extend its ancestors first");
  }
  Grant longer = grant;
  longer.expires_at = after(now, ttl);
  return longer;
}

}  // namespace hallpass
