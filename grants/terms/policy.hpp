#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "grants/terms/grant.hpp"

namespace hallpass {

/// Opens addresses that are not public to some hosts.
struct InternalEntry {
  std::optional<RuleSet> hosts;  ///< Parsed as a deny list is, so no port means every port. Unset: any host.
  std::vector<Network> networks;
};

/// The operator's bounds on every grant.
struct Policy {
  Duration max_ttl = std::chrono::hours(24);
  Limits default_limits{.requests_per_second = 1000, .max_connections = 10000};
  std::optional<RuleSet> ceiling;
  RuleSet deny;
  std::vector<InternalEntry> internal;
  bool lockdown = false;
  bool inspect = false;
  /// Where each secret may go, by its name. Parsed as a deny list is. A policy is recorded, so it holds no value.
  std::map<std::string, RuleSet> secret_hosts;
};

}  // namespace hallpass
