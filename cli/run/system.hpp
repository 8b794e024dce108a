#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "control/descriptor.hpp"
#include "grants/units.hpp"

// What the parts of `run` share.
namespace hallpass::cli {

using control::Descriptor;

// As with env(1).
inline constexpr int exit_run_failed = 125;
inline constexpr int exit_cannot_execute = 126;
inline constexpr int exit_not_found = 127;

/// "cannot WHAT: " and the text of errno.
std::unexpected<std::string> system_fault(std::string_view what, const std::filesystem::path& path = {});

/// Empty if it is not set.
std::string environment_variable(const char* name);

/// With one write, as the files of /proc demand.
bool write_setting(const std::filesystem::path& file, std::string_view text);

/// Whether `path` is `folder` or lies below it, going by their text.
bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder);

}  // namespace hallpass::cli
