#include <algorithm>

#include "proxy/entry/ways_in.hpp"
#include "proxy/wire/proxy_protocol.hpp"

namespace hallpass {
namespace {

/// A balancer must send the header. If it could leave it out, its clients could send one of their own.
net::Task<bool> read_proxy_header(Session& session) {
  const auto parser = [](std::string& input) {
    const auto header = wire::parse_proxy_header(input);
    if (header) input.erase(0, header->size);
    return header && header->size == 0 ? std::nullopt : std::optional(header);
  };
  Deadline deadline(session, session.first_request_time_left());
  const auto read = co_await session.read(parser, deadline);
  if (!read) co_return false;
  const auto& header = *read;
  if (!header) session.site().gate.refuse_now({.via = Via::http, .client = session.address()}, header.error());
  if (header && header->client) session.comes_from(*header->client);
  co_return header.has_value();
}

}  // namespace

net::Task<bool> pass_frontage(Session& session, const Frontage& frontage) {
  const auto holds_peer = [&](const Network& network) { return network.contains(session.address().address); };
  if (std::ranges::any_of(frontage.proxy_protocol_from, holds_peer)) {
    const bool announced = co_await read_proxy_header(session);
    if (!announced) co_return false;
  }
  if (!frontage.identity) co_return true;
  tls::Ssl connection = frontage.identity->accept();
  const Result<bool> secured = co_await session.secure_client(connection, session.first_request_time_left());
  co_return secured.has_value();
}

}  // namespace hallpass
