#include "proxy/gateway/name_service.hpp"

#include "proxy/wire/dns_message.hpp"

namespace hallpass::gateway {
namespace {

using wire::dns::Code;

/// Short, so that a caching client soon learns that its grant has changed. An answer costs no look-up.
constexpr std::uint16_t ttl_seconds = 10;
/// RFC 1035 section 4.2.2.
constexpr std::size_t length_size = 2;

/// The length of the message at the start of the input, once all of it is there; 0 if none will come.
net::Task<std::size_t> read_message(Session& session) {
  net::Timer deadline(session);
  deadline.start(session.loop(), session.site.settings.request_timeout);
  for (const std::string& input = session.input;;) {
    if (input.size() >= length_size) {
      const std::size_t length =
          std::size_t{static_cast<std::uint8_t>(input[0])} << 8U | static_cast<std::uint8_t>(input[1]);
      if (length > wire::dns::max_query_size) co_return 0;
      if (input.size() >= length_size + length) co_return length;
    }
    const net::Status status = session.receive();
    if (status == net::Status::ok) continue;
    if (status != net::Status::blocked || deadline.expired() || session.site.connections.draining()) co_return 0;
    co_await session.woken();
  }
}

}  // namespace

std::string answer_query(Gateway& gateway, Gate& gate, std::string_view message, const Endpoint& client,
                         const Credential& credential) {
  const auto query = wire::dns::parse_query(message);
  if (!query) return {};
  Attempt attempt{.via = Via::dns, .client = client, .credential = credential};
  if (!query->name) {
    gate.refuse_now(std::move(attempt), Reason::bad_request);
    return reply(*query, query->fault == Code::ok ? Code::no_such_name : query->fault);
  }

  std::expected<std::string, Reason> grant;
  if (!credential || !is_own_name(*query->name)) {
    attempt.destination = Destination{*query->name, 0};
    grant = gate.admit_query(std::move(attempt));
  }
  if (!grant) return reply(*query, info(grant.error()).verdict == "deny" ? Code::no_such_name : Code::server_failure);
  // NXDOMAIN here would tell the client that the name has no A record either (RFC 8020).
  if (!query->wants_address) return reply(*query, Code::ok);
  const std::optional<Address> address = gateway.address_for(client.address, *grant, *query->name);
  return address ? reply(*query, *address, ttl_seconds) : reply(*query, Code::server_failure);
}

net::Task<Next> serve_queries(Session& session, Gateway& gateway) {
  for (;;) {
    const std::size_t length = co_await read_message(session);
    if (length == 0) co_return Next::close;
    const std::string_view message = std::string_view(session.input).substr(length_size, length);
    std::string reply = answer_query(gateway, session.site.gate, message, session.address, session.own_credential);
    session.input.erase(0, length_size + length);
    if (reply.empty()) co_return Next::close;
    reply.insert(reply.begin(), {static_cast<char>(reply.size() >> 8U), static_cast<char>(reply.size())});
    const bool sent = co_await session.send(reply);
    if (!sent) co_return Next::close;
    // One query in each turn, so that a client that pipelines cannot hold the worker.
    session.loop().wake_next_turn(session);
    co_await session.woken();
  }
}

}  // namespace hallpass::gateway
