#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.hpp"

namespace hallpass {

/// The system's time of day, except that it runs on at its old pace when that is set back, so that nothing revives.
class SystemClock final : public Clock {
 public:
  Instant now() const override;

  /// Moves the clock forward to `floor` if it is behind: for a time that an earlier run is known to have seen.
  void advance_to(Instant floor);

 private:
  std::int64_t raise_offset(std::int64_t candidate) const;

  /// The greatest difference seen between the time of day and the time since boot.
  mutable std::atomic<std::int64_t> offset_ns_{INT64_MIN};
};

}  // namespace hallpass
