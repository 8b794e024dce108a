#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "grants/terms/gateway.hpp"

// Scripts for `nft -f`. Each replaces a table of its own in one transaction, and no other table can undo its drops.
namespace hallpass::gateway {

/// Where sandboxes reach one of the proxy's ordinary listeners. Nothing if it is not on their side.
std::optional<Endpoint> seen_by_sandboxes(const GatewaySettings& settings, const Endpoint& proxy_listener);

/// Turns the sandboxes' TCP and DNS to the gateway, and drops whatever else they send.
/// Those of `proxy_listeners` that are on the sandboxes' side stay reachable, for delegated tokens.
std::string gateway_ruleset(const GatewaySettings& settings, std::span<const Endpoint> proxy_listeners);

/// Lets only the user `uid` out of the network namespace.
std::string sidecar_ruleset(std::uint32_t uid);

}  // namespace hallpass::gateway
