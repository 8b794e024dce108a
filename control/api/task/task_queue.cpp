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
constexpr std::chrono::nanoseconds longest_rest = std::chrono::seconds(2);

wire::LocalReply busy(Reason reason) { return problem(reason, "the task API is busy; try again in a moment"); }

}  // namespace

TaskQueue::TaskQueue(net::Loop& loop, Serve serve) : loop_(loop), serve_(std::move(serve)), timer_(loop) {}

void TaskQueue::submit(const std::string& family, TaskRequest request, Respond respond) {
  if (const Reason reason = enqueue(family, request, respond); reason != Reason::allowed) respond(busy(reason));
}

/// Takes its arguments only if it returns `allowed`.
Reason TaskQueue::enqueue(const std::string& family, TaskRequest& request, Respond& respond) {
  const std::scoped_lock lock(mutex_);
  if (closed_ || waiting_ >= max_waiting) return Reason::overloaded;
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

  serve_(next.request, [this, family = std::move(family), respond = std::move(next.respond),
                        began = std::chrono::steady_clock::now()](wire::LocalReply reply) {
    respond(std::move(reply));
    rest(family, began);
  });
}

void TaskQueue::rest(std::string family, Time began) {
  const Time now = std::chrono::steady_clock::now();
  resting_.emplace(now + std::min((now - began) * rest_per_work, longest_rest), std::move(family));
  end_rests();
}

void TaskQueue::end_rests() {
  const Time now = std::chrono::steady_clock::now();
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  while (!resting_.empty() && resting_.begin()->first <= now) {
    std::string family = std::move(resting_.begin()->second);
    resting_.erase(resting_.begin());
    if (families_[family].empty()) {
      families_.erase(family);
    } else {
      make_ready(std::move(family));
    }
  }
  if (!resting_.empty())
    timer_.after(std::chrono::ceil<Duration>(resting_.begin()->first - now), [this] { end_rests(); });
}

void TaskQueue::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto left = std::exchange(families_, {});
  lock.unlock();
  for (const auto& [family, line] : left) {
    for (const Waiting& waiting : line) waiting.respond(busy(Reason::overloaded));
  }
}

}  // namespace hallpass::control
