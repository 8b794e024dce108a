#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"

namespace hallpass::fuzz {

using Texts = std::vector<std::string>;
using Pieces = std::vector<std::string_view>;

inline constexpr Instant now{std::chrono::days(20'000)};

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  Texts seeds;
  Texts words;  ///< libFuzzer's dictionary.
};
using Targets = std::vector<Target>;

Targets http_targets();
Targets handshake_targets();
Targets sieve_targets();
Targets graphql_targets();
Targets git_targets();
Targets json_targets();
Targets mcp_targets();
Targets model_targets();
Targets grant_targets();
Targets config_targets();
Targets audit_targets();

/// Aborts, which makes libFuzzer keep the input, unless the property holds.
void require(bool holds, std::string_view property);

/// The input as reads might deliver it. The same input is always cut in the same way.
Pieces in_pieces(std::string_view input);

/// Takes what precedes `separator` off the front of `text`, and the separator with it.
std::string_view take_until(std::string_view& text, char separator);

/// A file in memory that holds `content` until the next call.
std::filesystem::path as_file(std::string_view content);

}  // namespace hallpass::fuzz
