#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>

#include "control/loop.hpp"
#include "control/replies.hpp"
#include "proxy/settings.hpp"

namespace hallpass::control {

/// Serves http://hallpass.internal/. Its callers are not trusted, so each grant has a bounded share of a bounded
/// queue, and the control thread takes one request in each turn, between its other work.
class TaskApi {
 public:
  TaskApi(Loop& loop, const Registry& registry, const Clock& clock);

  /// Any thread may call it.
  void submit(TaskRequest request, Respond respond);
  /// Refuses what waits and whatever comes later. Call it once the loop has stopped, and before the proxy does.
  void close();

 private:
  struct Waiting {
    TaskRequest request;
    Respond respond;
  };

  Reason enqueue(TaskRequest& request, Respond& respond);
  void serve_next();
  wire::LocalReply answer(const TaskRequest& request) const;

  Loop& loop_;
  const Registry& registry_;
  const Clock& clock_;

  std::mutex mutex_;
  std::deque<Waiting> queue_;
  std::unordered_map<std::string, std::size_t> waiting_by_grant_;
  bool closed_ = false;
};

}  // namespace hallpass::control
