#include "proxy/actions/mcp/names.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "base/text/lexical.hpp"
#include "base/text/url.hpp"
#include "base/text/utf8.hpp"
#include "grants/rules/action.hpp"

namespace hallpass::actions::mcp {
namespace {

/// Origins trim names and end them at a NUL, and an empty one would count as part of the handshake.
bool is_clean_name(std::string_view name) {
  if (name.empty() || name.front() == ' ' || name.back() == ' ') return false;
  while (!name.empty()) {
    const std::optional<Character> next = first_character(name);
    if (!next || next->code < 0x20 || next->code == 0x7f) return false;
    name.remove_prefix(next->size);
  }
  return true;
}

/// The byte of the %XX that `text` starts with.
std::optional<char> escaped_byte(std::string_view text) {
  const std::optional<std::string> byte = text.starts_with('%') ? percent_decoded(text.substr(0, 3)) : std::nullopt;
  return byte ? std::optional(byte->front()) : std::nullopt;
}

struct Spellings {
  std::string kept;     ///< For an origin that leaves escapes alone.
  std::string decoded;  ///< For one that takes %2F for "/".
};

/// Both have spaces and non-ASCII bytes escaped, as URL parsers leave them. Nothing for an escape that only hides.
std::optional<Spellings> spellings_of(std::string_view uri) {
  Spellings spelt;
  while (!uri.empty()) {
    const std::optional<char> escaped = escaped_byte(uri);
    const char c = escaped.value_or(uri.front());
    uri.remove_prefix(escaped ? 3 : 1);
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f || c == '\\') return std::nullopt;
    if (escaped && (lexical::is_alphanumeric(c) || std::string_view("-._~").contains(c))) return std::nullopt;
    if (escaped && c == '%' && escaped_byte(std::string("%").append(uri.substr(0, 2)))) return std::nullopt;

    const std::string_view plain(&c, 1);
    const bool is_punctuation = c != ' ' && byte < 0x80;
    spelt.kept += is_punctuation && !escaped ? std::string(plain) : url_encode(plain);
    spelt.decoded += is_punctuation ? std::string(plain) : url_encode(plain);
  }
  return spelt;
}

bool has_dot_segment(std::string_view uri) {
  for (std::size_t start = 0; start < uri.size();) {
    const std::size_t end = std::min(uri.find_first_of("/:;=?#", start), uri.size());
    std::string_view segment = uri.substr(start, end - start);
    while (segment.ends_with("%20")) segment.remove_suffix(3);  // Windows drops them.
    if (segment == "." || segment == "..") return true;
    start = end + 1;
  }
  return false;
}

/// Slashes come in twos or threes only after a scheme, which may also be that of a URL within the URI.
bool has_empty_segment(std::string_view uri) {
  for (std::size_t at = uri.find("//"); at != std::string_view::npos; at = uri.find("//", at + 1)) {
    const std::string_view before = uri.substr(0, at);
    if (!before.ends_with(':') && !before.ends_with(":/")) return true;
  }
  return false;
}

/// The URL standard, which the SDKs' servers apply, rewrites a scheme, and the authority of those that it knows.
bool has_settled_start(std::string_view uri) {
  const std::string_view scheme = uri.substr(0, uri.find(':'));
  if (scheme.size() == uri.size() || !lexical::is_word(scheme, "+-.")) return true;
  if (scheme != lexical::lowered(scheme)) return false;

  struct Special {
    std::string_view scheme;
    std::string_view implied;  ///< The end of an authority that is dropped.
  };
  static constexpr auto specials = std::to_array<Special>(
      {{"http", ":80"}, {"https", ":443"}, {"ws", ":80"}, {"wss", ":443"}, {"ftp", ":21"}, {"file", "localhost"}});
  const auto* special = std::ranges::find(specials, scheme, &Special::scheme);
  if (special == specials.end()) return true;

  std::string_view rest = uri.substr(scheme.size());
  if (!rest.starts_with("://")) return false;
  rest.remove_prefix(3);
  if (scheme == "file" && rest.find_first_of("?#") != std::string_view::npos) return false;
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?#"));
  if (authority.empty()) return scheme == "file";
  return lexical::is_word(authority, "-._:[]") && authority == lexical::lowered(authority) &&
         !authority.ends_with(special->implied) && !authority.ends_with(':') && !authority.ends_with('.') &&
         !authority.contains(":0") && !authority.contains(".:");
}

}  // namespace

std::expected<std::vector<std::string>, std::string_view> names_of(std::string_view sent, Naming naming) {
  constexpr std::string_view too_long = "An MCP name or URI is longer than 2,048 bytes.";
  if (sent.size() > max_action_name) return std::unexpected(too_long);
  if (!is_clean_name(sent)) {
    return std::unexpected("An MCP name or URI is empty, or has a space at an end or a character that is not text.");
  }
  if (naming == Naming::literal) return std::vector{std::string(sent)};

  std::optional<Spellings> spelt = spellings_of(sent);
  if (!spelt) return std::unexpected("A resource's URI has a backslash, or a needless or doubled percent escape.");
  if (spelt->kept.size() > max_action_name) return std::unexpected(too_long);
  if (has_dot_segment(spelt->decoded) || has_empty_segment(spelt->decoded)) {
    return std::unexpected("A resource's URI has a segment that is empty, \".\" or \"..\". Send it resolved.");
  }
  if (!has_settled_start(spelt->kept)) {
    return std::unexpected(
        "A resource's URI is not in normal form. Write its scheme and host in lower case, with no user or default "
        "port, and a file's without localhost, a query or a fragment.");
  }
  std::vector<std::string> names{std::move(spelt->kept)};
  if (spelt->decoded != names.front()) names.push_back(std::move(spelt->decoded));
  return names;
}

}  // namespace hallpass::actions::mcp
