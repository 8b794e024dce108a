#include "proxy/gate/dial.hpp"

#include <algorithm>

namespace hallpass {
namespace {

constexpr Duration attempt_delay{250};  // RFC 8305 section 5

struct Candidate {
  Address address;
  net::Socket socket;
};

}  // namespace

net::Task<Dialled> dial(net::Fiber& fiber, Permit& permit, Duration timeout) {
  net::Timer deadline(fiber);
  net::Timer head_start(fiber);
  deadline.start(fiber.loop(), timeout);
  std::vector<Candidate> racing;
  auto next = permit.addresses().begin();
  const auto end = permit.addresses().end();
  Reason failure = Reason::connect_failed;

  while (!deadline.expired()) {
    bool start_another =
        std::erase_if(racing, [](const Candidate& candidate) { return candidate.socket.failed(); }) > 0;
    const auto winner =
        std::ranges::find_if(racing, [](const Candidate& candidate) { return candidate.socket.writable(); });
    if (winner != racing.end()) {
      permit.connected_to(winner->address);
      co_return std::move(winner->socket);
    }

    start_another = start_another || racing.empty() || head_start.expired();
    for (; start_another && next != end; ++next) {
      Dialled started = net::Socket::connect(fiber.loop(), {*next, permit.destination().port}, fiber);
      if (!started) {
        if (started.error() == Reason::overloaded) failure = Reason::overloaded;
        continue;
      }
      racing.push_back({*next, std::move(*started)});
      if (next + 1 != end) head_start.start(fiber.loop(), attempt_delay);
      start_another = false;
    }
    if (racing.empty()) co_return std::unexpected(failure);
    co_await fiber.woken();
  }
  co_return std::unexpected(Reason::connect_timeout);
}

}  // namespace hallpass
