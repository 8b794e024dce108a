#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <thread>

namespace hallpass::audit {

/// Copies lines to a descriptor from a thread of its own, so that a reader who stalls holds nobody up.
class Echo {
 public:
  explicit Echo(int descriptor, std::size_t capacity = std::size_t{16} << 20);
  /// Gives the reader a second to take what is queued.
  ~Echo();
  Echo(const Echo&) = delete;
  Echo& operator=(const Echo&) = delete;

  /// Queues the whole lines that fit, and drops the others.
  void offer(std::string_view lines);
  /// How many lines were dropped. 0 until the reader takes lines again, so that one stall is reported once.
  std::uint64_t take_dropped();

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace hallpass::audit
