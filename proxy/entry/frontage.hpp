#pragma once

#include "proxy/session/session.hpp"

namespace hallpass {

/// Takes a new session through what its listener puts before the first request: a load balancer's PROXY header, then
/// TLS. False if the connection can go no further.
net::Task<bool> pass_frontage(Session& session, const Frontage& frontage);

}  // namespace hallpass
