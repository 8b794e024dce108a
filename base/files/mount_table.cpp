#include "base/files/mount_table.hpp"

#include <charconv>

#include "base/files/file.hpp"
#include "base/text/words.hpp"

namespace hallpass {
namespace {

/// The kernel allows 100,000 mounts by default.
constexpr std::size_t largest_mount_table = std::size_t{256} << 20;

/// Blanks and backslashes are written in octal, as in \040.
std::string mounted_path(std::string_view text) {
  std::string path;
  for (std::size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at]);
    if (byte == '\\' && at + 3 < text.size()) {
      std::from_chars(text.data() + at + 1, text.data() + at + 4, byte, 8);
      at += 3;
    }
    path += static_cast<char>(byte);
  }
  return path;
}

}  // namespace

Result<std::vector<MountEntry>> read_mount_table(const std::filesystem::path& mountinfo) {
  const auto text = read_whole(mountinfo, largest_mount_table);
  if (!text) return std::unexpected(text.error());
  std::vector<MountEntry> entries;
  for (const std::string_view line : split(*text, '\n')) {
    const std::vector<std::string_view> fields = split(line, ' ');
    if (fields.size() < 5) continue;
    // Optional fields stand before the type, the source and the options.
    entries.push_back({std::string(fields[2]), mounted_path(fields[3]), mounted_path(fields[4]),
                       std::string(fields[fields.size() - 3]), std::string(fields.back())});
  }
  return entries;
}

}  // namespace hallpass
