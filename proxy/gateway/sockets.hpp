#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "grants/terms/gateway.hpp"
#include "proxy/net/listener.hpp"

namespace hallpass::gateway {

/// A gateway's bound sockets, which all workers share.
struct Sockets {
  using List = std::vector<std::shared_ptr<const net::Listener>>;
  List redirected;
  List dns_streams;
  List dns_datagrams;
};

Result<Sockets> open_sockets(const GatewaySettings& settings);

/// Where a connection was going before nftables turned it to `listener`. Nothing if it came there by itself.
std::optional<Endpoint> original_destination(const Descriptor& accepted, const Endpoint& listener);

/// Takes one loop's share of the datagrams to a socket, and sends each its reply.
class Responder final : public net::Waiter {
 public:
  /// Any thread may call it. An empty string is no reply.
  using Reply = std::function<void(std::string)>;
  using Handler = std::function<void(std::string_view datagram, const Endpoint& client, Reply)>;

  /// Null if the loop cannot watch the socket.
  static std::unique_ptr<Responder> start(net::Loop& loop, std::shared_ptr<const net::Listener> socket,
                                          Handler handler);
  ~Responder() override;

  void wake() override;

 private:
  Responder(net::Loop& loop, std::shared_ptr<const net::Listener> socket, Handler handler);

  net::Loop& loop_;
  std::shared_ptr<const net::Listener> socket_;
  Handler handler_;
};

}  // namespace hallpass::gateway
