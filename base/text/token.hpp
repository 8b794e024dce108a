#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace hallpass {

using TokenHash = std::array<std::uint8_t, 32>;

/// "hp_" and 256 random bits in letters and digits.
std::string new_token();
/// SHA-256 of the token: all that is ever stored of it.
TokenHash hash_token(std::string_view token);
/// `prefix` and random lower-case letters and digits, for naming grants.
std::string new_id(std::string_view prefix);

/// Overwrites whatever looks like a token, in any letter case, in `text` from `from` on. The length stays the same,
/// and a valid host stays valid.
void mask_tokens(std::string& text, std::size_t from = 0);

}  // namespace hallpass
