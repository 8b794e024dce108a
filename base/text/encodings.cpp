#include "base/text/encodings.hpp"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>

#include "base/text/lexical.hpp"

namespace hallpass {

std::string to_base64(std::span<const unsigned char> bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), bytes.data(), static_cast<int>(bytes.size()));
  return text;
}

std::string to_base64(std::string_view bytes) {
  return to_base64(std::span(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()));
}

std::optional<std::string> from_loose_base64(std::string_view text) {
  for (int i = 0; i < 2 && text.ends_with('='); ++i) text.remove_suffix(1);
  // OpenSSL would pass over space at either end, and read a "=" in the middle as zero.
  const auto is_digit = [](char c) { return lexical::is_alphanumeric(c) || c == '+' || c == '/'; };
  if (text.size() % 4 == 1 || !std::ranges::all_of(text, is_digit)) return std::nullopt;
  std::string padded((text.size() + 3) / 4 * 4, '=');
  text.copy(padded.data(), text.size());
  std::string bytes(padded.size() / 4 * 3, '\0');
  if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(padded.data()), static_cast<int>(padded.size())) < 0) {
    return std::nullopt;
  }
  bytes.resize(text.size() * 3 / 4);
  return bytes;
}

std::optional<std::string> from_base64(std::string_view text) {
  auto bytes = from_loose_base64(text);
  if (bytes && to_base64(*bytes) != text) bytes.reset();
  return bytes;
}

std::string to_hex(std::span<const unsigned char> bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

}  // namespace hallpass
