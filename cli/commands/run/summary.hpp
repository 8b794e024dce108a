#pragma once

#include <string>

#include "cli/commands/audit/traffic.hpp"

namespace hallpass::cli {

/// A few lines for people: what was reached, what was not and why, and the flags that would change that.
/// `resolves_for_upstream`: names were looked up here although an upstream proxy could have done it.
std::string summarise(const Traffic& traffic, bool resolves_for_upstream);

}  // namespace hallpass::cli
