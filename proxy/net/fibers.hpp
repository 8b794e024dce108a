#pragma once

#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "proxy/net/task.hpp"

namespace hallpass::net {

/// Tasks that nobody waits for, each on a fiber of its own. Destroying this cancels those that have not ended.
class Fibers {
 public:
  /// It lives as long as its task, whose result counts for nothing.
  using Body = std::move_only_function<Task<bool>(Fiber&)>;

  explicit Fibers(Loop& loop) : loop_(loop) {}
  ~Fibers() { all_.clear_and_dispose(std::default_delete<One>()); }

  /// The task starts once the caller has returned to the loop.
  void spawn(Body body) {
    all_.push_back(*new One(loop_, std::move(body)));
    loop_.wake(all_.back());
  }

 private:
  struct One final : Fiber {
    One(Loop& loop, Body given) : Fiber(loop), body(std::move(given)) {}

    void wake() override {
      if (task) {
        resume();
      } else {
        task.emplace(body(*this));
      }
      if (task->await_ready()) delete this;
    }

    boost::intrusive::list_member_hook<AutoUnlink> hook;
    Body body;
    std::optional<Task<bool>> task;
  };

  Loop& loop_;
  boost::intrusive::list<One, boost::intrusive::member_hook<One, decltype(One::hook), &One::hook>,
                         boost::intrusive::constant_time_size<false>>
      all_;
};

/// A function that g++ 12 may destroy twice, such as a lambda that captures by reference.
template <class Function>
concept Borrowing = std::is_trivially_destructible_v<Function>;

/// Calls `start` with a callback, and gives what that is called with on the fiber's own thread.
template <class T, Borrowing Start>
Task<T> called_back(Fiber& fiber, Start start) {
  Delivery<T> delivery(fiber);
  start(delivery.callback());
  while (!delivery.value()) co_await fiber.woken();
  co_return std::move(*delivery.value());
}

/// The same for a callback that any thread may call.
template <class T, Borrowing Start>
Task<T> posted_back(Fiber& fiber, Start start) {
  Delivery<T> delivery(fiber);
  start(delivery.posting_callback());
  while (!delivery.value()) co_await fiber.woken();
  co_return std::move(*delivery.value());
}

/// Even with a `length` of zero, all else that is ready goes first.
inline Task<bool> pause(Fiber& fiber, Duration length) {
  Timer timer(fiber);
  timer.start_at(fiber.loop(), std::chrono::steady_clock::now() + length);
  while (!timer.expired()) co_await fiber.woken();
  co_return true;
}

}  // namespace hallpass::net
