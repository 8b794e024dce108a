#pragma once

#include <array>

#include "proxy/session/session.hpp"
#include "proxy/wire/socks5.hpp"

// The ways in other than HTTP, which session/http.hpp has.
namespace hallpass {

/// Takes a new session through what its listener puts before the first request: a load balancer's PROXY header, then
/// TLS. False if the connection can go no further.
net::Task<bool> pass_frontage(Session& session, const Frontage& frontage);

/// Answers the ClientHello in the session's input, which the gate has accepted, and serves the requests inside.
net::Task<Next> serve_inspected(Session& session, HttpTunnel& tunnel);

/// What a gateway knows of a connection before it has read any of it.
struct Redirected {
  std::optional<Endpoint> original;  ///< Unset if it was not redirected, or is from outside the subnets.
  bool synthetic = false;            ///< Its address only ever stands for a name.
  std::optional<Host> name;          ///< That name, unless it is forgotten.
};

/// Serves a connection of a sandbox that takes the gateway for its destination. `redirected` outlives the task.
net::Task<Next> serve_redirected(Session& session, const Redirected& redirected);

/// The token is the password.
net::Task<Next> serve_socks5(Session& session);

/// A protocol that shares the proxy's listeners with HTTP.
struct ListenerProtocol {
  char first_byte;  ///< No HTTP request starts with it.
  net::Task<Next> (*serve)(Session&);
};

inline constexpr std::array listener_protocols{
    ListenerProtocol{wire::socks5::version, serve_socks5},
};

}  // namespace hallpass
