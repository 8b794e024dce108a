#include "audit/write/echo.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <string>
#include <utility>

#include "base/quiet_thread.hpp"

namespace hallpass::audit {
namespace {

std::uint64_t count_lines(std::string_view text) { return static_cast<std::uint64_t>(std::ranges::count(text, '\n')); }

/// Returns what could not be written.
std::string_view write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t put = ::write(descriptor, text.data(), text.size());
    if (put > 0) {
      text.remove_prefix(static_cast<std::size_t>(put));
    } else if (errno == EAGAIN) {
      pollfd ready{descriptor, POLLOUT, 0};
      ::poll(&ready, 1, -1);
    } else if (errno != EINTR) {
      break;
    }
  }
  return text;
}

}  // namespace

struct Echo::Queue {
  void run(int descriptor) {
    std::string lines;
    std::unique_lock lock(mutex);
    while (!stopping || !waiting.empty()) {
      changed.wait(lock, [&] { return stopping || !waiting.empty(); });
      lines.swap(waiting);
      waiting.clear();
      lock.unlock();
      const std::uint64_t lost = count_lines(write_all(descriptor, lines));
      lock.lock();
      dropped += lost;
      if (lost == 0) reportable += std::exchange(dropped, 0);
    }
    stopped = true;
    changed.notify_all();
  }

  std::size_t capacity = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::string waiting;
  std::uint64_t dropped = 0;
  std::uint64_t reportable = 0;
  bool stopping = false;
  bool stopped = false;
};

Echo::Echo(int descriptor, std::size_t capacity) : queue_(std::make_shared<Queue>()) {
  queue_->capacity = capacity;
  thread_ = quiet_thread("audit-stdout", [queue = queue_, descriptor] { queue->run(descriptor); });
}

Echo::~Echo() {
  std::unique_lock lock(queue_->mutex);
  queue_->stopping = true;
  queue_->changed.notify_all();
  const bool stopped = queue_->changed.wait_for(lock, std::chrono::seconds(1), [&] { return queue_->stopped; });
  lock.unlock();
  stopped ? thread_.join() : thread_.detach();
}

void Echo::offer(std::string_view lines) {
  if (lines.empty()) return;
  const std::lock_guard lock(queue_->mutex);
  const std::size_t fitting = lines.substr(0, queue_->capacity - queue_->waiting.size()).rfind('\n') + 1;
  queue_->waiting.append(lines.substr(0, fitting));
  queue_->dropped += count_lines(lines.substr(fitting));
  queue_->changed.notify_all();
}

std::uint64_t Echo::take_dropped() {
  const std::lock_guard lock(queue_->mutex);
  return std::exchange(queue_->reportable, 0);
}

}  // namespace hallpass::audit
