#include "base/text/token.hpp"

#include <openssl/rand.h>

#include <algorithm>
#include <span>
#include <stdexcept>

#include "base/sha256.hpp"
#include "base/text/lexical.hpp"

namespace hallpass {
namespace {

using lexical::to_lower;

constexpr std::string_view alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
constexpr std::size_t token_length = 43;  // 62^43 > 2^256
constexpr std::size_t id_length = 16;
constexpr std::size_t shortest_masked = 20;

std::string with_random(std::string_view prefix, std::string_view characters, std::size_t count) {
  std::string out(prefix);
  const std::size_t size = out.size() + count;
  // Bytes from here up would favour the first characters.
  const std::size_t unbiased = 256 - 256 % characters.size();
  while (out.size() < size) {
    std::array<unsigned char, 64> bytes{};
    if (RAND_bytes(bytes.data(), bytes.size()) != 1) throw std::runtime_error("OpenSSL has no random bytes");
    for (const unsigned char byte : bytes) {
      if (byte < unbiased && out.size() < size) out += characters[byte % characters.size()];
    }
  }
  return out;
}

/// Where a token's random part starts, if "hp" and an underscore meet at `at`; else 0.
/// The underscore may be percent-encoded any number of times.
std::size_t secret_start(std::string_view text, std::size_t at) {
  if (at < 2 || at >= text.size() || to_lower(text[at - 2]) != 'h' || to_lower(text[at - 1]) != 'p') return 0;
  if (text[at] == '_') return at + 1;
  if (text[at++] != '%') return 0;
  while (text.substr(at).starts_with("25")) at += 2;
  return text.substr(at).starts_with("5f") || text.substr(at).starts_with("5F") ? at + 2 : 0;
}

void mask_after(char separator, std::span<char> characters) {
  const std::string_view text(characters.data(), characters.size());
  for (std::size_t at = text.find(separator); at != std::string_view::npos; at = text.find(separator, at + 1)) {
    const std::size_t start = secret_start(text, at);
    if (start == 0) continue;
    std::size_t end = start;
    while (end < text.size() && lexical::is_alphanumeric(text[end])) ++end;
    if (end - start < shortest_masked) continue;
    // The run may end in the "hp" of the next token, which must stay to be found.
    if (secret_start(text, end) != 0) end -= 2;
    std::ranges::fill(characters.subspan(start, end - start), 'x');
  }
}

}  // namespace

std::string new_token() { return with_random("hp_", alphabet, token_length); }

std::string new_id(std::string_view prefix) { return with_random(prefix, alphabet.substr(0, 36), id_length); }

TokenHash hash_token(std::string_view token) { return sha256(token); }

void mask_tokens(std::string& text, std::size_t from) {
  if (from >= text.size()) return;
  // One pass for each spelling of the underscore lets memchr do the searching.
  mask_after('_', std::span(text).subspan(from));
  mask_after('%', std::span(text).subspan(from));
}

}  // namespace hallpass
