#include "base/files/text_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <utility>
#include <vector>

namespace hallpass {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

Result<std::string> read_bytes(const std::filesystem::path& path) {
  const auto failure = [&] {
    const std::error_code error(errno, std::generic_category());
    return std::unexpected(fmt::format("{}: cannot be read: {}", path.string(), error.message()));
  };
  const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.c_str(), "rbe"));
  if (!file) return failure();
  std::string bytes;
  std::array<char, 16384> block{};
  while (std::feof(file.get()) == 0) {
    const auto count = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get()) != 0) return failure();
    bytes.append(block.data(), count);
    if (bytes.size() > max_file_size) {
      return std::unexpected(
          fmt::format("{}: is larger than {} MiB; shorten it, with wildcards for long lists of hosts", path.string(),
                      max_file_size >> 20));
    }
  }
  return bytes;
}

void append_utf8(std::string& out, char32_t code) {
  constexpr std::array<char32_t, 4> lead{0x00, 0xC0, 0xE0, 0xF0};
  const int more = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  out += static_cast<char>(lead[more] | (code >> (6 * more)));
  for (int i = more - 1; i >= 0; --i) out += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

/// Whatever is not UTF-16 becomes NUL, which the caller refuses with its line.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    if (at + 1 >= bytes.size()) return 0;
    const char32_t first = static_cast<unsigned char>(bytes[at]);
    const char32_t second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? (first << 8) | second : (second << 8) | first;
  };
  std::string out;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    } else if ((code & 0xF800) == 0xD800) {
      code = 0;
    }
    append_utf8(out, code);
  }
  return out;
}

/// Without a BOM, UTF-16 shows by the NUL in its first character (YAML 1.2, section 5.2).
std::string to_utf8(std::string bytes) {
  if (bytes.size() < 2) return bytes;
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return from_utf16(bytes, true);
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return from_utf16(bytes, false);
  return bytes;
}

std::string tidy(std::string_view text) {
  using Change = std::pair<std::string_view, std::string_view>;
  constexpr std::array<Change, 6> changes{{
      {"\r\r\n", "\n"},
      {"\r\n", "\n"},
      {"\r", "\n"},
      {"\uFEFF", ""},  // Also in the middle, where files were joined.
      {"\u200B", ""},
      {"\u00A0", " "},
  }};
  if (text.ends_with('\x1A')) text.remove_suffix(1);  // The end-of-file mark that Windows' `copy` appends.
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const bool ordinary = text.front() != '\r' && static_cast<unsigned char>(text.front()) < 0x80;
    const auto* change =
        ordinary ? changes.end() : std::ranges::find_if(changes, [&](auto& c) { return text.starts_with(c.first); });
    const bool found = change != changes.end();
    out += found ? change->second : text.substr(0, 1);
    text.remove_prefix(found ? change->first.size() : 1);
  }
  return out;
}

}  // namespace

Result<std::string> read_text_file(const std::filesystem::path& path) {
  auto bytes = read_bytes(path);
  if (!bytes) return bytes;
  std::string text = tidy(to_utf8(std::move(*bytes)));
  // yaml-cpp takes U+0004 for the end of the file, and would drop the deny list behind it without a word.
  const auto control = std::ranges::find_if(text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; });
  if (control != text.end()) {
    const Fault fault{static_cast<std::size_t>(std::count(text.begin(), control, '\n')) + 1,
                      "this line has a control character or is not text; save the file as plain UTF-8"};
    return std::unexpected(describe(path, {&fault, 1}));
  }
  return text;
}

std::string describe(const std::filesystem::path& path, std::span<const Fault> faults) {
  constexpr std::size_t most = 20;
  std::vector<Fault> sorted(faults.begin(), faults.end());
  std::ranges::stable_sort(sorted, {}, &Fault::line);
  std::string out;
  for (std::size_t i = 0; i < std::min(most, sorted.size()); ++i) {
    out += fmt::format("{}{}:{}: {}", i == 0 ? "" : "\n", path.string(), sorted[i].line, sorted[i].message);
  }
  if (sorted.size() > most) out += fmt::format("\n{}: more faults follow", path.string());
  return out;
}

}  // namespace hallpass
