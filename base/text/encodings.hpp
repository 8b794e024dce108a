#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace hallpass {

/// RFC 4648, section 4, with padding.
std::string to_base64(std::string_view bytes);
std::string to_base64(std::span<const unsigned char> bytes);

/// Accepts only the one spelling that `to_base64` gives, so that what is signed cannot be written in two ways.
std::optional<std::string> from_base64(std::string_view text);
/// As clients and people write it: the padding may be missing, and spare bits need not be zero.
std::optional<std::string> from_loose_base64(std::string_view text);

/// In lower case.
std::string to_hex(std::span<const unsigned char> bytes);

}  // namespace hallpass
