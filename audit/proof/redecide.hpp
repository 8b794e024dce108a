#pragma once

#include <boost/json/object.hpp>
#include <memory>
#include <variant>

#include "grants/decide.hpp"

// Decides a recorded request again, by giving `judge` the evidence that its record holds.
namespace hallpass::audit {

struct RecordedPolicy {
  Policy policy;
  std::string digest;
};

/// A record that decisions rely on.
using Ground = std::variant<RecordedPolicy, Grant>;
Result<Ground> parse_ground(const boost::json::object& record);

/// The grounds of one decision, in the order of its `basis`.
using Grounds = std::vector<std::shared_ptr<const Ground>>;

/// Whether policy and grants were asked at all. They were not for a request without a known grant or a destination,
/// nor did their answer count on a node that could not vouch for them.
bool is_decidable(const boost::json::object& decision);

/// The reason that a decidable request gets, under `against` if given, or else under the policy of its time.
/// Nothing if the result differs and the record no longer says what was decided on: a token was masked in its host,
/// its actions were cut or masked, or its method or path were and rules on those apply. Nothing too if other rules need
/// a reading or an approval that it lacks. `against` gets the lockdown of that time.
/// Grants that are `reissued` take the places of those in the grounds.
/// An error if the grounds are not this decision's policy and whole chain of grants.
Result<std::optional<Reason>> decide_again(const boost::json::object& decision, const Grounds& grounds,
                                           const Policy* against = nullptr, Chain reissued = {});

}  // namespace hallpass::audit
