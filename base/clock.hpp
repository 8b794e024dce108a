#pragma once

#include "base/units.hpp"

namespace hallpass {

/// The time of day as decisions see it. It never goes back, and any thread may read it.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual Instant now() const = 0;
};

}  // namespace hallpass
