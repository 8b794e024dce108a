#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_set>

#include "base/units.hpp"

namespace hallpass::control {

/// Gives each item of a list its place, which is also the cursor after it. Places follow the time of creation, so that
/// a cursor outlives a restart. Items of one millisecond are then counted anew, unless the places are shared.
class Positions {
 public:
  /// Makes the places the same at every node of a fleet, in whatever order they hear of the items, unless two items
  /// collide, which is rare. Call it before the first is taken.
  void share() { shared_ = true; }

  std::uint64_t take(Instant created, std::string_view id);
  void release(std::uint64_t position) { in_use_.erase(position); }

 private:
  bool shared_ = false;
  std::uint64_t last_ = 0;                    ///< If not shared.
  std::unordered_set<std::uint64_t> in_use_;  ///< If shared.
};

}  // namespace hallpass::control
