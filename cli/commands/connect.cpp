#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/files/descriptor.hpp"
#include "base/text/words.hpp"
#include "cli/command.hpp"
#include "cli/proxy_in_use.hpp"

namespace hallpass::cli {
namespace {

using Block = std::array<char, 65536>;

/// Longer than a proxy takes to give up on a look-up and a dial, so that its reason is the one shown.
constexpr Duration tunnel_patience = std::chrono::minutes(2);

std::unexpected<std::string> last_error() { return std::unexpected(std::generic_category().message(errno)); }

void await_ready(int descriptor, short events) {
  pollfd wanted{.fd = descriptor, .events = events};
  poll(&wanted, 1, -1);
}

/// An open tunnel whose calls wait, for one thread that sends and one that receives.
class Link {
 public:
  explicit Link(http::Exchange& tunnel) : tunnel_(tunnel), socket_(tunnel.socket()) {}

  int socket() const { return socket_; }
  Result<std::size_t> receive(Block& block) {
    return repeat(POLLIN, [&] { return tunnel_.receive(block); });
  }
  Result<std::size_t> send(std::string_view bytes) {
    return repeat(POLLOUT, [&] { return tunnel_.send(bytes); });
  }

 private:
  Result<std::size_t> repeat(short events, const auto& attempt) {
    for (;; await_ready(socket_, events)) {
      const std::scoped_lock lock(mutex_);
      const Result<std::optional<std::size_t>> moved = attempt();
      if (!moved) return std::unexpected(moved.error());
      if (const std::optional<std::size_t> size = *moved) return *size;
    }
  }

  std::mutex mutex_;
  http::Exchange& tunnel_;
  const int socket_;
};

/// ssh passes an IPv6 address without brackets.
Destination destination_from(const Arguments& arguments) {
  const std::string host = arguments.get("HOST").value_or("");
  const bool bare = host.contains(':') && !host.starts_with('[');
  const std::string text = (bare ? '[' + host + ']' : host) + ':' + arguments.get("PORT").value_or("");
  if (auto destination = Destination::parse(text)) return std::move(*destination);
  throw Failure(exit_usage, fmt::format("{} is not a host and a port; write them like example.com 22", quote(text)));
}

/// Waits for as long as it takes, also on a descriptor that does not block.
Result<void> write_output(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto count = write(STDOUT_FILENO, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      await_ready(STDOUT_FILENO, POLLOUT);
    } else if (errno != EINTR) {
      return last_error();
    }
  }
  return {};
}

/// Copies standard input to the tunnel until either has ended.
Result<void> send_input(Link& link) {
  Block block{};
  for (;;) {
    std::array<pollfd, 2> wanted{{{.fd = STDIN_FILENO, .events = POLLIN}, {.fd = link.socket()}}};
    if (poll(wanted.data(), wanted.size(), -1) <= 0) continue;
    if (wanted[1].revents != 0) return {};
    const auto count = read(STDIN_FILENO, block.data(), block.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count <= 0) {
      Result<void> outcome = count < 0 ? last_error() : Result<void>();
      shutdown(link.socket(), SHUT_WR);
      return outcome;
    }
    for (std::string_view rest(block.data(), static_cast<std::size_t>(count)); !rest.empty();) {
      const Result<std::size_t> sent = link.send(rest);
      if (!sent) return std::unexpected(sent.error());
      rest.remove_prefix(*sent);
    }
  }
}

/// Copies the tunnel to standard output until it has ended.
Result<void> receive_output(Link& link) {
  Block block{};
  for (;;) {
    const Result<std::size_t> count = link.receive(block);
    if (!count) return std::unexpected(count.error());
    if (*count == 0) return {};
    if (Result<void> written = write_output({block.data(), *count}); !written) return written;
  }
}

/// Shows the reader an end while the input goes on. Both may be one socket, which closing would leave open.
void end_output() {
  shutdown(STDOUT_FILENO, SHUT_WR);
  const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (nowhere) dup2(nowhere.get(), STDOUT_FILENO);
}

/// A thread for each direction, so that a reader who stalls one does not stall the other.
int relay(Link& link) {
  const bool typed = isatty(STDIN_FILENO) != 0;
  Result<void> sent;
  std::thread sender([&] { sent = send_input(link); });
  const Result<void> received = receive_output(link);
  if (!received || typed) shutdown(link.socket(), SHUT_RDWR);
  end_output();
  sender.join();
  const Result<void>& outcome = received ? sent : received;
  return outcome ? exit_done : fail(exit_failed, "the tunnel was cut: " + outcome.error());
}

int tunnel(const Arguments& arguments) {
  const Destination destination = destination_from(arguments);
  const auto proxy =
      ProxyInUse::from({"HTTPS_PROXY", "https_proxy"},
                       R"(HTTPS_PROXY is not set; use "hallpass run", or evaluate "hallpass grant create --env")");
  // A closed standard descriptor would be taken by the socket.
  if (fcntl(STDIN_FILENO, F_GETFD) < 0 || fcntl(STDOUT_FILENO, F_GETFD) < 0) {
    return fail(exit_usage, "standard input and output must be open");
  }
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  http::Exchange opening(
      proxy.route({.method = "CONNECT", .url = "http://" + destination.text(), .patience = tunnel_patience}));
  while (opening.advance(tunnel_patience)) {
  }
  if (const auto& fault = opening.fault()) return fail(exit_failed, proxy.explain(*fault));
  if (opening.reply().status / 100 != 2) return fail(exit_failed, opening.reply().status_line);
  Link link(opening);
  return relay(link);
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
