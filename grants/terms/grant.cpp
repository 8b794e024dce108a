#include "grants/terms/grant.hpp"

namespace hallpass {

GrantState Grant::state_at(Instant now) const {
  return state != GrantState::revoked && now >= expires_at ? GrantState::expired : state;
}

std::string_view name(GrantState state) {
  switch (state) {
    case GrantState::active:
      return "active";
    case GrantState::expired:
      return "expired";
    case GrantState::suspended:
      return "suspended";
    case GrantState::revoked:
      break;
  }
  return "revoked";
}

std::optional<GrantState> parse_grant_state(std::string_view text) {
  using enum GrantState;
  for (const GrantState state : {active, expired, revoked, suspended}) {
    if (name(state) == text) return state;
  }
  return std::nullopt;
}

}  // namespace hallpass
