#pragma once

#include <functional>
#include <memory>

#include "base/units.hpp"

namespace boost::asio {
class io_context;
}

namespace hallpass::control {

/// The control thread. This keeps Asio, which is slow to compile, out of the files that only schedule work.
class Loop {
 public:
  Loop();
  ~Loop();

  void start();
  /// Joins the thread. What has not run by then never runs.
  void stop();

  /// Runs `work` after whatever is ready now. Any thread may call it.
  void post(std::function<void()> work);
  /// Runs `work` on the loop and waits for it. For other threads, between `start` and `stop`.
  void call(const std::function<void()>& work);

  boost::asio::io_context& context();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Use it on the loop, and destroy it once that has stopped.
class Timer {
 public:
  explicit Timer(Loop& loop);
  ~Timer();

  /// Replaces the earlier setting, whose work still runs if it was due already.
  void after(Duration delay, std::function<void()> work);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hallpass::control
