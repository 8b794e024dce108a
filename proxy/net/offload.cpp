#include "proxy/net/offload.hpp"

#include "base/quiet_thread.hpp"

namespace hallpass::net {

Offload::~Offload() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Offload::post(std::function<void()> job) {
  if (!thread_.joinable()) thread_ = quiet_thread(name_, [this] { work(); });
  const std::scoped_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  changed_.notify_one();
}

void Offload::work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace hallpass::net
