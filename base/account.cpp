#include "base/account.hpp"

#include <pwd.h>
#include <unistd.h>

#include <array>

#include "base/system.hpp"

namespace hallpass {

std::optional<std::filesystem::path> account_home() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return std::nullopt;
  return entry.pw_dir;
}

std::optional<std::filesystem::path> home_directory() {
  const std::string named = environment_variable("HOME");
  return named.empty() ? account_home() : named;
}

}  // namespace hallpass
