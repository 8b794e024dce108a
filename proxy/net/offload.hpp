#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "proxy/net/fibers.hpp"

namespace hallpass::net {

/// A thread for work that would block a loop, such as reading a disk or running a program. The first job starts it.
/// Jobs run in order, so work that must not wait for other work needs one of its own. One thread at a time may call it.
class Offload {
 public:
  explicit Offload(const char* name) : name_(name) {}
  /// Waits for the job that is running, and drops the rest.
  ~Offload();

  void post(std::function<void()> job);

  /// Gives the result of `job`. That runs to its end even if the task is destroyed, so it must own what it uses.
  template <class Job>
  Task<std::invoke_result_t<Job>> run(Fiber& fiber, const Job& job) {
    return posted_back<std::invoke_result_t<Job>>(
        fiber, [&](const auto& deliver) { post([job, deliver] { deliver(job()); }); });
  }

 private:
  void work();

  const char* name_;
  std::mutex mutex_;  ///< Guards the next two.
  std::deque<std::function<void()>> jobs_;
  bool stopping_ = false;
  std::condition_variable changed_;
  std::thread thread_;
};

}  // namespace hallpass::net
