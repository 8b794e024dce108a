#include "proxy/gateway/reception.hpp"

#include <algorithm>

#include "proxy/entry/gateway.hpp"
#include "proxy/gateway/name_service.hpp"

namespace hallpass::gateway {
namespace {

/// Taken once, when a connection is accepted, so that it can never pass to the next task at its address.
/// A sandbox has no token to add, so `token_missing` and its 407 would mislead it.
Credential credential_of(const std::shared_ptr<const PublishedGrant>& holder) {
  if (!holder) return std::unexpected(Reason::source_not_allowed);
  return holder->grant.token_hash;
}

}  // namespace

std::unique_ptr<Reception> Reception::start(Site& site, Gateway& gateway, const Sockets& sockets) {
  std::unique_ptr<Reception> reception(new Reception(site, gateway));
  Reception* self = reception.get();
  auto& watchers = reception->watchers_;
  for (const auto& socket : sockets.redirected) {
    auto take = [self, listener = socket->endpoint](Descriptor accepted, const Endpoint& client) {
      self->take_redirected(std::move(accepted), client, listener);
    };
    watchers.push_back(net::Acceptor::start(site.loop, socket, take));
  }
  for (const auto& socket : sockets.dns_streams) {
    watchers.push_back(net::Acceptor::start(site.loop, socket, std::bind_front(&Reception::take_dns_stream, self)));
  }
  for (const auto& socket : sockets.dns_datagrams) {
    watchers.push_back(Responder::start(site.loop, socket, std::bind_front(&Reception::take_datagram, self)));
  }
  if (std::ranges::any_of(watchers, [](const auto& watcher) { return !watcher; })) return nullptr;
  return reception;
}

void Reception::take_redirected(Descriptor accepted, const Endpoint& client, const Endpoint& listener) {
  Redirected redirected;
  std::shared_ptr<const PublishedGrant> holder;
  if (gateway_.settings().serves(client.address)) {
    redirected.original = original_destination(accepted, listener);
    holder = holder_of(client);
  }
  if (redirected.original && gateway_.settings().synthetic.contains(redirected.original->address)) {
    redirected.synthetic = true;
    if (holder) redirected.name = gateway_.name_at(client.address, holder->grant.id, redirected.original->address);
  }
  Session::start(site_, std::move(accepted), client, credential_of(holder),
                 [redirected](Session& session) { return serve_redirected(session, redirected); });
}

void Reception::take_dns_stream(Descriptor accepted, const Endpoint& client) {
  if (!gateway_.settings().serves(client.address)) return;
  Session::start(site_, std::move(accepted), client, credential_of(holder_of(client)),
                 [&gateway = gateway_](Session& session) { return serve_queries(session, gateway); });
}

void Reception::take_datagram(std::string_view message, const Endpoint& client, Responder::Reply reply) {
  if (!gateway_.settings().serves(client.address)) return;
  answer_query(gateway_, site_.gate, message, client, credential_of(holder_of(client)), std::move(reply));
}

std::shared_ptr<const PublishedGrant> Reception::holder_of(const Endpoint& client) const {
  return site_.services.registry.holder_of(client.address, site_.services.clock.now());
}

}  // namespace hallpass::gateway
