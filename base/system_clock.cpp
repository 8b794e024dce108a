#include "base/system_clock.hpp"

#include <ctime>

namespace hallpass {
namespace {

std::int64_t read_ns(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return (std::int64_t{time.tv_sec} * 1'000'000'000) + time.tv_nsec;
}

}  // namespace

Instant SystemClock::now() const {
  // In this order a pause between the two readings can only lower the difference, which is then ignored.
  const std::int64_t of_day = read_ns(CLOCK_REALTIME);
  const std::int64_t since_boot = read_ns(CLOCK_BOOTTIME);
  return Instant(Duration((since_boot + raise_offset(of_day - since_boot)) / 1'000'000));
}

void SystemClock::advance_to(Instant floor) {
  raise_offset(std::chrono::nanoseconds(floor.time_since_epoch()).count() - read_ns(CLOCK_BOOTTIME));
}

std::int64_t SystemClock::raise_offset(std::int64_t candidate) const {
  std::int64_t offset = offset_ns_.load(std::memory_order_relaxed);
  while (offset < candidate) {
    if (offset_ns_.compare_exchange_weak(offset, candidate, std::memory_order_relaxed)) return candidate;
  }
  return offset;
}

}  // namespace hallpass
