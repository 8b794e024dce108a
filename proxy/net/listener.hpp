#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/files/descriptor.hpp"
#include "grants/rules/address.hpp"
#include "proxy/net/loop.hpp"

namespace hallpass::net {

/// Its connections are reset unless Socket::close ends them, so that no client takes a crash for the end of a reply.
struct Listener {
  Descriptor descriptor;
  Endpoint endpoint;  ///< As bound.
};

/// Without SO_REUSEPORT, with which another process of the same user could take connections, and tokens with them.
Result<Listener> listen_on(const Endpoint& endpoint);

/// Takes over a socket that is listening already.
Listener adopt_listener(Descriptor listening);

/// Takes one loop's share of the connections to a listener.
class Acceptor final : public Waiter {
 public:
  using Handler = std::function<void(Descriptor, const Endpoint& client)>;

  /// Null if the loop cannot watch the listener. It keeps `spares` descriptors for when the process has no others.
  static std::unique_ptr<Acceptor> start(Loop& loop, std::shared_ptr<const Listener> listener, Handler handler,
                                         std::size_t spares = 0);
  ~Acceptor() override;

  void wake() override;

 private:
  Acceptor(Loop& loop, std::shared_ptr<const Listener> listener, Handler handler, std::size_t spares);
  void accept_some();
  void keep_spares();

  Loop& loop_;
  std::shared_ptr<const Listener> listener_;
  Handler handler_;
  std::size_t spares_wanted_;
  std::vector<Descriptor> spares_;
  Timer pause_{*this};
};

}  // namespace hallpass::net
