#include "base/signal.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace hallpass {

Signal::Signal() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void Signal::raise() const { ::eventfd_write(descriptor(), 1); }

void Signal::clear() const {
  eventfd_t count = 0;
  ::eventfd_read(descriptor(), &count);
}

bool Signal::wait(Duration patience) const {
  std::array watched{pollfd{descriptor(), POLLIN, 0}};
  return poll_for(watched, patience) > 0;
}

int poll_for(std::span<pollfd> descriptors, Duration patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (;;) {
    const auto left = std::chrono::ceil<Duration>(deadline - std::chrono::steady_clock::now()).count();
    const int timeout = static_cast<int>(std::clamp<std::int64_t>(left, 0, INT32_MAX));
    const int ready = ::poll(descriptors.data(), descriptors.size(), timeout);
    if (ready >= 0 || errno != EINTR) return ready;
  }
}

sigset_t signal_set(std::initializer_list<int> numbers) {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : numbers) ::sigaddset(&signals, number);
  return signals;
}

}  // namespace hallpass
