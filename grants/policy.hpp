#pragma once

#include <optional>
#include <vector>

#include "grants/grant.hpp"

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
};

}  // namespace hallpass
