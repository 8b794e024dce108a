#include "base/system.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace hallpass {

std::unexpected<std::string> system_fault(std::string_view what, const std::filesystem::path& path) {
  const int code = errno;
  return std::unexpected(fmt::format("cannot {}{}{}: {}", what, path.empty() ? "" : " ", path.native(),
                                     std::generic_category().message(code)));
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool write_setting(const std::filesystem::path& file, std::string_view text) {
  const Descriptor opened(::open(file.c_str(), O_WRONLY | O_CLOEXEC));
  return opened && ::write(opened.get(), text.data(), text.size()) == static_cast<ssize_t>(text.size());
}

bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace hallpass
