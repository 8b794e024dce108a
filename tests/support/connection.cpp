#include "tests/support/connection.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

namespace hallpass::test {
namespace {

union SocketAddress {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

[[noreturn]] void fail(std::string_view what) {
  throw ConnectionError(fmt::format("{}: {}", what, std::generic_category().message(errno)));
}

SocketAddress loopback(const std::string& address, std::uint16_t port) {
  SocketAddress result{};
  if (address == "::1") {
    result.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
    return result;
  }
  result.v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
  if (!address.starts_with("127.") || ::inet_pton(AF_INET, address.c_str(), &result.v4.sin_addr) != 1) {
    throw std::invalid_argument("tests stay on loopback, and this is not: " + address);
  }
  return result;
}

Descriptor stream_socket(int family) {
  Descriptor socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (socket.get() < 0) fail("socket");
  return socket;
}

void enable(const Descriptor& socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

/// Puts the result of a TLS call in the terms of recv and send.
ssize_t as_system_call(ssl_st* tls, int result) {
  if (result > 0) return result;
  const int error = SSL_get_error(tls, result);
  if (error == SSL_ERROR_ZERO_RETURN) return 0;
  errno = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? EAGAIN : ECONNRESET;
  return -1;
}

}  // namespace

void allow_many_descriptors() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  const Descriptor old(std::exchange(number_, std::exchange(other.number_, -1)));
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

Descriptor bound_socket(const std::string& address, std::uint16_t port) {
  const SocketAddress local = loopback(address, port);
  Descriptor socket = stream_socket(local.any.sa_family);
  if (port != 0) enable(socket, SOL_SOCKET, SO_REUSEADDR);
  if (::bind(socket.get(), &local.any, sizeof local) != 0) fail("bind to " + address);
  return socket;
}

std::uint16_t local_port(const Descriptor& socket) {
  SocketAddress local{};
  socklen_t size = sizeof local;
  if (::getsockname(socket.get(), &local.any, &size) != 0) fail("getsockname");
  return ntohs(local.any.sa_family == AF_INET ? local.v4.sin_port : local.v6.sin6_port);
}

std::string HttpMessage::target() const {
  const std::size_t start = head.find(' ') + 1;
  return head.substr(start, head.find(' ', start) - start);
}

int HttpMessage::status() const { return head.starts_with("HTTP/") ? std::stoi(head.substr(9, 3)) : 0; }

std::optional<std::string> HttpMessage::field(std::string_view name) const {
  const std::string prefix = fmt::format("\r\n{}:", name);
  std::optional<std::string> values;
  for (std::size_t at = head.find('\r'); at != std::string::npos; at = head.find('\r', at + 1)) {
    if (::strncasecmp(&head[at], prefix.c_str(), prefix.size()) != 0) continue;
    const std::size_t start = head.find_first_not_of(" \t", at + prefix.size());
    const std::string value = head.substr(start, head.find('\r', start) - start);
    values = values ? *values + ", " + value : value;
  }
  return values;
}

Connection::Connection(Descriptor socket, int cancel) : socket_(std::move(socket)), cancel_(cancel) {
  ::fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
  enable(socket_, IPPROTO_TCP, TCP_NODELAY);
}

Connection Connection::dial(const std::string& address, std::uint16_t port, const std::string& from) {
  const SocketAddress remote = loopback(address, port);
  Descriptor socket = from.empty() ? stream_socket(remote.any.sa_family) : bound_socket(from, 0);
  if (::connect(socket.get(), &remote.any, sizeof remote) != 0) fail("connect to " + address);
  return Connection(std::move(socket));
}

Connection Connection::dial_unix(const std::filesystem::path& path) {
  sockaddr_un remote{.sun_family = AF_UNIX};
  path.native().copy(remote.sun_path, sizeof remote.sun_path - 1);
  Descriptor socket = stream_socket(AF_UNIX);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&remote), sizeof remote) != 0) fail(path.native());
  return Connection(std::move(socket));
}

void Connection::accept_tls(ssl_ctx_st* context) {
  // OpenSSL writes without MSG_NOSIGNAL.
  std::signal(SIGPIPE, SIG_IGN);
  tls_.reset(SSL_new(context), SSL_free);
  SSL_set_fd(tls_.get(), socket_.get());
  SSL_set_accept_state(tls_.get());
}

void Connection::connect_tls(const std::string& name, const std::filesystem::path& roots) {
  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  if (SSL_CTX_load_verify_file(context.get(), roots.c_str()) != 1) throw std::runtime_error("no roots");
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context.get()), X509_V_FLAG_X509_STRICT);
  accept_tls(context.get());
  SSL_set_connect_state(tls_.get());
  SSL_set_tlsext_host_name(tls_.get(), name.c_str());
  SSL_set1_host(tls_.get(), name.c_str());
}

bool Connection::ready(short events, std::chrono::milliseconds time) const {
  std::array<pollfd, 2> watched{{{.fd = socket_.get(), .events = events}, {.fd = cancel_, .events = POLLIN}}};
  while (::poll(watched.data(), watched.size(), static_cast<int>(time.count())) < 0) {
    if (errno != EINTR) fail("poll");
  }
  if (watched[1].revents != 0) throw ConnectionError("the test has ended");
  return watched[0].revents != 0;
}

void Connection::await(short events) const {
  if (ready(events, patience)) return;
  if (events == POLLOUT) throw ConnectionError("the peer does not read");
  throw ConnectionError("the peer keeps silent, after: " + buffer_.substr(0, 300));
}

bool Connection::try_send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent =
        tls_ ? as_system_call(tls_.get(), SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size())))
             : ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent > 0) {
      bytes.remove_prefix(sent);
    } else if (sent < 0 && errno == EAGAIN) {
      await(POLLOUT);
    } else {
      return false;
    }
  }
  return true;
}

Connection& Connection::send(std::string_view bytes) {
  if (!try_send(bytes)) fail("send");
  return *this;
}

void Connection::send_until_full() {
  const std::string block(65536, 'x');
  while (ready(POLLOUT, std::chrono::milliseconds(300))) {
    if (::send(socket_.get(), block.data(), block.size(), MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && errno != EAGAIN) return;
  }
}

void Connection::finish_sending() { ::shutdown(socket_.get(), SHUT_WR); }

void Connection::close() { socket_ = Descriptor(); }

void Connection::reset() {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  close();
}

bool Connection::fill() {
  std::array<char, 65536> block;
  while (!ended_) {
    const ssize_t got = tls_ ? as_system_call(tls_.get(), SSL_read(tls_.get(), block.data(), block.size()))
                             : ::recv(socket_.get(), block.data(), block.size(), 0);
    if (got > 0) {
      buffer_.append(block.data(), got);
      return true;
    }
    if (got < 0 && errno == EAGAIN) {
      await(POLLIN);
    } else {
      ended_ = true;
      was_reset_ = got < 0;
    }
  }
  return false;
}

void Connection::need_more() {
  if (fill()) return;
  throw ConnectionError(fmt::format("the peer {}, after: {:.300}", was_reset_ ? "reset" : "closed", buffer_));
}

std::string Connection::take(std::size_t count) {
  std::string taken = buffer_.substr(0, count);
  buffer_.erase(0, count);
  return taken;
}

std::string Connection::read_some() {
  if (buffer_.empty()) fill();
  return take(buffer_.size());
}

std::string Connection::read(std::size_t count) {
  while (buffer_.size() < count) need_more();
  return take(count);
}

std::string Connection::read_until(std::string_view mark) {
  while (!buffer_.contains(mark)) need_more();
  return take(buffer_.find(mark) + mark.size());
}

std::string Connection::read_to_end() {
  while (!ended_) fill();
  return take(buffer_.size());
}

bool Connection::ends_in_reset() {
  read_to_end();
  return was_reset_;
}

bool Connection::stays_quiet(std::chrono::milliseconds time) {
  return buffer_.empty() && !ended_ && !ready(POLLIN, time);
}

HttpMessage Connection::read_head() { return {.head = read_until("\r\n\r\n")}; }

std::string Connection::read_chunks() {
  std::string body;
  while (const std::size_t size = std::stoul(read_until("\r\n"), nullptr, 16)) {
    body += read(size);
    if (read(2) != "\r\n") throw std::invalid_argument("a chunk is longer than it says");
  }
  for (std::string trailer; trailer != "\r\n";) trailer = read_until("\r\n");
  return body;
}

HttpMessage Connection::read_body(HttpMessage message) {
  const int status = message.status();
  if (status / 100 == 1 || status == 204 || status == 304) return message;
  if (message.field("Transfer-Encoding")) {
    message.body = read_chunks();
  } else if (const auto length = message.field("Content-Length")) {
    message.body = read(std::stoul(*length));
  } else if (status != 0) {
    message.body = read_to_end();
    if (was_reset_) throw ConnectionError("the peer reset before the end of the body");
  }
  return message;
}

std::string chunk(std::string_view data) { return fmt::format("{:x}\r\n{}\r\n", data.size(), data); }

}  // namespace hallpass::test
