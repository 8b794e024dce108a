#pragma once

namespace hallpass::sandbox {

// As with env(1).
inline constexpr int exit_run_failed = 125;
inline constexpr int exit_cannot_execute = 126;
inline constexpr int exit_not_found = 127;

}  // namespace hallpass::sandbox
