#include "grants/terms/grant.hpp"

#include <algorithm>
#include <array>

namespace hallpass {
namespace {

/// In the order of the enumeration.
constexpr auto state_names = std::to_array<std::string_view>({"active", "expired", "revoked", "suspended"});

}  // namespace

GrantState Grant::state_at(Instant now) const {
  return state != GrantState::revoked && now >= expires_at ? GrantState::expired : state;
}

bool needs_inspection(const Grant& grant) {
  return grant.inspect || grant.limits.max_model_tokens > 0 || grant.allow.has_http() || grant.deny.has_http() ||
         grant.ask.has_http();
}

std::string_view name(GrantState state) { return state_names.at(static_cast<std::size_t>(state)); }

std::optional<GrantState> parse_grant_state(std::string_view text) {
  const auto* found = std::ranges::find(state_names, text);
  if (found == state_names.end()) return std::nullopt;
  return static_cast<GrantState>(found - state_names.begin());
}

}  // namespace hallpass
