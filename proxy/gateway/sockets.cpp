#include "proxy/gateway/sockets.hpp"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "proxy/net/socket_address.hpp"
#include "proxy/wire/dns_message.hpp"

namespace hallpass::gateway {
namespace {

/// SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST, whose kernel headers clash with the C library's.
constexpr int original_destination_option = 80;
constexpr int datagrams_per_turn = 64;

Result<net::Listener> bind_datagrams(const Endpoint& endpoint) {
  net::SocketAddress address(endpoint);
  Descriptor socket(::socket(address.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket && ::bind(socket.get(), address.data(), address.size()) == 0) {
    return net::Listener{std::move(socket), endpoint};
  }
  const std::string cause = std::generic_category().message(errno);
  return std::unexpected(fmt::format("cannot listen on {} for UDP: {}", endpoint.text(), cause));
}

Result<void> open_all(const std::vector<Endpoint>& endpoints, Result<net::Listener> (*open)(const Endpoint&),
                      std::string_view key, Sockets::List& into) {
  for (const Endpoint& endpoint : endpoints) {
    Result<net::Listener> socket = open(endpoint);
    if (!socket) {
      // The advice after the cause is about the proxy's own setting.
      const std::string cause = socket.error().substr(0, socket.error().find(';'));
      return std::unexpected(fmt::format("{}; {} needs a free port on an address of this machine", cause, key));
    }
    into.push_back(std::make_shared<const net::Listener>(std::move(*socket)));
  }
  return {};
}

}  // namespace

Result<Sockets> open_sockets(const GatewaySettings& settings) {
  Sockets sockets;
  Result<void> opened = open_all(settings.listen, net::listen_on, "gateway.listen", sockets.redirected);
  if (opened) opened = open_all(settings.dns, net::listen_on, "gateway.dns", sockets.dns_streams);
  if (opened) opened = open_all(settings.dns, bind_datagrams, "gateway.dns", sockets.dns_datagrams);
  if (!opened) return std::unexpected(opened.error());
  return sockets;
}

std::optional<Endpoint> original_destination(const Descriptor& accepted, const Endpoint& listener) {
  net::SocketAddress address;
  const int level = listener.address.is_v4() ? IPPROTO_IP : IPPROTO_IPV6;
  if (::getsockopt(accepted.get(), level, original_destination_option, address.data(), &address.size()) != 0) {
    return std::nullopt;
  }
  const Endpoint original = address.endpoint();
  if (original == listener || original.port == 0) return std::nullopt;
  return original;
}

Responder::Responder(net::Loop& loop, std::shared_ptr<const net::Listener> socket, Handler handler)
    : loop_(loop), socket_(std::move(socket)), handler_(std::move(handler)) {}

std::unique_ptr<Responder> Responder::start(net::Loop& loop, std::shared_ptr<const net::Listener> socket,
                                            Handler handler) {
  std::unique_ptr<Responder> responder(new Responder(loop, std::move(socket), std::move(handler)));
  if (!loop.watch(responder->socket_->descriptor.get(), *responder, false)) return nullptr;
  return responder;
}

Responder::~Responder() { loop_.unwatch(socket_->descriptor.get()); }

void Responder::wake() {
  const int socket = socket_->descriptor.get();
  std::array<char, wire::dns::max_query_size> buffer{};
  for (int i = 0; i < datagrams_per_turn; ++i) {
    net::SocketAddress client;
    const long size = ::recvfrom(socket, buffer.data(), buffer.size(), 0, client.data(), &client.size());
    if (size < 0 && errno == EAGAIN) return;
    if (size < 0) continue;
    auto reply = [open = std::weak_ptr(socket_), client](const std::string& text) mutable {
      const auto own = open.lock();
      // A reply that finds no room is lost like any datagram, and the client asks again.
      if (own && !text.empty())
        ::sendto(own->descriptor.get(), text.data(), text.size(), 0, client.data(), client.size());
    };
    handler_({buffer.data(), static_cast<std::size_t>(size)}, client.endpoint(), std::move(reply));
  }
  loop_.wake_next_turn(*this);
}

}  // namespace hallpass::gateway
