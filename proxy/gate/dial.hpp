#pragma once

#include <expected>

#include "proxy/gate/permit.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/net/task.hpp"

namespace hallpass {

using Dialled = std::expected<net::Socket, Reason>;

/// Connects to one of the permit's addresses. They are tried in order, the next as soon as one fails or is slow,
/// and the first to answer wins (Happy Eyeballs, RFC 8305).
net::Task<Dialled> dial(net::Fiber& fiber, Permit& permit, Duration timeout);

}  // namespace hallpass
