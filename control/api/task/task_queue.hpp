#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>

#include "control/api/replies.hpp"
#include "proxy/net/alarm.hpp"
#include "proxy/settings.hpp"

namespace hallpass::control {

/// Lets untrusted callers onto the control thread, one call in each turn of its loop.
///
/// A grant and its descendants are one family, so that delegating does not multiply a task's share. A family has one
/// call under way at a time, and after each it rests for four times as long as the call took.
class TaskQueue {
 public:
  /// Runs on the loop, and calls `respond` there once, now or later.
  using Serve = std::function<void(const TaskRequest& request, const Respond& respond)>;

  TaskQueue(net::Loop& loop, Serve serve);

  /// Any thread may call it. A request for which there is no room is refused at once.
  void submit(const std::string& family, TaskRequest request, Respond respond);
  /// Refuses what waits and whatever comes later. Call it once the loop has stopped.
  void close();

 private:
  using Time = std::chrono::steady_clock::time_point;
  struct Waiting {
    TaskRequest request;
    Respond respond;
  };

  Reason enqueue(const std::string& family, TaskRequest& request, Respond& respond);
  void make_ready(std::string family);
  void serve_next();
  void rest(std::string family, Time began);
  void end_rests();

  net::Loop& loop_;
  Serve serve_;
  // These two belong to the loop.
  net::Alarm timer_;
  std::multimap<Time, std::string> resting_;

  std::mutex mutex_;
  /// Each family here is ready, being served or resting.
  std::unordered_map<std::string, std::deque<Waiting>> families_;
  std::deque<std::string> ready_;
  std::size_t waiting_ = 0;
  bool closed_ = false;
};

}  // namespace hallpass::control
