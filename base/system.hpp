#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/files/descriptor.hpp"
#include "base/units.hpp"

namespace hallpass {

/// "cannot WHAT: " and the text of errno.
std::unexpected<std::string> system_fault(std::string_view what, const std::filesystem::path& path = {});

/// Empty if it is not set.
std::string environment_variable(const char* name);

/// With one write, as the files of /proc demand.
bool write_setting(const std::filesystem::path& file, std::string_view text);

/// Whether `path` is `folder` or lies below it, going by their text.
bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder);

}  // namespace hallpass
