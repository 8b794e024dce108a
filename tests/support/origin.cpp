#include "tests/support/origin.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <utility>

namespace hallpass::test {

Origin::Origin(Script script, const OriginOptions& options)
    : script_(std::move(script)),
      tls_(options.tls),
      listener_(bound_socket(options.address, options.port)),
      stop_(::eventfd(0, EFD_CLOEXEC)),
      port_(local_port(listener_)) {
  if (::listen(listener_.get(), SOMAXCONN) != 0) throw std::runtime_error("cannot listen on " + options.address);
  acceptor_ = std::thread([this] { accept_all(); });
}

Origin::~Origin() {
  ::eventfd_write(stop_.get(), 1);
  acceptor_.join();
}

void Origin::accept_all() {
  std::vector<std::thread> players;
  std::array<pollfd, 2> watched{{{.fd = listener_.get(), .events = POLLIN}, {.fd = stop_.get(), .events = POLLIN}}};
  while (watched[1].revents == 0) {
    if (::poll(watched.data(), watched.size(), -1) <= 0 || watched[0].revents == 0) continue;
    const int socket = ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    if (socket < 0) continue;
    ++connections_;
    players.emplace_back([this, socket] { play(Descriptor(socket)); });
  }
  for (std::thread& player : players) player.join();
}

void Origin::play(Descriptor socket) {
  try {
    Connection peer(std::move(socket), stop_.get());
    if (tls_ != nullptr) peer.accept_tls(tls_->context());
    script_(peer);
  } catch (const ConnectionError&) {  // NOLINT(bugprone-empty-catch): a peer may leave at any point of a script.
  }
  ++finished_;
}

void echo(Connection& peer) {
  for (std::string bytes = peer.read_some(); !bytes.empty(); bytes = peer.read_some()) peer.send(bytes);
}

std::string ok_reply(std::string_view body, std::string_view fields) {
  return fmt::format("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n{}\r\n{}", body.size(), fields, body);
}

Website::Website(const OriginOptions& options) : origin_([this](Connection& client) { serve(client); }, options) {}

std::vector<HttpMessage> Website::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

void Website::serve(Connection& client) {
  const std::string number = fmt::format("X-Connection: {}\r\n", ++numbers_);
  for (;;) {
    const HttpMessage request = client.read_message();
    {
      const std::lock_guard lock(mutex_);
      requests_.push_back(request);
    }
    client.send(ok_reply(request.target(), number));
  }
}

DeadPort::DeadPort(Manner manner, const OriginOptions& options) : socket_(bound_socket(options.address, options.port)) {
  if (manner == Manner::refuses) return;
  // Linux drops a SYN while the queue of connections to accept is full, and a backlog of 0 holds one.
  if (::listen(socket_.get(), 0) != 0) throw std::runtime_error("cannot listen on " + options.address);
  filler_ = Connection::dial(options.address, port());
}

}  // namespace hallpass::test
