#pragma once

#include <expected>
#include <string>
#include <vector>

#include "control/grants/grant_service.hpp"
#include "proxy/net/offload.hpp"

// What the admin API and the task API wait for, before and after a change.
namespace hallpass::control {

using GrantChange = std::expected<GrantService::Changed, Objection>;

/// The outcome of a revocation or a suspension.
struct Stopped {
  std::vector<std::string> ids;
  bool durable = false;
};

/// Calls `start` with the callback that the grant service takes for one.
template <net::Borrowing Start>
net::Task<Stopped> stopping(net::Fiber& fiber, Start start) {
  return net::called_back<Stopped>(fiber, [start](const auto& deliver) {
    start([deliver](const std::vector<std::string>& ids, bool durable) { deliver({ids, durable}); });
  });
}

/// Waits until the audit log has what a call with this method may have entered, so that no reply is ahead of its
/// record.
net::Task<bool> recorded(net::Fiber& fiber, audit::Log& log, std::string_view method);

/// The grant service never asks npm, apt or conda for their settings, which can take seconds. This does, on a thread
/// of its own, before the service is given a request that names their presets.
class ClientPresets {
 public:
  explicit ClientPresets(const GrantService& grants) : grants_(grants) {}

  net::Task<bool> read_for(net::Fiber& fiber, const GrantSpec& spec);

 private:
  const GrantService& grants_;
  net::Offload clients_{"presets"};
};

}  // namespace hallpass::control
