#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "audit/read/reader.hpp"
#include "audit/write/log.hpp"

namespace hallpass::audit {

/// Numbers records, and holds them and those who wait for them until they are written. It is all that the threads which
/// enter records share with those which write them, and it touches no disk, so no call waits for one.
class Backlog {
 public:
  Backlog(const End& end, const Clock& clock);

  std::uint64_t enter(const Batch& batch);
  void when_written(std::function<void()> done);
  std::uint64_t next() const;
  /// Records below it are as safe as the settings ask.
  std::uint64_t acknowledged() const { return acknowledged_; }
  std::size_t size() const;
  bool is_long() const;
  /// The start of the oldest line.
  std::string front() const;

  /// Waits until there are lines and the log is writable. False once it is closed.
  bool await_lines();
  /// Moves all lines into an empty string, and returns the `seq` that follows them.
  std::uint64_t take(std::string& lines);
  void acknowledge(std::uint64_t below);

  bool writable() const { return writable_; }
  void fail(const std::string& cause);
  std::string failure() const;
  /// Ends an outage, and records it.
  void resume();

  /// Fails the log whenever its disk hangs, until `close`. It needs a thread of its own, as any other may be what
  /// hangs.
  void watch();
  void close();

 private:
  struct Waiter {
    std::uint64_t below;
    std::function<void()> done;
  };

  std::uint64_t enter_locked(const Batch& batch);
  void release(std::unique_lock<std::mutex>& lock, std::uint64_t below);

  const Clock& clock_;
  std::atomic<bool> writable_{true};
  std::atomic<std::uint64_t> acknowledged_;

  mutable std::mutex mutex_;  ///< Guards what follows, and changes to the two above. Nothing is locked under it.
  std::condition_variable has_lines_;
  std::condition_variable closing_;
  Numbering numbering_;
  std::string lines_;
  std::deque<Waiter> waiters_;
  std::string failure_;
  Instant failed_at_;
  bool closed_ = false;
};

}  // namespace hallpass::audit
