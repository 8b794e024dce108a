#pragma once

#include <string>

#include "grants/rules/rule_set.hpp"

namespace hallpass {

/// Another HTTP proxy through which allowed traffic leaves.
struct UpstreamProxy {
  Destination proxy;
  std::string authorization;  ///< The value of Proxy-Authorization for it, or empty.
  RuleSet except;             ///< Reached directly. Parsed as a deny list is, so no port means every port.
  bool send_name = false;     ///< It is sent the name, and resolves and guards in our place.
};

}  // namespace hallpass
