#pragma once

#include <boost/locale/utf.hpp>
#include <cstddef>
#include <optional>
#include <string_view>

namespace hallpass {

struct Character {
  char32_t code;
  std::size_t size;  ///< In bytes.
};

/// Nothing unless `text` starts with UTF-8 as RFC 3629 has it: no overlong form, no surrogate, nothing past U+10FFFF.
inline std::optional<Character> first_character(std::string_view text) {
  namespace utf = boost::locale::utf;
  const char* next = text.data();
  const utf::code_point code = utf::utf_traits<char>::decode(next, text.data() + text.size());
  if (code == utf::illegal || code == utf::incomplete) return std::nullopt;
  return Character{code, static_cast<std::size_t>(next - text.data())};
}

}  // namespace hallpass
