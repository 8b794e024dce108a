#pragma once

#include "proxy/gateway/gateway.hpp"
#include "proxy/gateway/sockets.hpp"
#include "proxy/session/connection.hpp"

namespace hallpass::gateway {

/// Serves one worker's share of a gateway's sockets while it lives. `site` and `gateway` outlive its connections.
class Reception {
 public:
  /// Null if the loop cannot watch the sockets.
  static std::unique_ptr<Reception> start(Site& site, Gateway& gateway, const Sockets& sockets);

 private:
  Reception(Site& site, Gateway& gateway) : site_(site), gateway_(gateway) {}

  void take_redirected(Descriptor accepted, const Endpoint& client, const Endpoint& listener);
  void take_dns_stream(Descriptor accepted, const Endpoint& client);
  void take_datagram(std::string_view message, const Endpoint& client, Responder::Reply reply);
  std::shared_ptr<const PublishedGrant> holder_of(const Endpoint& client) const;

  Site& site_;
  Gateway& gateway_;
  std::vector<std::unique_ptr<net::Waiter>> watchers_;
};

}  // namespace hallpass::gateway
