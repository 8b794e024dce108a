#pragma once

#include "audit/proof/receipt.hpp"

// The sentences that the stories of a decision and of a task share. They may hold control characters.
namespace hallpass::audit {

using Lines = std::vector<std::string>;

/// "At TIME, task NAME was allowed to ...".
std::string tell_verdict(const boost::json::object& decision);
/// Who asked, who answered and when; nothing if the decision cites no approval.
Lines tell_approval(const ProvenRequest& request);
/// Nothing for a denial.
Lines tell_outcome(const ProvenRequest& request);
/// Where the grant of a record comes from, and its terms beyond rules.
Lines tell_grant(const boost::json::object& record);

Lines tell_task(const Proven& proven);

/// The same facts as a story has, for programs.
boost::json::object describe_request(const ProvenRequest& request);
boost::json::object describe_task(const Proven& proven);

inline void append(Lines& lines, const Lines& more, std::string_view indent = {}) {
  for (const std::string& line : more) lines.push_back(std::string(indent) + line);
}

}  // namespace hallpass::audit
