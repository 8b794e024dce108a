#pragma once

#include "proxy/session/session.hpp"

namespace hallpass {

/// Serves a connection that began as SOCKS5. The token is the password.
net::Task<Next> serve_socks5(Session& session);

}  // namespace hallpass
