// The least that a CONNECT proxy can do: no token, rule, DNS, record or timeout. It dials only 127.0.0.1.
// Small messages are copied through one buffer; a flow that fills it is spliced through a pipe from a pool.
//
//   bench_relay PORT

#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <memory>
#include <vector>

#include "bench/system.hpp"

namespace hallpass::bench {
namespace {

constexpr int pipe_size = 256 << 10;

struct Pipe {
  int out = -1;
  int in = -1;
};

/// One socket of a tunnel. What was read from it and not passed on yet is in `pipe` or in `backlog`.
struct End {
  enum class State : std::uint8_t { head, dialling, waiting, open, dropped };

  int fd;
  State state;
  End* peer = nullptr;
  bool readable = false;
  bool hung_up = false;
  bool ended = false;
  bool bulk = false;
  Pipe pipe;
  std::size_t piped = 0;
  std::string backlog;
};

class Relay {
 public:
  explicit Relay(std::uint16_t port) : listener_(listen_on_loopback(port)) {
    epoll_event event{EPOLLIN, {}};
    checked(epoll_ctl(epoll_, EPOLL_CTL_ADD, listener_, &event), "epoll_ctl");
  }

  void turn() {
    std::array<epoll_event, 128> events;
    const int count = epoll_wait(epoll_, events.data(), events.size(), -1);
    for (int i = 0; i < count; ++i) {
      auto* end = static_cast<End*>(events[i].data.ptr);
      if (end == nullptr) {
        accept_all();
      } else if (!step(*end, events[i].events)) {
        if (end->peer != nullptr) drop(*end->peer);
        drop(*end);
      }
    }
    dropped_.clear();
  }

 private:
  void accept_all() {
    for (;;) {
      const int fd = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK);
      if (fd < 0) return;
      add(fd, End::State::head, nullptr);
    }
  }

  End* add(int fd, End::State state, End* peer) const {
    auto* end = new End{.fd = fd, .state = state, .peer = peer};
    epoll_event event{EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = end}};
    checked(epoll_ctl(epoll_, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
    return end;
  }

  /// Freed after the turn, whose later events may still name it.
  void drop(End& end) {
    close(end.fd);
    if (end.piped > 0) {
      close(end.pipe.in);
      close(end.pipe.out);
    }
    end.state = End::State::dropped;
    dropped_.emplace_back(&end);
  }

  // From here on, false means that the tunnel is over.

  bool step(End& end, std::uint32_t events) {
    if ((events & ~EPOLLOUT) != 0) end.readable = true;
    if ((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) end.hung_up = true;
    switch (end.state) {
      case End::State::head:
        return !end.readable || read_head(end);
      case End::State::dialling:
        end.state = end.peer->state = End::State::open;
        end.backlog = "HTTP/1.1 200 OK\r\n\r\n";
        return !end.hung_up && pump(end) && pump(*end.peer);
      case End::State::open:
        return pump(end) && ((events & EPOLLOUT) == 0 || pump(*end.peer));
      default:
        return true;
    }
  }

  bool read_head(End& client) {
    const ssize_t size = recv(client.fd, buffer_.data(), buffer_.size(), 0);
    if (size <= 0) return false;
    client.readable = client.hung_up;
    const std::string_view head = client.backlog.append(buffer_.data(), size);
    if (!head.ends_with("\r\n\r\n")) return true;
    const int fd = dial_loopback(leading_number<std::uint16_t>(head.substr(head.find(':') + 1)));
    std::string().swap(client.backlog);
    client.state = End::State::waiting;
    client.peer = add(fd, End::State::dialling, &client);
    return true;
  }

  bool pump(End& from) {
    for (;;) {
      if (!pass_on(from)) return errno == EAGAIN;
      if (!from.readable || from.ended) return true;
      const ssize_t size = from.bulk ? fill_pipe(from) : copy(from);
      if (size < 0) {
        from.readable = false;
        return errno == EAGAIN;
      }
      if (size == 0) {
        from.ended = true;
        return !from.peer->ended && shutdown(from.peer->fd, SHUT_WR) == 0;
      }
    }
  }

  /// Whether the peer took all that was waiting for it.
  bool pass_on(End& from) {
    while (from.piped > 0) {
      const ssize_t size = splice(from.pipe.out, nullptr, from.peer->fd, nullptr, from.piped, SPLICE_F_NONBLOCK);
      if (size < 0) return false;
      from.piped -= size;
      if (from.piped == 0) pipes_.push_back(from.pipe);
    }
    while (!from.backlog.empty()) {
      const ssize_t size = send(from.peer->fd, from.backlog.data(), from.backlog.size(), 0);
      if (size < 0) return false;
      if (from.backlog.erase(0, size).empty()) from.backlog.shrink_to_fit();
    }
    return true;
  }

  ssize_t copy(End& from) {
    const ssize_t size = recv(from.fd, buffer_.data(), buffer_.size(), 0);
    if (size <= 0) return size;
    const ssize_t sent = std::max<ssize_t>(0, send(from.peer->fd, buffer_.data(), size, 0));
    from.backlog.assign(buffer_.data() + sent, size - sent);
    from.bulk = size == std::ssize(buffer_);
    from.readable = from.bulk || from.hung_up;  // A short read has emptied the socket.
    return size;
  }

  ssize_t fill_pipe(End& from) {
    if (pipes_.empty()) {
      std::array<int, 2> fds{};
      checked(pipe2(fds.data(), O_NONBLOCK), "pipe2");
      checked(fcntl(fds[0], F_SETPIPE_SZ, pipe_size), "fcntl");
      pipes_.push_back({fds[0], fds[1]});
    }
    const ssize_t size = splice(from.fd, nullptr, pipes_.back().in, nullptr, pipe_size, SPLICE_F_NONBLOCK);
    if (size <= 0) return size;
    from.pipe = pipes_.back();
    pipes_.pop_back();
    from.piped = size;
    from.bulk = size >= 4096;
    return size;
  }

  int epoll_ = checked(epoll_create1(0), "epoll_create1");
  int listener_;
  std::array<char, 16 << 10> buffer_{};
  std::vector<Pipe> pipes_;
  std::vector<std::unique_ptr<End>> dropped_;
};

}  // namespace
}  // namespace hallpass::bench

int main(int argc, char** argv) {
  using namespace hallpass::bench;
  if (argc != 2) fail("usage: bench_relay PORT");
  std::signal(SIGPIPE, SIG_IGN);
  Relay relay(leading_number<std::uint16_t>(argv[1]));
  for (;;) relay.turn();
}
