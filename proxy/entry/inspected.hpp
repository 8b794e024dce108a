#pragma once

#include "proxy/session/session.hpp"

namespace hallpass {

/// Answers the ClientHello in the session's input, which the gate has accepted, and serves the requests inside.
net::Task<Next> serve_inspected(Session& session, HttpTunnel& tunnel);

}  // namespace hallpass
