#include "proxy/net/thread.hpp"

#include <future>
#include <stdexcept>

#include "base/quiet_thread.hpp"

namespace hallpass::net {

Thread::Thread(const char* name) : name_(name) {
  Result<std::unique_ptr<Loop>> loop = Loop::create();
  if (!loop) throw std::runtime_error(loop.error());
  loop_ = std::move(*loop);
}

void Thread::start() {
  thread_ = quiet_thread(name_, [this] { loop_->run(); });
}

void Thread::stop() {
  if (!thread_.joinable()) return;
  loop_->post([this] { loop_->stop(); });
  thread_.join();
}

void Thread::call(const std::function<void()>& work) {
  // Shared, because the loop may still be inside set_value when the caller wakes.
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> finished = done->get_future();
  loop_->post([&work, done] {
    work();
    done->set_value();
  });
  finished.wait();
}

}  // namespace hallpass::net
