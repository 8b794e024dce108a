#include "grants/rules/path.hpp"

#include <algorithm>
#include <optional>

#include "base/text/lexical.hpp"

namespace hallpass {
namespace {

/// Bounds the work of matching: a task can write both its children's deny rules and their paths.
constexpr std::size_t most_pieces = 256;

unsigned byte_of(char c) { return static_cast<unsigned char>(c); }
bool is_blank(char c) { return byte_of(c) <= ' '; }

std::optional<unsigned> hex_value(std::string_view digits) {
  unsigned value = 0;
  for (const char c : digits) {
    const std::size_t digit = std::string_view("0123456789abcdef").find(lexical::to_lower(c));
    if (digit == std::string_view::npos) return std::nullopt;
    value = value * 16 + static_cast<unsigned>(digit);
  }
  return value;
}

std::string utf8(unsigned code) {
  const auto tail = [code](unsigned shift) { return static_cast<char>(0x80 | (code >> shift & 0x3f)); };
  if (code < 0x80) return {static_cast<char>(code)};
  if (code < 0x800) return {static_cast<char>(0xc0 | code >> 6), tail(0)};
  return {static_cast<char>(0xe0 | code >> 12), tail(6), tail(0)};
}

/// The ASCII that a character becomes under NFKC, Unicode case mapping or Windows' best-fit code pages, or nothing.
std::string ascii_double(unsigned code) {
  if (code >= 0xff01 && code <= 0xff5e) return {static_cast<char>(code - 0xfee0)};
  if (code == 0x2024 || code == 0xfe52) return ".";
  if (code == 0x2025) return "..";
  if (code == 0x2044 || code == 0x2215 || code == 0x2216 || code == 0xfe68) return "/";
  if (code == 0x130 || code == 0x131) return "i";
  if (code == 0x17f) return "s";
  if (code == 0x212a) return "k";
  return {};
}

/// Undoes one encoding that ends with the last byte of `text`, if there is one.
bool decode_end(std::string& text) {
  const std::size_t size = text.size();
  const auto back = [&](std::size_t n) { return n <= size ? byte_of(text[size - n]) : 0U; };
  const auto last = [&](std::size_t n) { return std::string_view(text).substr(size - n); };
  const auto replace = [&](std::size_t n, const std::string& with) {
    if (!with.empty()) text.replace(size - n, n, with);
    return !with.empty();
  };
  // A WHATWG URL parser removes these wherever they stand.
  if (back(1) == '\t' || back(1) == '\n' || back(1) == '\r') {
    text.pop_back();
    return true;
  }
  if (const auto byte = back(3) == '%' ? hex_value(last(2)) : std::nullopt) {
    return replace(3, {static_cast<char>(*byte)});
  }
  // IIS reads %u002e.
  if (const auto code = back(6) == '%' && (back(5) | 0x20) == 'u' ? hex_value(last(4)) : std::nullopt) {
    return replace(6, utf8(*code));
  }
  if (back(1) >> 6 != 2) return false;
  const unsigned low = back(1) & 0x3f;
  if (back(2) >> 5 == 6) return replace(2, ascii_double((back(2) & 0x1f) << 6 | low));
  // An overlong form stays as it is, to be found later.
  return back(3) > 0xe0 && back(3) <= 0xef && back(2) >> 6 == 2 &&
         replace(3, ascii_double((back(3) & 0x0f) << 12 | (back(2) & 0x3f) << 6 | low));
}

/// Decoders that accept overlong UTF-8 (RFC 3629 section 10) agree on nothing, not even on its length.
bool has_overlong(std::string_view text) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const unsigned lead = byte_of(text[i]);
    const unsigned next = i + 1 < text.size() ? byte_of(text[i + 1]) : 0;
    const unsigned shortest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : lead == 0xf8 ? 0x88 : lead == 0xfc ? 0x84 : 0;
    if (lead == 0xc0 || lead == 0xc1 || (next >= 0x80 && next < shortest)) return true;
  }
  return false;
}

/// Where parameters begin, or a query or fragment for an origin that parses again after decoding, or an NTFS stream.
std::size_t name_end(std::string_view piece) { return std::min(piece.find_first_of(";?#"), piece.find("::$")); }

bool is_dot_dot(std::string_view name) {
  return std::ranges::count(name, '.') >= 2 &&
         std::ranges::all_of(name, [](char c) { return c == '.' || c == '+' || is_blank(c); });
}

/// Windows drops final dots and spaces, some routers trim both ends, and some stores read + as a space.
std::string folded(std::string_view name) {
  while (!name.empty() && (name.back() == '.' || is_blank(name.back()))) name.remove_suffix(1);
  lexical::take_while(name, is_blank);
  std::string out = lexical::lowered(name);
  std::ranges::replace(out, '+', ' ');
  return out;
}

std::string with_capital_escapes(std::string_view text) {
  std::string out(text);
  for (std::size_t at = out.find('%'); at != std::string_view::npos && at + 2 < out.size();
       at = out.find('%', at + 1)) {
    const std::string_view digits = text.substr(at + 1, 2);
    if (hex_value(digits)) out.replace(at + 1, 2, in_capitals(digits));
  }
  return out;
}

}  // namespace

std::string in_capitals(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'a' && c <= 'z') c = static_cast<char>(c - 'a' + 'A');
  }
  return out;
}

std::string fully_decoded(std::string_view text) {
  std::string out;
  for (const char c : text) {
    out += c;
    for (bool changed = true; changed;) changed = decode_end(out);
  }
  return out;
}

PathReading::PathReading(std::string_view path) : unsafe_(!path.empty() && !path.starts_with('/')) {
  while (!path.empty() && !unsafe_) {
    const std::string_view text = path.substr(1, path.find('/', 1) - 1);
    path.remove_prefix(1 + text.size());
    if (text != ".") add_segment(text);
  }
  // A final slash starts no piece that a * could stand for.
  if (!unsafe_ && !segments_.empty() && segments_.back().text.empty()) pieces_.pop_back();
  mark_authority();
}

void PathReading::add_segment(std::string_view text) {
  const std::string plain = fully_decoded(text);
  unsafe_ = plain.contains('\0') || has_overlong(plain);
  const std::size_t first = pieces_.size();
  bool in_parameters = false;
  for (std::size_t from = 0; from <= plain.size() && !unsafe_;) {
    const std::string_view piece = std::string_view(plain).substr(from, plain.find_first_of("/\\", from) - from);
    const std::size_t end = name_end(piece);
    const std::string_view name = piece.substr(0, end);
    Piece& added = pieces_.emplace_back(folded(name), from > 0, in_parameters, end != std::string_view::npos);
    added.optional = added.optional || added.name.empty();
    in_parameters = in_parameters || piece.contains(';');
    unsafe_ = is_dot_dot(name) || pieces_.size() > most_pieces;
    from += piece.size() + 1;
  }
  if (unsafe_) return;
  const Piece& front = pieces_[first];
  segments_.push_back({with_capital_escapes(text), pieces_.size() == first + 1 && !front.optional, front.may_end});
}

/// An origin that resolves "//a/b" as a URL reference takes "a" for a host (RFC 3986 section 4.2).
void PathReading::mark_authority() {
  if (pieces_.empty() || !pieces_.front().name.empty()) return;
  auto piece = std::ranges::find_if(pieces_, [](const Piece& each) { return !each.name.empty(); });
  for (const auto host = piece; piece != pieces_.end() && (piece == host || piece->continues); ++piece) {
    piece->optional = true;
  }
}

}  // namespace hallpass
