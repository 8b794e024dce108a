#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "grants/reason.hpp"
#include "proxy/net/account.hpp"

namespace hallpass {

/// A number that one thread changes and any thread reads, at the cost of a plain variable.
class Figure {
 public:
  void add(std::uint64_t amount = 1) { value_.store(get() + amount, std::memory_order_relaxed); }
  void subtract() { value_.store(get() - 1, std::memory_order_relaxed); }
  std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

struct Timings {
  static constexpr std::array<double, 12> bounds_in_seconds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                                            0.1,   0.25,   0.5,   1,    2.5,   10};

  void add(std::chrono::nanoseconds time) {
    std::size_t bucket = 0;
    const double seconds = std::chrono::duration<double>(time).count();
    while (bucket < bounds_in_seconds.size() && seconds > bounds_in_seconds[bucket]) ++bucket;
    buckets[bucket].add();
    total_ns.add(static_cast<std::uint64_t>(time.count()));
  }

  std::array<Figure, bounds_in_seconds.size() + 1> buckets;  ///< Not cumulative. The last has no bound.
  Figure total_ns;
};

/// What one worker has done since it started.
struct Statistics {
  std::array<Figure, 64> decisions;         ///< By the value of the Reason, with the denials that were only counted.
  Figure connections;                       ///< Of clients, open now.
  Figure shed;                              ///< Connections cut because their family was past its bound.
  const net::Capacity* capacity = nullptr;  ///< The same for all workers.
  Figure bytes_up;
  Figure bytes_down;
  Figure model_tokens;
  Timings dns;   ///< Look-ups that the cache could not answer.
  Timings dial;  ///< Those that succeeded.
  Timings cut;   ///< From the moment at which a change was handed to the proxy, to the reset of each connection.
};

}  // namespace hallpass
