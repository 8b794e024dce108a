#pragma once

#include <array>

#include "proxy/session/session.hpp"
#include "proxy/wire/socks5.hpp"

// The protocols that share the proxy's listeners with HTTP.
namespace hallpass {

/// The token is the password.
net::Task<Next> serve_socks5(Session& session);

struct ListenerProtocol {
  char first_byte;  ///< No HTTP request starts with it.
  net::Task<Next> (*serve)(Session&);
};

inline constexpr std::array listener_protocols{
    ListenerProtocol{wire::socks5::version, serve_socks5},
};

}  // namespace hallpass
