#pragma once

#include <boost/json/object.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "store/changes.hpp"

namespace hallpass::control {

enum class ApprovalState : std::uint8_t { pending, approved, rejected, expired };

std::string_view name(ApprovalState state);
std::optional<ApprovalState> parse_approval_state(std::string_view text);

/// What a task asks for.
struct Wish {
  std::vector<std::string> allow;
  Duration ttl = std::chrono::minutes(10);  ///< How long the rules last, from their approval.
  std::string why;                          ///< The task's own words: never more than text.
};

/// The body of POST /v1/approvals.
Result<Wish> parse_wish(std::string_view body);

struct Approval {
  std::string id;
  std::string grant;
  std::string task;
  std::string root;  ///< The grant at the top of the delegation.
  std::string root_task;
  ApprovalState state = ApprovalState::pending;
  Wish wish;  ///< With its presets expanded, so that what is approved is what was shown.
  Instant requested_at;
  Instant expires_at;
  std::string decided_by;
  Instant decided_at;

  /// The form in the APIs, the log, the webhook and the store.
  boost::json::object view() const;
  Document document() const;
  static Result<Approval> from(const Document& document);
};

}  // namespace hallpass::control
