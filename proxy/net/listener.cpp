#include "proxy/net/listener.hpp"

#include <fcntl.h>
#include <netinet/tcp.h>

#include <cerrno>

#include "base/system.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/net/socket_address.hpp"

namespace hallpass::net {
namespace {

constexpr int accepts_per_turn = 32;
constexpr int backlog = 65535;  // The kernel lowers it to net.core.somaxconn.
constexpr Duration pause_without_resources{50};

}  // namespace

Result<Listener> listen_on(const Endpoint& endpoint) {
  SocketAddress address(endpoint);
  Descriptor descriptor(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int socket = descriptor.get();
  const int on = 1;
  if (descriptor) set_reset_on_close(descriptor, true);
  // Accepted sockets inherit TCP_NODELAY.
  const bool listening = descriptor && ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
                         ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0 &&
                         ::bind(socket, address.data(), address.size()) == 0 && ::listen(socket, backlog) == 0 &&
                         ::getsockname(socket, address.data(), &address.size()) == 0;
  if (!listening) {
    return std::unexpected(system_fault("listen on " + endpoint.text()).error() +
                           "; choose another address with --listen or the `listen` setting");
  }
  return Listener{std::move(descriptor), address.endpoint()};
}

Listener adopt_listener(Descriptor listening) {
  const int on = 1;
  ::setsockopt(listening.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  set_reset_on_close(listening, true);
  ::fcntl(listening.get(), F_SETFL, O_NONBLOCK);
  SocketAddress address;
  ::getsockname(listening.get(), address.data(), &address.size());
  return {std::move(listening), address.endpoint()};
}

Acceptor::Acceptor(Loop& loop, std::shared_ptr<const Listener> listener, Handler handler, std::size_t spares)
    : loop_(loop), listener_(std::move(listener)), handler_(std::move(handler)), spares_wanted_(spares) {
  keep_spares();
}

std::unique_ptr<Acceptor> Acceptor::start(Loop& loop, std::shared_ptr<const Listener> listener, Handler handler,
                                          std::size_t spares) {
  std::unique_ptr<Acceptor> acceptor(new Acceptor(loop, std::move(listener), std::move(handler), spares));
  if (!loop.watch(acceptor->listener_->descriptor.get(), *acceptor, false)) return nullptr;
  return acceptor;
}

Acceptor::~Acceptor() { loop_.unwatch(listener_->descriptor.get()); }

void Acceptor::wake() {
  accept_some();
  keep_spares();
}

void Acceptor::keep_spares() {
  while (spares_.size() < spares_wanted_) {
    Descriptor spare(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    if (!spare) return;
    spares_.push_back(std::move(spare));
  }
}

void Acceptor::accept_some() {
  for (int i = 0; i < accepts_per_turn; ++i) {
    SocketAddress client;
    Descriptor accepted(
        ::accept4(listener_->descriptor.get(), client.data(), &client.size(), SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (accepted) {
      handler_(std::move(accepted), client.endpoint());
    } else if (errno == EAGAIN) {
      return;
    } else if (errno == EMFILE && !spares_.empty()) {
      spares_.pop_back();
    } else if (errno != ECONNABORTED) {
      pause_.start(loop_, pause_without_resources);
      return;
    }
  }
  loop_.wake_next_turn(*this);
}

}  // namespace hallpass::net
