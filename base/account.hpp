#pragma once

#include <filesystem>
#include <optional>

namespace hallpass {

/// The home folder that the user database gives this process's user, whatever $HOME says.
std::optional<std::filesystem::path> account_home();
/// $HOME, unless that is unset or empty; then the account's.
std::optional<std::filesystem::path> home_directory();

}  // namespace hallpass
