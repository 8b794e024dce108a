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
  /// `shared` places are the same at every node of a fleet, in whatever order they hear of the items, unless two items
  /// collide, which is rare.
  explicit Positions(bool shared) : shared_(shared) {}

  std::uint64_t take(Instant created, std::string_view id);
  void release(std::uint64_t position) { in_use_.erase(position); }

 private:
  const bool shared_;
  std::uint64_t last_ = 0;                    ///< If not shared.
  std::unordered_set<std::uint64_t> in_use_;  ///< If shared.
};

}  // namespace hallpass::control
