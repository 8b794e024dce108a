#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proxy/gate/asker.hpp"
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

boost::json::array to_json(const std::vector<Excerpt>& arguments);

struct Approval {
  /// What one of the kind "request" has besides. Its `wish` has the rules that an approval for a time stands for, and
  /// that time, which is zero until one is given.
  struct Held {
    HeldRequest request;
    std::string node;  ///< Where it was asked. Empty outside a fleet.
    bool client_left = false;
    std::optional<Instant> used_at;
    Reason cause = Reason::approval_timeout;  ///< Why it has expired; `allowed` if it needs no answer any more.
    // These two are not stored.
    std::optional<boost::json::array> arguments;  ///< Only while it is pending, at the nodes that have heard them.
    bool on_record = false;                       ///< This run of the server has recorded how it was settled.
  };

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
  std::optional<Held> held;

  /// Whether a held request was approved for a time, which may be over.
  bool is_standing() const { return held && wish.ttl > Duration::zero(); }
  bool stands_at(Instant now) const { return is_standing() && now < decided_at + wish.ttl; }
  /// Whether it was approved for one request, which has yet to come and still may.
  bool is_usable(Instant now) const;

  /// The form in the log, the store and the APIs.
  boost::json::object view() const;
  /// The same with the arguments, for those who may answer.
  boost::json::object view_for_approver() const;
  Document document() const;
  static Result<Approval> from(const Document& document);
};

}  // namespace hallpass::control
