#include "bench/load/origin.hpp"

#include <fmt/core.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <random>

#include "bench/system.hpp"

namespace hallpass::bench {
namespace {

std::string reply_head(std::size_t length) {
  return fmt::format(
      "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nCache-Control: no-store\r\nContent-Length: {}\r\n\r\n", length);
}

/// Deletes itself when its peer has gone.
class Connection final : public Watcher {
 public:
  Connection(Origin& origin, int fd) : origin_(origin), fd_(fd) { watch(fd_, EPOLLIN); }
  ~Connection() override { close(fd_); }

  void on_events(std::uint32_t events) override {
    if ((events & ~EPOLLOUT) != 0) {
      const ssize_t size = recv(fd_, scratch().data(), scratch().size(), 0);
      if (size == 0 || (size < 0 && errno != EAGAIN)) {
        delete this;
        return;
      }
      if (size > 0) serve({scratch().data(), static_cast<std::size_t>(size)});
    }
    if (unsent_ > 0) continue_download();
  }

 private:
  void serve(std::string_view data) {
    if (protocol_ == 0) protocol_ = data[0];
    switch (protocol_) {
      case 'E':
        return send_small(fd_, data);
      case 'B':
        return start_downloads(data.size());
      case 'G':
        return serve_http(data);
      default:
        fail(fmt::format("the origin got: {:.200}", data));
    }
  }

  void serve_http(std::string_view data) {
    static const std::string reply = reply_head(body_size).append(pattern().substr(0, body_size));
    request_ += data;
    if (!request_.ends_with("\r\n\r\n")) return;
    ++origin_.requests;
    if (request_.starts_with("GET /download ")) {
      send_small(fd_, reply_head(download_size));
      start_downloads(1);
    } else {
      send_small(fd_, reply);
    }
    request_.clear();
  }

  void start_downloads(std::size_t count) {
    unsent_ += count * download_size;
    rewatch(fd_, EPOLLIN | EPOLLOUT);
  }

  void continue_download() {
    const std::string_view rest = pattern().substr(pattern().size() - 1 - (unsent_ - 1) % pattern().size());
    const ssize_t sent = send(fd_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent > 0) unsent_ -= sent;
    if (unsent_ == 0) rewatch(fd_, EPOLLIN);
  }

  Origin& origin_;
  int fd_;
  char protocol_ = 0;
  std::size_t unsent_ = 0;
  std::string request_;
};

}  // namespace

std::string_view pattern() {
  static const std::string text = [] {
    std::string letters(download_size / 128, 0);
    std::minstd_rand random;
    for (char& letter : letters) letter = static_cast<char>('a' + random() % 26);
    return letters;
  }();
  return text;
}

Origin::Origin(std::uint16_t port) : listener_(listen_on_loopback(port)) { watch(listener_, EPOLLIN); }

void Origin::on_events(std::uint32_t /*events*/) {
  for (;;) {
    const int fd = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK);
    if (fd < 0 && errno == EAGAIN) return;
    ++connections;
    new Connection(*this, checked(fd, "accept"));
  }
}

}  // namespace hallpass::bench
