#include "proxy/gateway/reception.hpp"

#include <array>
#include <cerrno>

#include "proxy/entry/ways_in.hpp"
#include "proxy/gateway/name_service.hpp"
#include "proxy/net/socket_address.hpp"
#include "proxy/wire/dns_message.hpp"

namespace hallpass::gateway {
namespace {

constexpr int datagrams_per_turn = 64;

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
  Session::start(site, std::move(accepted), client, credential_of(holder),
                 [redirected](Session& session) { return serve_redirected(session, redirected); });
}

void take_dns_stream(Site& site, Gateway& gateway, Descriptor accepted, const Endpoint& client) {
  if (!gateway.settings().serves(client.address)) return;
  Session::start(site, std::move(accepted), client, credential_of(holder_of(site, client)),
                 [&gateway](Session& session) { return serve_queries(session, gateway); });
}

/// Takes one loop's share of the queries to a datagram socket, and sends each its reply.
class Responder final : public net::Waiter {
 public:
  Responder(Site& site, Gateway& gateway, std::shared_ptr<const net::Listener> socket)
      : site_(site), gateway_(gateway), socket_(std::move(socket)) {}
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
      if (!gateway_.settings().serves(asker.address)) continue;
      const std::string_view query(buffer.data(), static_cast<std::size_t>(size));
      // Any thread may call it. An empty text is no reply.
      auto reply = [open = std::weak_ptr(socket_), client](const std::string& text) mutable {
        const auto own = open.lock();
        // A reply that finds no room is lost like any datagram, and the client asks again.
        if (own && !text.empty())
          ::sendto(own->descriptor.get(), text.data(), text.size(), 0, client.data(), client.size());
      };
      answer_query(gateway_, site_.gate, query, asker, credential_of(holder_of(site_, asker)), std::move(reply));
    }
    site_.loop.wake_next_turn(*this);
  }

 private:
  Site& site_;
  Gateway& gateway_;
  std::shared_ptr<const net::Listener> socket_;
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
  for (const auto& socket : sockets.dns_datagrams) {
    auto& responder = watchers.emplace_back(std::make_unique<Responder>(site, gateway, socket));
    if (!site.loop.watch(socket->descriptor.get(), *responder, false)) responder.reset();
  }
  return watchers;
}

}  // namespace hallpass::gateway
