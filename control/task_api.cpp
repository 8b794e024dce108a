#include "control/task_api.hpp"

#include <boost/json/array.hpp>

#include "control/briefing.hpp"

namespace hallpass::control {
namespace {

namespace json = boost::json;

constexpr std::size_t max_waiting = 1024;
constexpr std::size_t max_waiting_per_grant = 32;

json::object denials_view(const PublishedGrant& known) {
  json::object body;
  json::array& items = body["items"].emplace_array();
  for (const RecentDenial& denial : known.usage->recent_denials()) {
    json::object& item = items.emplace_back(json::object()).get_object();
    item["destination"] = denial.destination;
    item["reason"] = name(denial.reason);
    item["count"] = denial.count;
    item["at"] = format_instant(denial.at);
    item["decision"] = denial.decision;
    item["advice"] = advice(denial, known.grant);
  }
  body["next"] = nullptr;
  return body;
}

wire::LocalReply busy(Reason reason) { return problem(reason, "the task API is busy; try again in a moment"); }

}  // namespace

TaskApi::TaskApi(Loop& loop, const Registry& registry, const Clock& clock)
    : loop_(loop), registry_(registry), clock_(clock) {}

void TaskApi::submit(TaskRequest request, Respond respond) {
  if (const Reason reason = enqueue(request, respond); reason != Reason::allowed) respond(busy(reason));
}

/// Takes its arguments only if it returns `allowed`.
Reason TaskApi::enqueue(TaskRequest& request, Respond& respond) {
  const std::scoped_lock lock(mutex_);
  if (closed_ || queue_.size() >= max_waiting) return Reason::overloaded;
  std::size_t& waiting = waiting_by_grant_[request.grant];
  if (waiting >= max_waiting_per_grant) return Reason::rate_limited;
  ++waiting;
  if (queue_.empty()) loop_.post([this] { serve_next(); });
  queue_.push_back({std::move(request), std::move(respond)});
  return Reason::allowed;
}

void TaskApi::serve_next() {
  std::unique_lock lock(mutex_);
  const Waiting next = std::move(queue_.front());
  queue_.pop_front();
  if (--waiting_by_grant_[next.request.grant] == 0) waiting_by_grant_.erase(next.request.grant);
  if (!queue_.empty()) loop_.post([this] { serve_next(); });
  lock.unlock();
  next.respond(answer(next.request));
}

void TaskApi::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const std::deque<Waiting> left = std::exchange(queue_, {});
  lock.unlock();
  for (const Waiting& waiting : left) waiting.respond(busy(Reason::overloaded));
}

wire::LocalReply TaskApi::answer(const TaskRequest& request) const {
  const auto known = registry_.grant(request.grant);
  if (!known) return not_found("this grant has ended and was pruned");
  const std::string_view path = std::string_view(request.path).substr(0, request.path.find('?'));
  if (request.method == "GET" || request.method == "HEAD") {
    if (path == "/") {
      return {.content_type = "text/plain; charset=utf-8",
              .body = briefing(known->grant, known->usage->recent_denials(), clock_.now()),
              .fields = {{"Cache-Control", "no-store"}}};
    }
    if (path == "/v1/grant") return json_reply(200, grant_view(known->grant, clock_.now()));
    if (path == "/v1/denials") return json_reply(200, denials_view(*known));
  }
  return not_found("this call is not supported by this version, which serves GET /, /v1/grant and /v1/denials");
}

}  // namespace hallpass::control
