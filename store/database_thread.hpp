#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/quiet_thread.hpp"
#include "base/signal.hpp"

namespace hallpass::store {

/// A thread that waits either for work or for the database, and can be stopped in both. Its lock also guards what the
/// owner hands to it. The owner declares it last, so that it stops before anything that it uses is destroyed.
class DatabaseThread {
 public:
  using Lock = std::unique_lock<std::mutex>;

  /// `interrupt` breaks off a wait for the database.
  explicit DatabaseThread(const Signal& interrupt) : interrupt_(interrupt) {}
  ~DatabaseThread() { stop(); }

  void start(const char* name, std::function<void()> run) { thread_ = quiet_thread(name, std::move(run)); }
  /// The connection is the caller's afterwards.
  void stop() {
    if (!thread_.joinable()) return;
    {
      const Lock held = lock();
      stopping_ = true;
    }
    wake();
    interrupt_.raise();
    thread_.join();
    interrupt_.clear();
  }

  Lock lock() { return Lock(mutex_); }
  void wake() { woken_.notify_one(); }
  bool stopping(const Lock& /*held*/) const { return stopping_; }
  /// Ends early when the thread is to stop, or is woken and `ready`.
  void rest(Lock& lock, std::chrono::steady_clock::time_point until, const std::function<bool()>& ready = {}) {
    woken_.wait_until(lock, until, [&] { return stopping_ || (ready && ready()); });
  }

 private:
  const Signal& interrupt_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace hallpass::store
