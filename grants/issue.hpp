#pragma once

#include <expected>
#include <string>
#include <vector>

#include "grants/catalog.hpp"
#include "grants/reason.hpp"

namespace hallpass {

/// Why a grant was not issued or changed.
struct Objection {
  Reason reason;  ///< `bad_request`, `exceeds_policy`, `exceeds_parent`, or the state of a grant that has ended.
  std::string detail;
};

/// Applies the profile, presets and defaults, and holds the result against the policy.
/// The caller fills in `id`, `token_hash` and `issued_by`.
std::expected<Grant, Objection> draft_grant(const GrantSpec& spec, const Policy& policy, const Catalog& catalog,
                                            Instant now);

/// `grant` with more allow rules.
std::expected<Grant, Objection> with_rules(const Grant& grant, const std::vector<RuleSpec>& rules,
                                           const Policy& policy, const Catalog& catalog, Instant now);

/// `grant`, ending `ttl` from now. Never revives it, nor takes its whole life past `max_ttl`.
std::expected<Grant, Objection> extended(const Grant& grant, Duration ttl, const Policy& policy, Instant now);

}  // namespace hallpass
