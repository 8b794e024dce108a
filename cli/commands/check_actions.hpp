#pragma once

#include <span>

#include "base/units.hpp"
#include "grants/rules/action.hpp"

// The request that `check --action` stands for.
namespace hallpass::cli {

/// Each text is written as in a rule, without wildcards. A value is JSON's if it is a number, true, false or null.
Result<std::vector<Action>> parse_actions(std::span<const std::string> texts);

/// `path`, or where that is a repository's, the endpoint to which git would send these.
std::string path_for(std::span<const Action> actions, std::string_view path);

}  // namespace hallpass::cli
