#pragma once

#include <functional>
#include <utility>

#include "proxy/net/loop.hpp"

namespace hallpass::net {

/// Runs a function on a loop after a delay. Use it on that loop, or while the loop does not run. Destroying it cancels.
class Alarm final : private Waiter {
 public:
  explicit Alarm(Loop& loop) : loop_(loop) {}

  /// Replaces the earlier setting, even one that is due. `work` may set the alarm again, or destroy it.
  void after(Duration delay, std::function<void()> work) {
    unlink();
    work_ = std::move(work);
    // The loop's own time is old when it has only just started.
    timer_.start_at(loop_, std::chrono::steady_clock::now() + delay);
  }

  void cancel() {
    unlink();
    timer_.unlink();
  }

 private:
  void wake() override { std::exchange(work_, nullptr)(); }

  Loop& loop_;
  Timer timer_{*this};
  std::function<void()> work_;
};

}  // namespace hallpass::net
