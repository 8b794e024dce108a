#pragma once

#include <array>
#include <span>
#include <string_view>

namespace hallpass {

using Digest = std::array<unsigned char, 32>;

/// Of `prefix` and then `bytes`.
Digest sha256(std::span<const unsigned char> prefix, std::string_view bytes);
inline Digest sha256(std::string_view bytes) { return sha256({}, bytes); }

}  // namespace hallpass
