#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>

#include "control/api/replies.hpp"
#include "proxy/net/fibers.hpp"
#include "proxy/settings.hpp"

namespace hallpass::control {

/// Lets untrusted callers onto the control thread, one call in each turn of its loop. Destroy it once that has stopped.
///
/// A grant and its descendants are one family, so that delegating does not multiply a task's share. A family has one
/// call under way at a time, and after each it rests for four times as long as the call took.
class TaskQueue {
 public:
  /// Runs to its end even if the caller hangs up.
  using Serve = std::function<net::Task<wire::LocalReply>(net::Fiber&, const TaskRequest&)>;
  using Respond = std::function<void(wire::LocalReply)>;

  TaskQueue(net::Loop& loop, Serve serve) : loop_(loop), serve_(std::move(serve)), fibers_(loop) {}

  /// Any thread may call it. A request for which there is no room is refused at once.
  void submit(const std::string& family, TaskRequest request, Respond respond);

 private:
  struct Waiting {
    TaskRequest request;
    Respond respond;
  };

  Reason enqueue(const std::string& family, TaskRequest& request, Respond& respond);
  void make_ready(std::string family);
  void serve_next();
  net::Task<bool> serve(net::Fiber& fiber, const std::string& family, const Waiting& call);

  net::Loop& loop_;
  const Serve serve_;
  net::Fibers fibers_;

  std::mutex mutex_;  ///< Guards what follows.
  /// Each family here is ready, being served or resting.
  std::unordered_map<std::string, std::deque<Waiting>> families_;
  std::deque<std::string> ready_;
  std::size_t waiting_ = 0;
};

}  // namespace hallpass::control
