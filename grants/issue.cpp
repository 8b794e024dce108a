#include "grants/issue.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "base/text/lexical.hpp"
#include "grants/narrowing.hpp"
#include "grants/terms/fields.hpp"
#include "grants/terms/json.hpp"

namespace hallpass {
namespace {

using lexical::quote;
using narrowing::after;
using narrowing::beyond_parent;
using narrowing::beyond_policy;
using narrowing::Checked;
using narrowing::malformed;
using narrowing::with_profile;

constexpr Duration default_ttl = std::chrono::hours(1);
// A task writes a child's terms, and each child costs memory, a row in the store and at least two records.
constexpr std::size_t most_rules_of_child = 256;
constexpr std::size_t largest_child = std::size_t{16} * 1024;

Checked check_secrets(const Grant& grant, const Policy& policy) {
  for (const std::string& secret : grant.secrets) {
    if (!policy.secret_hosts.contains(secret)) {
      return malformed("unknown secret " + quote(secret) + ": define it under secrets in the configuration");
    }
    if (!policy.inspect) {
      return malformed("secret " + quote(secret) + " needs inspection: set inspect.enabled in the configuration");
    }
  }
  return {};
}

Checked check_not_ended(const Grant& grant, Instant now) {
  const GrantState state = grant.state_at(now);
  if (!has_ended(state)) return {};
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

Checked check_size(const Grant& child) {
  if (rule_count(child) > most_rules_of_child) {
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
std::expected<Grant, Objection> draft(const GrantSpec& spec, const narrowing::Bounds& bounds) {
  const Policy& policy = bounds.policy;
  auto grant = narrowing::take_fields(spec, bounds);
  if (!grant) return grant;
  // Only after the ancestors have been asked, so that a task cannot learn which secrets exist.
  if (auto known = check_secrets(*grant, policy); !known) return std::unexpected(std::move(known.error()));
  if (!policy.inspect && (spec.inspect.value_or(false) || spec.max_model_tokens.value_or(0) > 0)) {
    return malformed(std::string(spec.inspect.value_or(false) ? "inspect" : "max_model_tokens") +
                     " needs inspection: set inspect.enabled in the configuration");
  }
  const Duration ttl = lifetime(spec, policy);
  if (ttl > policy.max_ttl) {
    return beyond_policy("ttl " + format_duration(ttl) + " is over policy.max_ttl: ask for at most " +
                         format_duration(policy.max_ttl));
  }
  grant->created_at = bounds.now;
  grant->expires_at = after(bounds.now, ttl);
  return grant;
}

}  // namespace

bool needs_inspection(const GrantSpec& spec, const Catalog& catalog) {
  const GrantSpec full = with_profile(spec, catalog).value_or(spec);
  if (!full.secrets.empty() || full.inspect.value_or(false) || full.max_model_tokens.value_or(0) > 0) return true;
  return std::ranges::any_of(rule_lines(full), [&](const RuleLine& line) {
    const auto rules = catalog.expand(line.text, line.list);
    return rules && std::ranges::any_of(*rules, &Rule::is_http);
  });
}

std::expected<Grant, Objection> draft_grant(const GrantSpec& spec, const Policy& policy, const Catalog& catalog,
                                            Instant now) {
  auto full = with_profile(spec, catalog);
  if (!full) return std::unexpected(std::move(full.error()));
  return draft(*full, {.policy = policy, .catalog = catalog, .now = now});
}

std::expected<Grant, Objection> draft_child(const GrantSpec& spec, Chain ancestors, const Policy& policy,
                                            const Catalog& catalog, Instant now) {
  if (auto may = check_may_delegate(ancestors, now); !may) return std::unexpected(std::move(may.error()));
  const Grant& parent = *ancestors.front();
  const unsigned deepest = parent.delegation_depth - 1;
  if (spec.delegation_depth.value_or(0) > deepest) {
    return beyond_parent("delegation_depth must be below the parent's: ask for at most " + std::to_string(deepest));
  }
  auto full = with_profile(spec, catalog);
  if (!full) return std::unexpected(std::move(full.error()));
  full->delegation_depth = std::min(full->delegation_depth.value_or(0), deepest);
  full->ttl = std::min(lifetime(*full, policy), earliest_end(ancestors) - now);

  auto child = draft(*full, {policy, catalog, now, ancestors, most_rules_of_child});
  if (!child) return child;
  child->parent = parent.id;
  child->issued_by = "grant:" + parent.id + "(" + parent.task + ")";
  if (auto fits = check_size(*child); !fits) return std::unexpected(std::move(fits.error()));
  return child;
}

std::expected<Grant, Objection> with_rules(const Grant& grant, const std::vector<RuleSpec>& rules, const Policy& policy,
                                           const Catalog& catalog, Instant now, Chain ancestors) {
  if (rules.empty()) return malformed("there is no rule to add: name at least one");
  Grant amended = grant;
  Checked checked = check_not_ended(grant, now);
  if (checked)
    checked = narrowing::add_rules(amended, &Grant::allow, ListKind::allow, rules, {policy, catalog, now, ancestors});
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
