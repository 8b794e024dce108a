#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace hallpass {

/// What a grant and its descendants have taken from its budgets.
struct Spending {
  std::uint64_t requests = 0;
  std::uint64_t bytes_up = 0;
  std::uint64_t bytes_down = 0;
  std::map<std::string, std::uint64_t> uses;  ///< By the text of each rule that has `max_uses`.

  bool operator==(const Spending&) const = default;
};

}  // namespace hallpass
