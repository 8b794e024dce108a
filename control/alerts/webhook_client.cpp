#include "control/alerts/webhook_client.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "base/files/descriptor.hpp"
#include "proxy/net/loop.hpp"
#include "proxy/net/socket_address.hpp"
#include "proxy/wire/http_head.hpp"

namespace hallpass::control {
namespace {

using MustStop = std::function<bool()>;

constexpr Duration poll_interval{50};
/// An address that never answers must leave time for the next.
constexpr Duration patience_with_address = std::chrono::seconds(3);

std::unexpected<std::string> timed_out() { return std::unexpected<std::string>("it did not answer in time"); }

std::unexpected<std::string> system_failure(int code) { return std::unexpected(std::generic_category().message(code)); }

/// getaddrinfo would do, but nothing can interrupt it.
Result<std::vector<Address>> resolve(const Host& host, const dns::ResolverOptions& options, const MustStop& must_stop) {
  if (host.address()) return std::vector{*host.address()};
  struct Watchdog final : net::Waiter {
    Watchdog(net::Loop& events, const MustStop& test) : loop(events), must_stop(test) {}
    void wake() override { must_stop() ? loop.stop() : timer.start(loop, poll_interval); }
    net::Loop& loop;
    const MustStop& must_stop;
    net::Timer timer{*this};
  };
  const auto loop = net::Loop::create();
  if (!loop) return std::unexpected(loop.error());
  dns::SharedAnswer answer;
  const auto resolver = dns::make_resolver((*loop)->context(), options);
  if (!resolver) return std::unexpected(resolver.error());
  (*resolver)->resolve(host, [&](dns::SharedAnswer found) {
    answer = std::move(found);
    (*loop)->stop();
  });
  Watchdog watchdog(**loop, must_stop);
  watchdog.wake();
  (*loop)->run();
  if (!answer || answer->reason != Reason::allowed) return std::unexpected("its name could not be resolved");
  return answer->addresses;
}

bool await(const Descriptor& socket, short events, const MustStop& must_stop) {
  pollfd wanted{socket.get(), events, 0};
  while (!must_stop()) {
    if (::poll(&wanted, 1, static_cast<int>(poll_interval.count())) > 0) return true;
  }
  return false;
}

Result<Descriptor> dial(const Endpoint& endpoint, const MustStop& must_stop) {
  net::SocketAddress address(endpoint);
  Descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return system_failure(errno);
  if (::connect(socket.get(), address.data(), address.size()) != 0 && errno != EINPROGRESS)
    return system_failure(errno);
  const auto deadline = std::chrono::steady_clock::now() + patience_with_address;
  const auto gives_up = [&] { return must_stop() || std::chrono::steady_clock::now() >= deadline; };
  if (!await(socket, POLLOUT, gives_up)) return timed_out();
  int error = 0;
  socklen_t size = sizeof(error);
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
  if (error != 0) return system_failure(error);
  return socket;
}

/// A connection, with or without TLS, whose calls block until `must_stop`.
class Channel {
 public:
  Channel(Descriptor socket, const MustStop& must_stop) : socket_(std::move(socket)), must_stop_(must_stop) {}

  Result<void> start_tls(const config::WebhookTarget& target) {
    const std::unique_ptr<SSL_CTX, Release> context(SSL_CTX_new(TLS_client_method()));
    if (context && trust(context.get(), target.ca_file)) tls_.reset(SSL_new(context.get()));
    if (!tls_ || !expect(target.destination.host) || SSL_set_fd(tls_.get(), socket_.get()) != 1) return tls_failure();
    const Result<std::size_t> done = repeat_tls([&] { return SSL_connect(tls_.get()); });
    if (!done) return std::unexpected(done.error());
    return {};
  }

  Result<std::size_t> write(std::string_view bytes) {
    if (tls_) return repeat_tls([&] { return SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size())); });
    return repeat(POLLOUT, [&] { return ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); });
  }

  Result<std::size_t> read(std::span<char> room) {
    if (tls_) return repeat_tls([&] { return SSL_read(tls_.get(), room.data(), static_cast<int>(room.size())); });
    return repeat(POLLIN, [&] { return ::recv(socket_.get(), room.data(), room.size(), 0); });
  }

 private:
  struct Release {
    void operator()(SSL_CTX* context) const { SSL_CTX_free(context); }
    void operator()(SSL* tls) const { SSL_free(tls); }
  };

  static bool trust(SSL_CTX* context, const std::filesystem::path& ca_file) {
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    return SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) == 1 &&
           (ca_file.empty() ? SSL_CTX_set_default_verify_paths(context)
                            : SSL_CTX_load_verify_file(context, ca_file.c_str())) == 1;
  }

  bool expect(const Host& host) {
    if (host.address()) {
      return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls_.get()), host.address()->text().c_str()) == 1;
    }
    std::string name = host.text();
    SSL_set_hostflags(tls_.get(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(tls_.get(), name.c_str()) == 1 &&
           SSL_ctrl(tls_.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, name.data()) == 1;
  }

  Result<std::size_t> repeat(short events, const std::function<ssize_t()>& call) {
    while (await(socket_, events, must_stop_)) {
      const ssize_t size = call();
      if (size > 0) return static_cast<std::size_t>(size);
      if (size == 0) return std::unexpected("it closed the connection without a reply");
      if (errno != EAGAIN && errno != EINTR) return system_failure(errno);
    }
    return timed_out();
  }

  Result<std::size_t> repeat_tls(const std::function<int()>& call) {
    for (;;) {
      ERR_clear_error();
      const int size = call();
      if (size > 0) return static_cast<std::size_t>(size);
      const int error = SSL_get_error(tls_.get(), size);
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) return tls_failure();
      if (!await(socket_, error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, must_stop_)) return timed_out();
    }
  }

  std::unexpected<std::string> tls_failure() const {
    const long verdict = tls_ ? SSL_get_verify_result(tls_.get()) : X509_V_OK;
    const char* why =
        verdict != X509_V_OK ? X509_verify_cert_error_string(verdict) : ERR_reason_error_string(ERR_get_error());
    return std::unexpected(std::string("TLS failed: ") + (why != nullptr ? why : "the connection ended"));
  }

  Descriptor socket_;
  const MustStop& must_stop_;
  std::unique_ptr<SSL, Release> tls_;
};

Result<int> read_status(Channel& channel, const MustStop& must_stop) {
  const std::unexpected<std::string> not_http("its reply is not HTTP");
  std::string input;
  std::array<char, 4096> buffer{};
  for (std::size_t scanned = 0; !must_stop();) {
    const auto length = wire::head_length(input, scanned, wire::max_head_size);
    if (!length) return not_http;
    if (*length == 0) {
      scanned = input.size();
      const Result<std::size_t> size = channel.read(buffer);
      if (!size) return std::unexpected(size.error());
      input.append(buffer.data(), *size);
      continue;
    }
    wire::ReplyHead head;
    if (!wire::parse_reply_head(std::string_view(input).substr(0, *length), false, head)) return not_http;
    if (head.status >= 200) return head.status;
    input.erase(0, *length);
    scanned = 0;
  }
  return timed_out();
}

}  // namespace

Result<int> exchange_with(const config::WebhookTarget& target, const dns::ResolverOptions& dns,
                          std::string_view request, const MustStop& must_stop) {
  const Result<std::vector<Address>> addresses = resolve(target.destination.host, dns, must_stop);
  if (!addresses) return std::unexpected(addresses.error());
  Result<Descriptor> socket = timed_out();
  for (const Address& address : *addresses) {
    if (!socket && !must_stop()) socket = dial({address, target.destination.port}, must_stop);
  }
  if (!socket) return std::unexpected(socket.error());

  Channel channel(std::move(*socket), must_stop);
  if (target.tls) {
    if (const Result<void> started = channel.start_tls(target); !started) return std::unexpected(started.error());
  }
  while (!request.empty()) {
    const Result<std::size_t> size = channel.write(request);
    if (!size) return std::unexpected(size.error());
    request.remove_prefix(*size);
  }
  return read_status(channel, must_stop);
}

}  // namespace hallpass::control
