#pragma once

#include <functional>
#include <future>
#include <memory>
#include <thread>

#include "proxy/net/loop.hpp"

namespace hallpass::net {

/// A loop and the thread that runs it. Before `start` and after `stop`, the loop is its owner's to use.
class Thread {
 public:
  /// Throws if the system has no descriptors left, as `start` does if it has no threads.
  explicit Thread(const char* name);
  ~Thread() { stop(); }

  Loop& loop() { return *loop_; }

  void start();
  /// Joins the thread once it has run what was posted so far. Nothing runs on the loop afterwards.
  void stop();
  /// Runs `work` on the loop and waits for it. For other threads, between `start` and `stop`.
  void call(const std::function<void()>& work);
  /// The same for `work` that answers later, by calling the function that it is given.
  template <class T, class Work>
  T await(const Work& work) {
    // Shared, because the loop may still be inside set_value when the caller wakes.
    const auto answer = std::make_shared<std::promise<T>>();
    std::future<T> answered = answer->get_future();
    call([&] { work([answer](T value) { answer->set_value(std::move(value)); }); });
    return answered.get();
  }

 private:
  const char* name_;
  std::unique_ptr<Loop> loop_;
  std::thread thread_;
};

}  // namespace hallpass::net
