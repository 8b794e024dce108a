#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text/token.hpp"
#include "grants/rules/rule_set.hpp"

// A member that is added here needs its row in field_table.cpp.
namespace hallpass {

/// The most generations that can stand below a grant. Every request of the last is decided against them all.
inline constexpr unsigned max_delegation_depth = 8;

/// 0 is no limit.
struct Limits {
  std::uint64_t requests_per_second = 0;
  std::uint64_t max_connections = 0;
  std::uint64_t max_requests = 0;
  std::uint64_t max_bytes_up = 0;
  std::uint64_t max_bytes_down = 0;
  std::uint64_t max_model_tokens = 0;
  bool operator==(const Limits&) const = default;
};

/// What becomes of a request that no rule covers, from the strictest on.
enum class Unlisted : std::uint8_t { deny, ask, report };

enum class GrantState : std::uint8_t { active, expired, revoked, suspended };

inline bool has_ended(GrantState state) { return state == GrantState::expired || state == GrantState::revoked; }

/// What one task may reach, and until when.
struct Grant {
  std::string id;
  std::string task;
  std::string parent;     ///< The grant that delegated this one, or empty.
  std::string issued_by;  ///< The actor who created it.
  std::string profile;
  TokenHash token_hash{};
  GrantState state = GrantState::active;  ///< As last stored; `state_at` also looks at the time.
  Instant created_at;
  Instant expires_at;
  Instant ended_at = never;
  RuleSet allow;
  RuleSet deny;
  std::vector<Network> sources;  ///< Empty: the token works from anywhere.
  std::map<std::string, std::string> labels;
  Limits limits;  ///< With the policy's defaults filled in.
  unsigned delegation_depth = 0;
  std::optional<Address> sandbox_address;  ///< Connections from it are this grant's without a token. Never IPv4-mapped.
  std::vector<std::string> secrets;        ///< Names, each once and in order.
  RuleSet ask;                             ///< Requests that wait for an operator.
  Unlisted unlisted = Unlisted::deny;
  bool inspect = false;  ///< Every tunnel on port 443 is inspected, except under tcp://.

  GrantState state_at(Instant now) const;
};

/// Whether a term that also binds its descendants has some tunnels inspected.
bool needs_inspection(const Grant& grant);

std::string_view name(GrantState state);
std::optional<GrantState> parse_grant_state(std::string_view text);

/// A rule as a user wrote it. It may be "preset:NAME".
struct RuleSpec {
  std::string text;
  std::optional<Duration> ttl;
  std::uint64_t max_uses = 0;  ///< 0 is no limit. Each rule of a preset gets this many.
};

/// A grant as a user asks for it, or the part of one that a profile supplies.
struct GrantSpec {
  std::string task;
  std::string profile;
  std::optional<Duration> ttl;
  std::vector<RuleSpec> allow;
  std::vector<std::string> deny;
  std::vector<Network> sources;
  std::map<std::string, std::string> labels;
  std::optional<std::uint64_t> requests_per_second;
  std::optional<std::uint64_t> max_connections;
  std::optional<unsigned> delegation_depth;
  std::optional<std::uint64_t> max_requests;
  std::optional<std::uint64_t> max_bytes_up;
  std::optional<std::uint64_t> max_bytes_down;
  std::optional<Address> sandbox_address;
  std::vector<std::string> secrets;
  std::vector<std::string> ask;
  std::optional<Unlisted> unlisted;
  std::optional<bool> inspect;
  std::optional<std::uint64_t> max_model_tokens;
};

}  // namespace hallpass
