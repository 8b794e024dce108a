#pragma once

#include "cli/command.hpp"
#include "sandbox/files/mount_plan.hpp"

namespace hallpass::cli {

/// The state, keys and secrets to hide, and the files that the grant was read from. `settings` is as it was loaded.
sandbox::Protection protection_for(const Arguments& arguments, const config::Settings& settings, const GrantSpec& spec);

}  // namespace hallpass::cli
