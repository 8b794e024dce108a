#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "grants/reason.hpp"
#include "grants/units.hpp"

namespace hallpass {

/// Refusals of one destination for one reason. Clients retry, so repeats are counted and not listed.
struct RecentDenial {
  std::string destination;
  Reason reason = Reason::host_not_allowed;
  std::string decision;  ///< The latest.
  Instant at;
  std::uint64_t count = 0;
};

/// What one grant has used, across all workers.
class Usage {
 public:
  /// Takes one request from a bucket that holds one second's worth.
  bool take_request(std::uint64_t per_second, Instant now);
  void return_request(std::uint64_t per_second);

  bool take_connection(std::uint64_t limit);
  void return_connection();
  std::uint64_t open_connections() const { return connections_.load(std::memory_order_relaxed); }

  void note_denial(std::string_view destination, Reason reason, std::string_view decision, Instant at);
  /// The latest first.
  std::vector<RecentDenial> recent_denials() const;

 private:
  std::atomic<std::int64_t> bucket_full_at_ns_{0};
  std::atomic<std::uint64_t> connections_{0};

  mutable std::mutex denials_mutex_;
  std::vector<RecentDenial> denials_;
};

}  // namespace hallpass
