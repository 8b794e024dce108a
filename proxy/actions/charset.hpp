#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/text/lexical.hpp"

namespace hallpass::actions {

/// How far an origin that heeds a declared charset reads a body as UTF-8 does.
enum class Charset : std::uint8_t { utf8, ascii_only, other };

/// `type` is a Content-Type in lower case. Origins differ on its grammar, so every mention of a charset counts.
inline Charset charset_of(std::string_view type) {
  Charset least = Charset::utf8;
  for (std::size_t at = type.find("charset"); at != std::string_view::npos; at = type.find("charset", at + 1)) {
    const std::string named = lexical::as_word(std::string(type.substr(at, type.find(';', at) - at)), "");
    if (named == "charsetutf8") continue;
    if (named != "charsetusascii" && named != "charsetiso88591") return Charset::other;
    least = Charset::ascii_only;
  }
  return least;
}

}  // namespace hallpass::actions
