#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text/lexical.hpp"

namespace hallpass {

using lexical::lowered;
using lexical::quote;
using lexical::trimmed;

/// The pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

/// The pieces between spaces and tabs, none of them empty.
std::vector<std::string_view> words_of(std::string_view text);

/// The candidate that `word` is most likely a misspelling of.
std::optional<std::string_view> closest(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace hallpass
