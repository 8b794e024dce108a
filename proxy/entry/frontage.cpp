#include "proxy/entry/frontage.hpp"

#include <algorithm>

#include "proxy/tls/handshake.hpp"
#include "proxy/wire/proxy_protocol.hpp"

namespace hallpass {
namespace {

/// A balancer must send the header. If it could leave it out, its clients could send one of their own.
net::Task<bool> read_proxy_header(Session& session) {
  net::Timer deadline(session);
  deadline.start(session.loop(), session.first_request_time_left());
  for (;;) {
    const auto header = wire::parse_proxy_header(session.input);
    if (!header) {
      session.site.gate.refuse_now({.via = Via::http, .client = session.address}, header.error());
      co_return false;
    }
    if (header->size > 0) {
      session.input.erase(0, header->size);
      if (header->client) session.comes_from(*header->client);
      co_return true;
    }
    const net::Status status = session.receive();
    if (status == net::Status::ok) continue;
    if (status != net::Status::blocked || deadline.expired()) co_return false;
    co_await session.woken();
  }
}

}  // namespace

net::Task<bool> pass_frontage(Session& session, const Frontage& frontage) {
  const auto holds_peer = [&](const Network& network) { return network.contains(session.address.address); };
  if (std::ranges::any_of(frontage.proxy_protocol_from, holds_peer)) {
    const bool announced = co_await read_proxy_header(session);
    if (!announced) co_return false;
  }
  if (!frontage.identity) co_return true;
  tls::Ssl connection = frontage.identity->accept();
  Result<tls::Secured> secured =
      co_await tls::shake_hands(session, connection, session.client, session.input, session.first_request_time_left());
  if (secured) session.client = std::move(secured->socket);
  co_return secured.has_value();
}

}  // namespace hallpass
