#include <fcntl.h>
#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <thread>

#include "base/files/descriptor.hpp"
#include "base/text/words.hpp"
#include "cli/command.hpp"
#include "config/sections/upstream.hpp"
#include "proxy/wire/http_head.hpp"

namespace hallpass::cli {
namespace {

using Block = std::array<char, 65536>;

/// Longer than a proxy takes to give up on a look-up and a dial, so that its reason is the one shown.
constexpr timeval patience{.tv_sec = 120};

std::string describe(int error) {
  return std::generic_category().message(error == EAGAIN || error == EINPROGRESS ? ETIMEDOUT : error);
}

/// ssh passes an IPv6 address without brackets.
Result<Destination> destination_from(const Arguments& arguments) {
  const std::string host = arguments.get("HOST").value_or("");
  const bool bare = host.contains(':') && !host.starts_with('[');
  const std::string text = (bare ? '[' + host + ']' : host) + ':' + arguments.get("PORT").value_or("");
  if (auto destination = Destination::parse(text)) return std::move(*destination);
  return std::unexpected(fmt::format("{} is not a host and a port; write them like example.com 22", quote(text)));
}

Result<UpstreamProxy> proxy_from_environment() {
  for (const char* name : {"HTTPS_PROXY", "https_proxy"}) {
    const char* url = std::getenv(name);
    if (url == nullptr || *url == '\0') continue;
    auto proxy = config::parse_proxy_url(url);
    if (!proxy) return std::unexpected(fmt::format("{}: {}", name, proxy.error()));
    return proxy;
  }
  return std::unexpected("HTTPS_PROXY is not set; use \"hallpass run\", or evaluate \"hallpass grant create --env\"");
}

Result<Descriptor> dial(const Destination& proxy) {
  const auto failure = [&](std::string_view why) {
    return std::unexpected(fmt::format("cannot reach the proxy at {}: {}", proxy.text(), why));
  };
  const auto& literal = proxy.host.address();
  const std::string host = literal ? literal->text() : proxy.host.text();
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(proxy.port).c_str(), &hints, &first); error != 0) {
    return failure(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  int error = 0;
  for (const addrinfo* address = first; address != nullptr; address = address->ai_next) {
    Descriptor link(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    // The send timeout also bounds the dial.
    if (link && setsockopt(link.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
        setsockopt(link.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
        setsockopt(link.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        connect(link.get(), address->ai_addr, address->ai_addrlen) == 0) {
      return link;
    }
    error = errno;
  }
  return failure(describe(error));
}

/// 0, or the errno. Waits for as long as it takes, also on a descriptor that does not block.
int write_all(int output, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto count = write(output, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd wanted{.fd = output, .events = POLLOUT};
      poll(&wanted, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

/// The bytes behind the proxy's answer, which are the start of the tunnel. A refusal's error is its status line.
Result<std::string> open_tunnel(int link, const Destination& destination, const std::string& authorization) {
  const std::string credentials = authorization.empty() ? "" : "Proxy-Authorization: " + authorization + "\r\n";
  // A proxy that refuses early has still sent its reason, so a failed write is left for the read to explain.
  write_all(link, fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{1}\r\n", destination.text(), credentials));
  constexpr std::string_view blank_line = "\r\n\r\n";
  std::string reply;
  Block block{};
  while (!reply.contains(blank_line) && reply.size() <= wire::max_reply_head_size) {
    const auto count = TEMP_FAILURE_RETRY(read(link, block.data(), block.size()));
    if (count < 0) return std::unexpected("the proxy did not answer: " + describe(errno));
    if (count == 0) return std::unexpected("the proxy closed the connection without an answer");
    reply.append(block.data(), static_cast<std::size_t>(count));
  }
  const std::size_t end = reply.find(blank_line);
  wire::ReplyHead head;
  if (end == std::string::npos ||
      !wire::parse_reply_head(std::string_view(reply).substr(0, end + blank_line.size()), true, head)) {
    return std::unexpected("the proxy's answer is not HTTP; check the port in HTTPS_PROXY");
  }
  if (head.status / 100 != 2) return std::unexpected(reply.substr(0, reply.find('\r')));
  return reply.substr(end + blank_line.size());
}

/// Copies standard input to the tunnel until either has ended. 0, or the errno.
int send_input(int link) {
  Block block{};
  for (;;) {
    std::array<pollfd, 2> wanted{{{.fd = STDIN_FILENO, .events = POLLIN}, {.fd = link}}};
    if (poll(wanted.data(), wanted.size(), -1) <= 0) continue;
    if (wanted[1].revents != 0) return 0;
    const auto count = read(STDIN_FILENO, block.data(), block.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count <= 0) {
      const int error = count < 0 ? errno : 0;
      shutdown(link, SHUT_WR);
      return error;
    }
    if (const int error = write_all(link, {block.data(), static_cast<std::size_t>(count)})) return error;
  }
}

/// Copies the tunnel to standard output until it has ended. 0, or the errno.
int receive_output(int link, std::string_view first) {
  Block block{};
  int error = write_all(STDOUT_FILENO, first);
  while (error == 0) {
    const auto count = read(link, block.data(), block.size());
    if (count == 0) break;
    if (count > 0) error = write_all(STDOUT_FILENO, {block.data(), static_cast<std::size_t>(count)});
    if (count < 0 && errno != EINTR && errno != EAGAIN) error = errno;
  }
  return error;
}

/// Shows the reader an end while the input goes on. Both may be one socket, which closing would leave open.
void end_output() {
  shutdown(STDOUT_FILENO, SHUT_WR);
  const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (nowhere) dup2(nowhere.get(), STDOUT_FILENO);
}

/// A thread for each direction, so that a reader who stalls one does not stall the other.
int relay(int link, std::string_view first) {
  const bool typed = isatty(STDIN_FILENO) != 0;
  int send_error = 0;
  std::thread sender([&] { send_error = send_input(link); });
  const int receive_error = receive_output(link, first);
  if (receive_error != 0 || typed) shutdown(link, SHUT_RDWR);
  end_output();
  sender.join();
  const int error = receive_error != 0 ? receive_error : send_error;
  return error == 0 ? exit_done : fail(exit_failed, "the tunnel was cut: " + describe(error));
}

int tunnel(const Arguments& arguments) {
  const auto destination = destination_from(arguments);
  if (!destination) return fail(exit_usage, destination.error());
  const auto proxy = proxy_from_environment();
  if (!proxy) return fail(exit_usage, proxy.error());
  // A closed standard descriptor would be taken by the socket.
  if (fcntl(STDIN_FILENO, F_GETFD) < 0 || fcntl(STDOUT_FILENO, F_GETFD) < 0) {
    return fail(exit_usage, "standard input and output must be open");
  }
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  const auto link = dial(proxy->proxy);
  if (!link) return fail(exit_failed, link.error());
  const auto first = open_tunnel(link->get(), *destination, proxy->authorization);
  if (!first) return fail(exit_failed, first.error());
  return relay(link->get(), *first);
}

}  // namespace

std::vector<Command> connect_commands() {
  return {{"connect",
           "Open a tunnel on stdin and stdout through $HTTPS_PROXY",
           "ssh -o ProxyCommand='hallpass connect %h %p' git@example.com",
           {{.name = "HOST", .value_name = "HOST", .help = "The host to reach", .required = true},
            {.name = "PORT", .value_name = "PORT", .help = "Its port", .required = true}},
           tunnel}};
}

}  // namespace hallpass::cli
