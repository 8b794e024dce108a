#include "base/text/terminal.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "base/text/token.hpp"
#include "base/text/utf8.hpp"
#include "base/text/words.hpp"

namespace hallpass {
namespace {

/// Controls start escape sequences; the others break lines or reorder the text around them.
bool acts_on_terminal(char32_t code) {
  return code < ' ' || (code >= 0x7F && code <= 0x9F) || code == 0x61C || code == 0x200E || code == 0x200F ||
         (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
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

std::string shell_quote(std::string_view text) {
  std::string out = "'";
  for (const char c : text) out += c == '\'' ? std::string_view("'\\''") : std::string_view(&c, 1);
  return out + "'";
}

std::string shell_word(const std::string& text) {
  constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-";
  return text.find_first_not_of(plain) == std::string::npos ? text : shell_quote(text);
}

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    if (const auto character = first_character(text); character && !acts_on_terminal(character->code)) {
      out += text.substr(0, character->size);
      text.remove_prefix(character->size);
    } else {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    }
  }
  return out;
}

}  // namespace hallpass
