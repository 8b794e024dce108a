#pragma once

#include <optional>
#include <string>

#include "cli/admin_client.hpp"

// What the `approval` commands share.
namespace hallpass::cli {

/// All that an approver is to see of a request, in lines.
std::string approval_details(const boost::json::object& approval);

/// `verb` is "approve" or "reject".
AdminAnswer answer_approval(const Arguments& arguments, const std::string& id, std::string_view verb,
                            const std::optional<std::string>& duration = std::nullopt);

int watch_approvals(const Arguments& arguments);

}  // namespace hallpass::cli
