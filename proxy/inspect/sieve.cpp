#include "proxy/inspect/sieve.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text/encodings.hpp"
#include "base/text/lexical.hpp"

namespace hallpass::inspect {
namespace {

/// One message in 256 ends with a needle's first byte. Holding that back would stall a stream whose peer waits for
/// the whole message, and so few bytes give nothing away.
constexpr std::size_t shortest_held = 4;

std::size_t locate(std::string_view text, std::string_view needle, std::size_t from) {
  const void* found = ::memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

/// The length of the longest end of `text` that a needle starts with.
std::size_t open_end(std::string_view text, const Needles& needles) {
  std::size_t longest = 0;
  for (const std::string_view needle : needles) {
    std::size_t at = text.size() - std::min(text.size(), needle.size() - 1);
    while ((at = text.find(needle.front(), at)) != std::string_view::npos && !needle.starts_with(text.substr(at))) ++at;
    if (at != std::string_view::npos) longest = std::max(longest, text.size() - at);
  }
  return longest;
}

bool is_kept(char c, std::string_view kept) { return lexical::is_alphanumeric(c) || kept.contains(c); }

/// The length of the word that `text` ends in, as far back as a needle could have begun in it.
std::size_t last_word(std::string_view text, const Needles& needles) {
  std::size_t most = 0;
  for (const std::string_view needle : needles) most = std::max(most, std::min(text.size(), needle.size() - 1));
  std::size_t length = 0;
  while (length < most && is_kept(text[text.size() - 1 - length], "-._~+/=%:")) ++length;
  return length;
}

/// `value` with each character other than a letter, a digit or one of `kept` as `escape` writes it.
std::string escaped(std::string_view value, std::string_view kept, const auto& escape) {
  std::string out;
  for (const char c : value) {
    if (is_kept(c, kept)) {
      out += c;
    } else {
      out += escape(c);
    }
  }
  return out;
}

std::string hex(char c, bool capitals) {
  const auto byte = static_cast<unsigned char>(c);
  return capitals ? fmt::format("{:02X}", byte) : fmt::format("{:02x}", byte);
}

void add_url_spellings(std::string_view value, std::vector<std::string>& all) {
  struct Encoder {
    std::string_view kept;
    bool space_as_plus = false;
    bool capitals = true;
  };
  static constexpr auto encoders = std::to_array<Encoder>({
      {"-._~"},                  // RFC 3986
      {"-._~", false, false},    // The same in small letters
      {"-._~", true},            // Forms in Python and Go
      {"-._*", true},            // Forms in browsers and Java
      {"-._~/"},                 // Python's quote
      {"-._~!*'()"},             // encodeURIComponent
      {"-._~!*'();/?:@&=+$,#"},  // encodeURI
  });
  for (const Encoder& encoder : encoders) {
    all.push_back(escaped(value, encoder.kept, [&](char c) {
      return c == ' ' && encoder.space_as_plus ? std::string("+") : '%' + hex(c, encoder.capitals);
    }));
  }
}

void add_json_spellings(std::string_view value, std::vector<std::string>& all) {
  struct Encoder {
    std::string_view backslashed;
    std::string_view numbered = {};
    bool capitals = false;
  };
  static constexpr auto encoders = std::to_array<Encoder>({
      {"\"\\"},                  // RFC 8259
      {"\"\\/"},                 // PHP
      {"\"\\", "<>&"},           // Go and Rails
      {"\"\\", "<>&='"},         // Gson
      {"\\", "<>&+'`\"", true},  // .NET
  });
  for (const Encoder& encoder : encoders) {
    all.push_back(escaped(value, "", [&](char c) {
      if (encoder.numbered.contains(c)) return "\\u00" + hex(c, encoder.capitals);
      return encoder.backslashed.contains(c) ? std::string{'\\', c} : std::string{c};
    }));
  }
}

/// The characters that depend on the value alone, when `offset` other bytes come before it.
std::string base64_core(std::string_view value, std::size_t offset) {
  const std::string whole = to_base64(std::string(offset, '\0').append(value));
  const std::size_t first = ((offset * 8) + 5) / 6;
  return whole.substr(first, ((offset + value.size()) * 8 / 6) - first);
}

}  // namespace

std::vector<std::string> spellings_of(std::string_view value) {
  std::vector<std::string> all{std::string(value)};
  // Most keys, and every task's token, have nothing that an encoder changes.
  if (!std::ranges::all_of(value, [](char c) { return is_kept(c, "-._"); })) {
    add_url_spellings(value, all);
    add_json_spellings(value, all);
  }
  for (std::size_t offset = 0; offset < 3; ++offset) {
    std::string core = base64_core(value, offset);
    all.push_back(core);
    std::ranges::replace(core, '+', '-');
    std::ranges::replace(core, '/', '_');
    all.push_back(std::move(core));
  }
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

bool contains_any(std::string_view text, const Needles& needles) {
  return std::ranges::any_of(
      needles, [&](std::string_view needle) { return locate(text, needle, 0) != std::string_view::npos; });
}

bool mask(std::string& text, const Needles& needles, std::size_t from) {
  // All are found before any is overwritten, since one needle may overlap or lie inside another.
  std::vector<std::pair<std::size_t, std::size_t>> found;
  for (const std::string_view needle : needles) {
    for (std::size_t at = from; (at = locate(text, needle, at)) != std::string_view::npos; ++at) {
      found.emplace_back(at, needle.size());
    }
  }
  for (const auto& [at, size] : found) text.replace(at, size, size, 'x');
  return !found.empty();
}

wire::Passage Sieve::pass(std::string_view piece, std::string& out) {
  window_ += piece;
  if (contains_any(window_, refused_)) return std::unexpected(Reason::secret_in_request);
  has_masked_ = mask(window_, masked_) || has_masked_;
  const std::size_t open = open_end(window_, masked_);
  std::size_t held = open < shortest_held ? 0 : open;
  if (piece.size() >= least_piece_) held = std::max({held, last_word(window_, masked_), last_word(window_, refused_)});
  const std::size_t settled = window_.size() - std::max({held, open, open_end(window_, refused_)});
  const std::size_t end = std::max(sent_, window_.size() - held);
  out.append(window_, sent_, end - sent_);
  sent_ = end - settled;
  window_ = window_.substr(settled);
  return {};
}

wire::Passage Sieve::finish(std::string& out, std::string& trailers) {
  if (contains_any(trailers, refused_)) return std::unexpected(Reason::secret_in_request);
  mask(trailers, masked_);
  out.append(window_, sent_);
  window_.clear();
  sent_ = 0;
  return {};
}

}  // namespace hallpass::inspect
