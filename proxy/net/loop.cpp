#include "proxy/net/loop.hpp"

// clang-format off
#include <utility>  // Boost 1.81 uses std::exchange without including it.
// clang-format on

#include <sys/epoll.h>

#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <mutex>
#include <system_error>

namespace hallpass::net {
namespace {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;

constexpr std::uint32_t input_events = EPOLLIN | EPOLLRDHUP | EPOLLPRI | EPOLLET;

/// Lets other threads post for as long as the loop exists.
struct Mailbox {
  std::mutex mutex;
  asio::io_context* context = nullptr;
};

}  // namespace

struct Loop::Reactor {
  explicit Reactor(int epoll) : sockets(context, epoll) { mailbox->context = &context; }

  asio::io_context context{1};
  asio::executor_work_guard<Executor> never_out_of_work{context.get_executor()};
  asio::posix::basic_stream_descriptor<Executor> sockets;
  asio::basic_waitable_timer<std::chrono::steady_clock, asio::wait_traits<std::chrono::steady_clock>, Executor> alarm{
      context};
  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
  bool awaiting_sockets = false;
  SteadyTime alarm_at = SteadyTime::max();
};

void Timer::start(Loop& loop, Duration after) {
  unlink();
  deadline_ = loop.now() + after;
  loop.timers_.insert(*this);
}

Result<std::unique_ptr<Loop>> Loop::create() {
  const int epoll = ::epoll_create1(EPOLL_CLOEXEC);
  if (epoll < 0) return std::unexpected("cannot create an event loop: " + std::generic_category().message(errno));
  try {
    return std::unique_ptr<Loop>(new Loop(epoll));
  } catch (const boost::system::system_error& error) {
    return std::unexpected(std::string("cannot create an event loop: ") + error.what());
  }
}

Loop::Loop(int epoll) : epoll_(epoll), reactor_(std::make_unique<Reactor>(epoll)) {}

Loop::~Loop() {
  const std::lock_guard lock(reactor_->mailbox->mutex);
  reactor_->mailbox->context = nullptr;
}

asio::io_context& Loop::context() { return reactor_->context; }

Poster Loop::poster() const {
  return [mailbox = reactor_->mailbox](std::function<void()> work) {
    const std::lock_guard lock(mailbox->mutex);
    if (mailbox->context != nullptr) asio::post(*mailbox->context, std::move(work));
  };
}

void Loop::run() {
  while (!stopped_) {
    arm();
    const bool busy = !next_turn_.empty() || !due_.empty() || !last_.empty();
    if (busy) {
      reactor_->context.poll();
    } else {
      reactor_->context.run_one();
    }
    now_ = std::chrono::steady_clock::now();
    if (!reactor_->awaiting_sockets) poll_sockets();
    expire_timers();
    due_.splice(due_.end(), next_turn_);
    wake_all_due();
  }
}

void Loop::arm() {
  Reactor& reactor = *reactor_;
  if (!reactor.awaiting_sockets) {
    reactor.awaiting_sockets = true;
    reactor.sockets.async_wait(asio::posix::descriptor_base::wait_read,
                               [&reactor](boost::system::error_code) { reactor.awaiting_sockets = false; });
  }
  // An alarm that is too early is left alone: nearly every deadline is dropped before it comes.
  if (timers_.empty() || timers_.begin()->deadline_ >= reactor.alarm_at) return;
  reactor.alarm_at = timers_.begin()->deadline_;
  reactor.alarm.expires_at(reactor.alarm_at);
  reactor.alarm.async_wait([&reactor](boost::system::error_code error) {
    if (!error) reactor.alarm_at = SteadyTime::max();
  });
}

void Loop::poll_sockets() {
  std::array<epoll_event, 256> events;
  const int count = ::epoll_wait(epoll_, events.data(), static_cast<int>(events.size()), 0);
  // No waiter runs in between, so no descriptor can be closed and reused while its event is in this array.
  for (int i = 0; i < count; ++i) {
    Readiness& state = descriptors_[events[i].data.fd];
    state.events |= events[i].events;
    if (state.waiter != nullptr) wake(*state.waiter);
  }
}

void Loop::expire_timers() {
  while (!timers_.empty() && timers_.begin()->deadline_ <= now_) {
    Timer& timer = *timers_.begin();
    timer.unlink();
    wake(*timer.waiter_);
  }
}

void Loop::wake_all_due() {
  while (!due_.empty() || !last_.empty()) {
    Waiter& waiter = due_.empty() ? last_.front() : due_.front();
    waiter.unlink();
    waiter.wake();
  }
}

void Loop::wake(Waiter& waiter) {
  if (!waiter.is_linked()) due_.push_back(waiter);
}

void Loop::wake_next_turn(Waiter& waiter) {
  if (!waiter.is_linked()) next_turn_.push_back(waiter);
}

void Loop::wake_last(Waiter& waiter) {
  if (!waiter.is_linked()) last_.push_back(waiter);
}

bool Loop::watch(int descriptor, Waiter& waiter, bool output) {
  epoll_event event{.events = input_events | (output ? std::uint32_t{EPOLLOUT} : 0U), .data = {.fd = descriptor}};
  if (::epoll_ctl(epoll_, EPOLL_CTL_ADD, descriptor, &event) != 0) return false;
  if (std::cmp_greater_equal(descriptor, descriptors_.size())) descriptors_.resize(descriptor + 1);
  descriptors_[descriptor] = {.waiter = &waiter, .events = output ? 0U : EPOLLOUT, .watches_output = output};
  return true;
}

bool Loop::watch_output(int descriptor) {
  if (std::exchange(descriptors_[descriptor].watches_output, true)) return true;
  epoll_event event{.events = input_events | EPOLLOUT, .data = {.fd = descriptor}};
  return ::epoll_ctl(epoll_, EPOLL_CTL_MOD, descriptor, &event) == 0;
}

void Loop::unwatch(int descriptor) {
  if (::epoll_ctl(epoll_, EPOLL_CTL_DEL, descriptor, nullptr) == 0) descriptors_[descriptor] = {};
}

}  // namespace hallpass::net
