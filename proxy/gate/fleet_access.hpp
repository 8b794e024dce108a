#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "grants/reason.hpp"
#include "grants/terms/spending.hpp"

namespace hallpass {

/// A budget of which this server has too little credit left.
struct Want {
  std::string grant;
  Budget budget;
  std::uint64_t limit = 0;
  std::uint64_t amount = 1;  ///< Less is of no use.

  bool operator==(const Want&) const = default;
};

/// What one request has learnt so far about the credit that it needs.
struct Shortfall {
  std::optional<Want> wanted;  ///< It is to be decided again once this has been asked for.
  std::vector<Want> used_up;
  bool unreachable = false;

  /// Takes the store's answer to `wanted`.
  void learn(Reason outcome) {
    if (outcome == Reason::quota_exceeded) used_up.push_back(*wanted);
    unreachable = outcome == Reason::store_unavailable;
    wanted.reset();
  }
};

/// What the workers of one node need of the state that it shares with others. Any thread may call it, and no call
/// blocks. `done` is called once, on any thread, unless the server stops first.
class FleetAccess {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// `done(true)`: the registry has all that any node had answered before this call.
  virtual void catch_up(std::function<void(bool)> done) = 0;

  /// It is a deadline and no flag, so that a node which was frozen serves nothing when it thaws.
  bool is_stale() const { return std::chrono::steady_clock::now() >= fresh_until_.load(); }
  bool is_past_grace() const { return std::chrono::steady_clock::now() >= fresh_until_.load() + grace_; }

 protected:
  explicit FleetAccess(Duration grace) : grace_(grace) {}
  ~FleetAccess() = default;

  std::atomic<Time> fresh_until_{Time()};
  const Duration grace_;
};

}  // namespace hallpass
