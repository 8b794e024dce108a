#include "proxy/gateway/reception.hpp"

#include <array>
#include <cerrno>

#include "grants/host_ports.hpp"
#include "proxy/entry/ways_in.hpp"
#include "proxy/gateway/name_service.hpp"
#include "proxy/net/socket_address.hpp"
#include "proxy/wire/dns_message.hpp"

namespace hallpass::gateway {
namespace {

constexpr int datagrams_per_turn = 64;
constexpr std::uint16_t dns_port = 53;

/// Taken once, when a connection is accepted, so that it can never pass to the next task at its address.
/// A sandbox has no token to add, so `token_missing` and its 407 would mislead it.
Credential credential_of(const std::shared_ptr<const PublishedGrant>& holder) {
  if (!holder) return std::unexpected(Reason::source_not_allowed);
  return holder->grant.token_hash;
}

std::shared_ptr<const PublishedGrant> holder_of(const Site& site, const Endpoint& client) {
  return site.services.registry.holder_of(client.address, site.services.clock.now());
}

void take_redirected(Site& site, Gateway& gateway, const Endpoint& listener, Descriptor accepted,
                     const Endpoint& client) {
  Redirected redirected;
  std::shared_ptr<const PublishedGrant> holder;
  if (gateway.settings().serves(client.address)) {
    redirected.original = original_destination(accepted, listener);
    holder = holder_of(site, client);
  }
  if (redirected.original && gateway.settings().synthetic.contains(redirected.original->address)) {
    redirected.synthetic = true;
    if (holder) redirected.name = gateway.name_at(client.address, holder->grant.id, redirected.original->address);
  }
  Session::start(site, std::move(accepted), client, credential_of(holder), Via::gateway,
                 [redirected](Session& session) { return serve_redirected(session, redirected); });
}

void take_dns_stream(Site& site, Gateway& gateway, Descriptor accepted, const Endpoint& client) {
  if (!gateway.settings().serves(client.address)) return;
  Session::start(site, std::move(accepted), client, credential_of(holder_of(site, client)), Via::dns,
                 [&gateway](Session& session) { return serve_queries(session, gateway); });
}

/// A port of the host is decided as localhost, unless the grant has only its address, or that is another.
Host name_of_host_port(const Site& site, const RunGateway& run, const Endpoint& port, const Endpoint& client) {
  const auto allows = [&](const Host& host) {
    const Attempt attempt{
        .via = Via::gateway, .client = client, .credential = run.owner(), .destination = Destination{host, port.port}};
    const Decision decision = site.gate.foresee(attempt);
    return decision.allowed() && decision.would_deny == Reason::allowed;
  };
  Host literal = Host::of(port.address);
  if (std::ranges::count(loopback_addresses(), port.address) == 0) return literal;
  return !allows(localhost()) && allows(literal) ? literal : localhost();
}

void take_from_run(Site& site, const std::shared_ptr<RunGateway>& run, const Endpoint& listener, Descriptor accepted,
                   const Endpoint& client) {
  Redirected redirected{.original = original_destination(accepted, listener)};
  if (!redirected.original) {
    redirected = {.original = listener, .name = name_of_host_port(site, *run, listener, client)};
  } else if (redirected.original->port == dns_port) {
    return Session::start(site, std::move(accepted), client, run->owner(), Via::dns,
                          [run](Session& session) { return serve_queries(session, *run); });
  } else if (run->is_synthetic(redirected.original->address)) {
    redirected.synthetic = true;
    redirected.name = run->name_at(redirected.original->address);
  }
  Session::start(site, std::move(accepted), client, run->owner(), Via::gateway,
                 [redirected](Session& session) { return serve_redirected(session, redirected); });
}

/// Takes one loop's share of the queries to a datagram socket, and sends each its reply.
class Responder final : public net::Waiter {
 public:
  /// Gives nothing for a sender that gets no reply. It keeps the address book alive.
  using Identify = std::function<std::optional<Credential>(const Endpoint&)>;

  /// Null if the loop cannot watch the socket.
  static std::unique_ptr<Responder> start(Site& site, AddressBook& book,
                                          const std::shared_ptr<const net::Listener>& socket, Identify identify) {
    auto responder = std::make_unique<Responder>(site, book, socket, std::move(identify));
    return site.loop.watch(socket->descriptor.get(), *responder, false) ? std::move(responder) : nullptr;
  }

  Responder(Site& site, AddressBook& book, std::shared_ptr<const net::Listener> socket, Identify identify)
      : site_(site), book_(book), socket_(std::move(socket)), identify_(std::move(identify)) {}
  ~Responder() override { site_.loop.unwatch(socket_->descriptor.get()); }

  void wake() override {
    const int socket = socket_->descriptor.get();
    std::array<char, wire::dns::max_query_size> buffer{};
    for (int i = 0; i < datagrams_per_turn; ++i) {
      net::SocketAddress client;
      const long size = ::recvfrom(socket, buffer.data(), buffer.size(), 0, client.data(), &client.size());
      if (size < 0 && errno == EAGAIN) return;
      if (size < 0) continue;
      const Endpoint asker = client.endpoint();
      const std::optional<Credential> credential = identify_(asker);
      if (!credential) continue;
      const std::string_view query(buffer.data(), static_cast<std::size_t>(size));
      // Any thread may call it. An empty text is no reply.
      auto reply = [open = std::weak_ptr(socket_), client](const std::string& text) mutable {
        const auto own = open.lock();
        // A reply that finds no room is lost like any datagram, and the client asks again.
        if (own && !text.empty())
          ::sendto(own->descriptor.get(), text.data(), text.size(), 0, client.data(), client.size());
      };
      answer_query(book_, site_.gate, query, asker, *credential, std::move(reply));
    }
    site_.loop.wake_next_turn(*this);
  }

 private:
  Site& site_;
  AddressBook& book_;
  std::shared_ptr<const net::Listener> socket_;
  Identify identify_;
};

}  // namespace

std::vector<std::unique_ptr<net::Waiter>> receive(Site& site, Gateway& gateway, const Sockets& sockets) {
  std::vector<std::unique_ptr<net::Waiter>> watchers;
  for (const auto& socket : sockets.redirected) {
    const auto take = std::bind_front(take_redirected, std::ref(site), std::ref(gateway), socket->endpoint);
    watchers.push_back(net::Acceptor::start(site.loop, socket, take));
  }
  for (const auto& socket : sockets.dns_streams) {
    const auto take = std::bind_front(take_dns_stream, std::ref(site), std::ref(gateway));
    watchers.push_back(net::Acceptor::start(site.loop, socket, take));
  }
  const auto identify = [&site, &gateway](const Endpoint& asker) -> std::optional<Credential> {
    if (!gateway.settings().serves(asker.address)) return std::nullopt;
    return credential_of(holder_of(site, asker));
  };
  for (const auto& socket : sockets.dns_datagrams)
    watchers.push_back(Responder::start(site, gateway, socket, identify));
  return watchers;
}

std::vector<std::unique_ptr<net::Waiter>> receive(Site& site, const std::shared_ptr<RunGateway>& run,
                                                  const Sockets& sockets) {
  std::vector<std::unique_ptr<net::Waiter>> watchers;
  for (const auto& socket : sockets.redirected) {
    const auto take = std::bind_front(take_from_run, std::ref(site), run, socket->endpoint);
    watchers.push_back(net::Acceptor::start(site.loop, socket, take));
  }
  const auto identify = [run](const Endpoint&) { return std::optional<Credential>(run->owner()); };
  for (const auto& socket : sockets.dns_datagrams) watchers.push_back(Responder::start(site, *run, socket, identify));
  return watchers;
}

}  // namespace hallpass::gateway
