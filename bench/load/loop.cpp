#include "bench/load/loop.hpp"

#include <sys/epoll.h>

#include <array>
#include <chrono>

#include "bench/system.hpp"

namespace hallpass::bench {
namespace {

int epoll() {
  static const int fd = checked(epoll_create1(0), "epoll_create1");
  return fd;
}

void control(int operation, int fd, std::uint32_t events, Watcher* watcher) {
  epoll_event event{events, {.ptr = watcher}};
  checked(epoll_ctl(epoll(), operation, fd, &event), "epoll_ctl");
}

}  // namespace

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void Watcher::watch(int fd, std::uint32_t events) { control(EPOLL_CTL_ADD, fd, events, this); }
void Watcher::rewatch(int fd, std::uint32_t events) { control(EPOLL_CTL_MOD, fd, events, this); }

void run_until(const std::function<bool()>& done, double limit) {
  const double deadline = now() + limit;
  std::array<epoll_event, 256> events;
  while (!done()) {
    if (now() > deadline) fail("stalled");
    const int count = epoll_wait(epoll(), events.data(), events.size(), 1000);
    for (int i = 0; i < count; ++i) static_cast<Watcher*>(events[i].data.ptr)->on_events(events[i].events);
  }
}

std::span<char> scratch() {
  static std::array<char, std::size_t{1} << 20> buffer;
  return buffer;
}

void send_small(int fd, std::string_view data) {
  if (send(fd, data.data(), data.size(), MSG_NOSIGNAL) != std::ssize(data)) {
    fail(std::string("send: ") + std::strerror(errno));
  }
}

}  // namespace hallpass::bench
