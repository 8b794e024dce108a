#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "grants/rules/address.hpp"

namespace hallpass {

/// Where a gateway takes the redirected traffic of sandboxes.
struct GatewaySettings {
  // Each has one endpoint for every address family of `subnets`.
  std::vector<Endpoint> listen;
  std::vector<Endpoint> dns;
  std::vector<Network> subnets;                          ///< None overlaps another.
  std::vector<std::string> interfaces;                   ///< Links that carry only sandboxes. A name may end in "*".
  Network synthetic = *Network::parse("198.18.0.0/15");  ///< IPv4, with a prefix of at most 16 bits.

  bool serves(const Address& source) const {
    return std::ranges::any_of(subnets, [&](const Network& subnet) { return subnet.contains(source); });
  }
  bool operator==(const GatewaySettings&) const = default;
};

}  // namespace hallpass
