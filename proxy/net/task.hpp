#pragma once

#include <coroutine>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include "proxy/net/loop.hpp"

// g++ 12 destroys some temporaries in a co_await expression twice: pass only named objects to a coroutine.
namespace hallpass::net {

/// A coroutine that starts at once and belongs to its caller. Destroying it cancels it wherever it waits, with all that
/// it has called, which is how a connection is cut in any phase; Asio's coroutines can only be asked to stop.
template <class T>
class [[nodiscard]] Task {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming): the language names it.
    struct ResumeCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) const noexcept {
        return self.promise().caller;
      }
    };

    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    ResumeCaller final_suspend() const noexcept { return {}; }
    void return_value(T result) { value.emplace(std::move(result)); }
    void unhandled_exception() const { std::terminate(); }

    std::optional<T> value;
    std::coroutine_handle<> caller = std::noop_coroutine();
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const noexcept { return handle_.done(); }
  void await_suspend(std::coroutine_handle<> caller) noexcept { handle_.promise().caller = caller; }
  T await_resume() { return std::move(*handle_.promise().value); }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

/// A waiter that runs tasks. They look at what they wait for, and `co_await woken()` until it is there.
class Fiber : public Waiter {
 public:
  explicit Fiber(Loop& loop) : loop_(loop) {}

  Loop& loop() const { return loop_; }

  struct Park : std::suspend_always {
    explicit Park(std::coroutine_handle<>& slot) : parked(&slot) {}
    void await_suspend(std::coroutine_handle<> task) const noexcept { *parked = task; }
    std::coroutine_handle<>* parked;
  };
  Park woken() { return Park(parked_); }

 protected:
  void resume() { std::exchange(parked_, nullptr).resume(); }

 private:
  Loop& loop_;
  std::coroutine_handle<> parked_;
};

/// A value that a callback delivers to a fiber, which may be gone by then.
template <class T>
class Delivery {
 public:
  explicit Delivery(Fiber& fiber) : slot_(std::make_shared<Slot>(&fiber)) {}

  /// To be called on the fiber's own thread.
  auto callback() const {
    return [weak = std::weak_ptr(slot_)](T value) {
      if (const auto slot = weak.lock()) {
        slot->value = std::move(value);
        slot->fiber->loop().wake(*slot->fiber);
      }
    };
  }

  /// The same for any thread.
  auto posting_callback() const {
    return [post = slot_->fiber->loop().poster(), deliver = callback()](T value) {
      post([deliver, value = std::move(value)]() mutable { deliver(std::move(value)); });
    };
  }

  std::optional<T>& value() { return slot_->value; }

 private:
  struct Slot {
    explicit Slot(Fiber* waiting) : fiber(waiting) {}
    Fiber* fiber;
    std::optional<T> value;
  };
  std::shared_ptr<Slot> slot_;
};

}  // namespace hallpass::net
