#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace hallpass::bench {

/// Seconds on CLOCK_MONOTONIC, which the harness reads too.
double now();

/// Something that the program's one level-triggered epoll loop wakes.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual void on_events(std::uint32_t events) = 0;

 protected:
  void watch(int fd, std::uint32_t events);
  void rewatch(int fd, std::uint32_t events);
};

/// Runs the loop. Fails if `done` is still false after `limit` seconds.
void run_until(const std::function<bool()>& done, double limit);

/// The buffer for every read.
std::span<char> scratch();

/// For a side that has one small message outstanding at most, which always fits the socket's buffer.
void send_small(int fd, std::string_view data);

}  // namespace hallpass::bench
