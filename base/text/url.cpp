#include "base/text/url.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "base/text/words.hpp"

namespace hallpass {

UrlParts split_url(std::string_view url) {
  constexpr std::string_view separator = "://";
  UrlParts parts;
  if (const std::size_t end = url.find(separator); end < url.find_first_of("/@")) {
    parts.scheme = lowered(url.substr(0, end));
    url.remove_prefix(end + separator.size());
  }
  const std::size_t end = std::min(url.find_first_of("/?#"), url.size());
  parts.authority = url.substr(0, end);
  parts.path = url.substr(end);
  if (const std::size_t at = parts.authority.rfind('@'); at != std::string_view::npos) {
    parts.credentials = parts.authority.substr(0, at);
    parts.authority.remove_prefix(at + 1);
  }
  return parts;
}

std::optional<std::string> percent_decoded(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      out += text[i];
      continue;
    }
    const std::string_view digits = text.substr(i + 1, 2);
    std::uint8_t byte = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr - digits.data() != 2) {
      return std::nullopt;
    }
    out += static_cast<char>(byte);
    i += 2;
  }
  return out;
}

}  // namespace hallpass
