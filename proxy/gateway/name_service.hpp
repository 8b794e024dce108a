#pragma once

#include "proxy/gateway/gateway.hpp"
#include "proxy/session/session.hpp"

// A gateway's DNS server. It has no resolver, so no query can carry anything out.
namespace hallpass::gateway {

/// The reply to one message from a sandbox, or an empty string for none. A denial is on record before it returns.
std::string answer_query(Gateway& gateway, Gate& gate, std::string_view message, const Endpoint& client,
                         const Credential& credential);

/// Serves DNS over TCP.
net::Task<Next> serve_queries(Session& session, Gateway& gateway);

}  // namespace hallpass::gateway
