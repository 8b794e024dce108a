#include "store/database_thread.hpp"

#include <utility>

#include "base/quiet_thread.hpp"

namespace hallpass::store {

void DatabaseThread::start(const char* name, std::function<void()> run) {
  thread_ = quiet_thread(name, std::move(run));
}

void DatabaseThread::stop() {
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

void DatabaseThread::rest(Lock& lock, std::chrono::steady_clock::time_point until, const std::function<bool()>& ready) {
  woken_.wait_until(lock, until, [&] { return stopping_ || (ready && ready()); });
}

}  // namespace hallpass::store
