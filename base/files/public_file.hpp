#pragma once

#include <filesystem>
#include <string_view>

#include "base/units.hpp"

namespace hallpass {

/// Writes a file that a sandbox reads as another user. It appears whole, with mode 0644, in place of whatever had its
/// name. There is no sync, so the caller writes it again at every start.
Result<void> write_public_file(const std::filesystem::path& file, std::string_view content);

}  // namespace hallpass
