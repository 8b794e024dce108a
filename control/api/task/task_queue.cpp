#include "control/api/task/task_queue.hpp"

#include <algorithm>
#include <utility>

namespace hallpass::control {
namespace {

constexpr std::size_t max_waiting = 1024;
constexpr std::size_t max_waiting_per_family = 64;
constexpr std::ptrdiff_t max_waiting_per_grant = 32;
constexpr int rest_per_work = 4;
/// A call may have been slow through no fault of its own, and the next must not time out for that.
constexpr Duration longest_rest = std::chrono::seconds(2);

wire::LocalReply busy(Reason reason) { return problem(reason, "the task API is busy; try again in a moment"); }

}  // namespace

void TaskQueue::submit(const std::string& family, TaskRequest request, Respond respond) {
  if (const Reason reason = enqueue(family, request, respond); reason != Reason::allowed) respond(busy(reason));
}

/// Takes its arguments only if it returns `allowed`.
Reason TaskQueue::enqueue(const std::string& family, TaskRequest& request, Respond& respond) {
  const std::scoped_lock lock(mutex_);
  if (waiting_ >= max_waiting) return Reason::overloaded;
  const auto [place, was_idle] = families_.try_emplace(family);
  std::deque<Waiting>& line = place->second;
  const auto is_own = [&](const Waiting& other) { return other.request.grant == request.grant; };
  if (line.size() >= max_waiting_per_family || std::ranges::count_if(line, is_own) >= max_waiting_per_grant) {
    return Reason::rate_limited;
  }
  line.push_back({std::move(request), std::move(respond)});
  ++waiting_;
  if (was_idle) make_ready(family);
  return Reason::allowed;
}

/// Needs the lock.
void TaskQueue::make_ready(std::string family) {
  if (ready_.empty()) loop_.post([this] { serve_next(); });
  ready_.push_back(std::move(family));
}

void TaskQueue::serve_next() {
  std::unique_lock lock(mutex_);
  std::string family = std::move(ready_.front());
  ready_.pop_front();
  std::deque<Waiting>& line = families_[family];
  Waiting next = std::move(line.front());
  line.pop_front();
  --waiting_;
  if (!ready_.empty()) loop_.post([this] { serve_next(); });
  lock.unlock();

  fibers_.spawn([this, family = std::move(family), call = std::move(next)](net::Fiber& fiber) {
    return serve(fiber, family, call);
  });
}

net::Task<bool> TaskQueue::serve(net::Fiber& fiber, const std::string& family, const Waiting& call) {
  const auto began = std::chrono::steady_clock::now();
  wire::LocalReply reply = co_await serve_(fiber, call.request);
  call.respond(std::move(reply));
  const auto took = std::chrono::steady_clock::now() - began;
  const Duration rest = std::min(std::chrono::ceil<Duration>(took * rest_per_work), longest_rest);
  co_await net::pause(fiber, rest);
  const std::scoped_lock lock(mutex_);
  if (families_[family].empty()) {
    families_.erase(family);
  } else {
    make_ready(family);
  }
  co_return true;
}

}  // namespace hallpass::control
