#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"
#include "cli/commands/audit/traffic.hpp"

// The smallest profile that lets a task go again where it went.
namespace hallpass::cli {

/// Whether one more allow rule would have let the request through.
bool is_for_want_of_a_rule(Reason reason);

/// A configuration file with one profile that allows what was reached. What was denied is listed in comments.
std::string profile_yaml(const std::string& task, const Traffic& traffic);

std::vector<Command> suggest_commands();

}  // namespace hallpass::cli
