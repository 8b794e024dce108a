#pragma once

#include <cstdint>
#include <expected>

#include "proxy/gate/gate.hpp"
#include "proxy/net/socket.hpp"

namespace hallpass {

using Dialled = std::expected<net::Socket, Reason>;

/// An upstream proxy can carry a plain request without a tunnel.
enum class Purpose : std::uint8_t { tunnel, plain_request };

/// Connects to one of the permit's addresses, directly or through the upstream proxy, and notes the link in the permit.
net::Task<Dialled> dial(Gate& gate, net::Fiber& fiber, Permit& permit, Purpose purpose);

/// Tells the operator the status with which the upstream proxy refused a permit's request, at most once a minute.
void report_upstream_refusal(const Permit& permit, int status);

}  // namespace hallpass
