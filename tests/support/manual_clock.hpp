#pragma once

#include <atomic>

#include "base/clock.hpp"

namespace hallpass::test {

/// A clock that moves only when the test says so.
class ManualClock final : public Clock {
 public:
  Instant now() const override { return Instant(Duration(milliseconds_.load())); }
  void advance(Duration by) { milliseconds_ += by.count(); }

 private:
  std::atomic<std::int64_t> milliseconds_{1'800'000'000'000};
};

}  // namespace hallpass::test
