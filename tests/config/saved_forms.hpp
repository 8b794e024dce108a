#pragma once

#include <map>
#include <string>
#include <string_view>

namespace hallpass::test {

inline std::string replace_all(std::string_view text, char from, std::string_view to) {
  std::string out;
  for (const char c : text) out += c == from ? to : std::string_view(&c, 1);
  return out;
}

inline std::string utf16(std::string_view ascii, bool big_endian) {
  std::string out;
  for (const char c : ascii) out += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return out;
}

/// An ASCII file as editors, shells and web pages hand it over, by the name of the form.
inline std::map<std::string, std::string> saved_forms(const std::string& clean) {
  const std::string crlf = replace_all(clean, '\n', "\r\n");
  return {
      {"BOM", "\xEF\xBB\xBF" + clean},
      {"CRLF", crlf},
      {"CR", replace_all(clean, '\n', "\r")},
      {"UTF-16LE", "\xFF\xFE" + utf16(crlf, false)},
      {"UTF-16BE", "\xFE\xFF" + utf16(clean, true)},
      {"trailing space", replace_all(clean, '\n', " \t \n")},
      {"blank lines with tabs", replace_all(clean, '\n', "\n\t\n\n")},
      {"comments", replace_all(clean, '\n', "  # it's a [note\n\t# caf\xE9\n")},
      {"no-break spaces", replace_all(clean, ' ', "\u00A0")},
      {"no final newline", clean.substr(0, clean.size() - 1)},
  };
}

}  // namespace hallpass::test
