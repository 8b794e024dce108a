#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/text/lexical.hpp"

// The small pieces of RFC 9110's grammar that heads, bodies and replies share.
namespace hallpass::wire {

inline constexpr std::string_view crlf = "\r\n";

using lexical::to_lower;

constexpr bool equals_any_case(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (to_lower(a[i]) != to_lower(b[i])) return false;
  }
  return true;
}

constexpr bool starts_with_any_case(std::string_view text, std::string_view prefix) {
  return equals_any_case(text.substr(0, prefix.size()), prefix);
}

constexpr bool is_blank(char c) { return c == ' ' || c == '\t'; }

constexpr bool is_token_char(char c) {
  return lexical::is_alphanumeric(c) || std::string_view("-!#$%&'*+.^_`|~").contains(c);
}

constexpr bool is_token(std::string_view text) { return !text.empty() && std::ranges::all_of(text, is_token_char); }

/// Free of control characters other than tab. Bytes above ASCII are allowed (RFC 9110 section 5.5).
constexpr bool is_field_value(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c == '\t' || (c >= ' ' && c != 0x7f); });
}

constexpr std::string_view trim_blanks(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

/// Takes the first item off a comma-separated list.
constexpr std::string_view take_item(std::string_view& list) {
  const std::string_view item = list.substr(0, list.find(','));
  list.remove_prefix(std::min(list.size(), item.size() + 1));
  return trim_blanks(item);
}

constexpr bool list_contains(std::string_view list, std::string_view item) {
  while (!list.empty()) {
    if (equals_any_case(take_item(list), item)) return true;
  }
  return false;
}

/// The largest body or chunk. Many readers keep lengths in signed integers.
inline constexpr std::uint64_t max_content_length = INT64_MAX;

/// The fields that a proxy acts on.
enum class FieldKind : std::uint8_t {
  other,
  host,
  content_length,
  transfer_encoding,
  connection,
  keep_alive,
  upgrade,
  te,
  http2_settings,
  expect,
  proxy_connection,
  proxy_authorization,
  proxy_other,  ///< Any other Proxy-*.
  hallpass,     ///< Hallpass-*.
};

FieldKind field_kind(std::string_view name);

inline void append_number(std::string& out, std::uint64_t number, int base = 10) {
  std::array<char, 20> digits{};
  out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number, base).ptr);
}

void append_field(std::string& out, std::string_view name, std::string_view value);
void append_content_length(std::string& out, std::uint64_t length);

/// The Connection field of a reply, where the client would otherwise assume wrongly.
void append_persistence(std::string& out, bool keep_alive, int client_minor_version);

}  // namespace hallpass::wire
