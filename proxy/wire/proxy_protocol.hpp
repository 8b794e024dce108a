#pragma once

#include <expected>
#include <optional>
#include <string_view>

#include "grants/reason.hpp"
#include "grants/rules/address.hpp"

namespace hallpass::wire {

/// What a load balancer sends ahead of a client's bytes: HAProxy's PROXY protocol, version 1 or 2.
struct ProxyHeader {
  std::size_t size = 0;            ///< 0 while more is needed.
  std::optional<Endpoint> client;  ///< Unset if the balancer speaks for itself, as in a health check.
};

/// Reads the header at the start of `input`. Anything else is `bad_request`.
std::expected<ProxyHeader, Reason> parse_proxy_header(std::string_view input);

}  // namespace hallpass::wire
