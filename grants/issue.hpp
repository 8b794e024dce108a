#pragma once

#include <expected>
#include <string>
#include <vector>

#include "grants/decide.hpp"
#include "grants/terms/catalog.hpp"

namespace hallpass {

/// Why a grant was not issued or changed.
struct Objection {
  Reason reason;  ///< `bad_request`, `exceeds_policy`, `exceeds_parent`, or the state of a grant that has ended.
  std::string detail;
};

/// Whether `spec` or its profile has a secret, a budget of model tokens, `inspect`, or a rule with methods, a path or
/// an action.
bool needs_inspection(const GrantSpec& spec, const Catalog& catalog);

/// Applies the profile, presets and defaults, and holds the result against the policy.
/// The caller fills in `id`, `token_hash` and `issued_by`.
std::expected<Grant, Objection> draft_grant(const GrantSpec& spec, const Policy& policy, const Catalog& catalog,
                                            Instant now);

/// A grant that `ancestors.front()` delegates. It is refused unless every ancestor is active and allows each of its
/// rules now; its life and limits are cut to theirs, and their labels replace its own.
/// The caller fills in `id` and `token_hash`, and bounds the number of children.
std::expected<Grant, Objection> draft_child(const GrantSpec& spec, Chain ancestors, const Policy& policy,
                                            const Catalog& catalog, Instant now);

/// `grant` with more allow rules, each of which all of its `ancestors` allow now.
std::expected<Grant, Objection> with_rules(const Grant& grant, const std::vector<RuleSpec>& rules, const Policy& policy,
                                           const Catalog& catalog, Instant now, Chain ancestors = {});

/// `grant`, ending `ttl` from now. Never revives it, nor takes its whole life past `max_ttl`, nor its end past that of
/// one of its `ancestors`.
std::expected<Grant, Objection> extended(const Grant& grant, Duration ttl, const Policy& policy, Instant now,
                                         Chain ancestors = {});

}  // namespace hallpass
