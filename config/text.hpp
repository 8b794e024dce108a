#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grants/lexical.hpp"

namespace hallpass::config {

using lexical::lowered;
using lexical::quote;
using lexical::trimmed;

/// The pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

/// The candidate that `word` is most likely a misspelling of.
std::optional<std::string_view> closest(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace hallpass::config
