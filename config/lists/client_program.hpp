#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"

namespace hallpass::config {

/// The program of that name on PATH. Relative entries and node_modules are passed over, since a project fills them.
std::optional<std::filesystem::path> find_program(std::string_view name);

/// What the program prints when it runs in "/", without the variables in `unset`. It is killed after `patience`.
Result<std::string> ask_program(const std::filesystem::path& program, std::vector<std::string> arguments,
                                const std::vector<std::string_view>& unset = {},
                                Duration patience = std::chrono::seconds(4));

}  // namespace hallpass::config
