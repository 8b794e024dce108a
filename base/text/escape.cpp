#include "base/text/escape.hpp"

namespace hallpass {
namespace {

struct Character {
  char32_t code;
  std::size_t size;
};

constexpr Character invalid{0xFFFD, 1};

/// RFC 3629, section 3: no overlong forms, no surrogates, nothing past U+10FFFF.
Character decode(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return invalid;
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (text.size() < size) return invalid;
  char32_t code = lead & (0x7FU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return invalid;
    code = code << 6 | static_cast<char32_t>(next & 0x3F);
  }
  const bool overlong = (size == 3 && code < 0x800) || (size == 4 && code < 0x10000);
  if (overlong || (code >= 0xD800 && code <= 0xDFFF) || code > 0x10FFFF) return invalid;
  return {code, size};
}

bool needs_code(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || code == 0x2028 || code == 0x2029 || code == invalid.code;
}

void append(std::string& out, std::string_view text, bool escape_quotes) {
  while (!text.empty()) {
    const auto [code, size] = decode(text);
    if (needs_code(code)) {
      out += "\\u";
      for (int shift = 12; shift >= 0; shift -= 4) out += "0123456789abcdef"[code >> shift & 15];
    } else {
      if (escape_quotes && (code == '"' || code == '\\')) out += '\\';
      out.append(text.substr(0, size));
    }
    text.remove_prefix(size);
  }
}

}  // namespace

void append_escaped(std::string& out, std::string_view text) { append(out, text, true); }
void append_cleaned(std::string& out, std::string_view json) { append(out, json, false); }

}  // namespace hallpass
