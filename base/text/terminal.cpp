#include "base/text/terminal.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "base/text/token.hpp"
#include "base/text/words.hpp"

namespace hallpass {
namespace {

/// The length of the UTF-8 character that starts `text`, or 0 if it is malformed or could act on a terminal.
std::size_t harmless_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= ' ' && lead != 0x7F ? 1 : 0;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (text.size() < length) return 0;
  char32_t code = lead & (0x7FU >> length);
  for (const char c : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(c);
    if ((byte & 0xC0) != 0x80) return 0;
    code = (code << 6) | (byte & 0x3FU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool no_character = (code >= 0xD800 && code <= 0xDFFF) || code > 0x10FFFF;
  // C1 controls start escape sequences; the others break lines or reorder the text around them.
  const bool control = code <= 0x9F || code == 0x61C || code == 0x200E || code == 0x200F ||
                       (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return overlong || no_character || control ? 0 : length;
}

}  // namespace

int fail(int status, std::string_view message) {
  std::string out;
  for (const auto line : split(message, '\n')) out += fmt::format("hallpass: {}\n", printable(line));
  // Messages repeat what the user typed, which may be a token in the wrong place.
  mask_tokens(out);
  static_cast<void>(std::fputs(out.c_str(), stderr));
  return status;
}

std::string shell_word(const std::string& text) {
  constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-";
  if (text.find_first_not_of(plain) == std::string::npos) return text;
  std::string quoted = "'";
  for (const char character : text) quoted += character == '\'' ? std::string("'\\''") : std::string(1, character);
  return quoted + "'";
}

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    if (const auto length = harmless_length(text); length != 0) {
      out += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    }
  }
  return out;
}

}  // namespace hallpass
