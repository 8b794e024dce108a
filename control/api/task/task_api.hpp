#pragma once

#include <functional>
#include <optional>
#include <string>

#include "control/api/task/briefing.hpp"
#include "control/api/task/task_queue.hpp"
#include "control/containment/approvals.hpp"
#include "control/grants/grant_service.hpp"

namespace hallpass::control {

/// Serves http://hallpass.internal/. Its callers are not trusted.
class TaskApi {
 public:
  /// The "host:port" at which a caller reaches the proxy, given the proxy's end of its connection.
  using Locate = std::function<std::string(const std::optional<Endpoint>& local)>;

  TaskApi(net::Loop& loop, const Registry& registry, const Clock& clock);

  /// Call it before the loop starts. `approvals` is null where no operator could answer.
  void connect(GrantService& grants, Approvals* approvals, Locate locate);
  /// Any thread may call it.
  void submit(TaskRequest request, Respond respond);
  /// Refuses what waits and whatever comes later. Call it once the loop has stopped, and before the proxy does.
  void close() { queue_.close(); }

 private:
  std::string root_of(std::string grant) const;
  void serve(const TaskRequest& request, const Respond& respond) const;
  void delegate(const TaskRequest& request, const Respond& respond) const;
  void ask(const TaskRequest& request, const Respond& respond) const;
  wire::LocalReply show_approvals(const TaskRequest& request, std::string_view id) const;
  Situation situation_of(const PublishedGrant& known, Instant now) const;
  wire::LocalReply show_page(const PublishedGrant& known) const;
  wire::LocalReply show(const TaskRequest& request, std::string_view path) const;

  const Registry& registry_;
  const Clock& clock_;
  GrantService* grants_ = nullptr;
  Approvals* approvals_ = nullptr;
  Locate locate_;
  TaskQueue queue_;
};

}  // namespace hallpass::control
