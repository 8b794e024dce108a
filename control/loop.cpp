#include "control/loop.hpp"

// clang-format off
#include <utility>  // Boost 1.81 uses std::exchange without including it.
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
// clang-format on

#include <pthread.h>

#include <future>
#include <thread>

namespace hallpass::control {

namespace asio = boost::asio;

struct Loop::State {
  asio::io_context context;
  std::thread thread;
};

Loop::Loop() : state_(std::make_unique<State>()) {}

Loop::~Loop() { stop(); }

void Loop::start() {
  state_->thread = std::thread([&context = state_->context] {
    ::pthread_setname_np(::pthread_self(), "control");
    const auto keep_running = asio::make_work_guard(context);
    context.run();
  });
}

void Loop::stop() {
  state_->context.stop();
  if (state_->thread.joinable()) state_->thread.join();
}

void Loop::post(std::function<void()> work) { asio::post(state_->context, std::move(work)); }

void Loop::call(const std::function<void()>& work) {
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> finished = done->get_future();
  post([&work, done] {
    work();
    done->set_value();
  });
  finished.wait();
}

asio::io_context& Loop::context() { return state_->context; }

struct Timer::State {
  asio::steady_timer timer;
};

Timer::Timer(Loop& loop) : state_(std::make_unique<State>(asio::steady_timer(loop.context()))) {}

Timer::~Timer() = default;

void Timer::after(Duration delay, std::function<void()> work) {
  state_->timer.expires_after(delay);
  state_->timer.async_wait([work = std::move(work)](const boost::system::error_code& error) {
    if (!error) work();
  });
}

}  // namespace hallpass::control
