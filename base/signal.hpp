#pragma once

#include <poll.h>

#include <csignal>
#include <initializer_list>
#include <span>

#include "base/files/descriptor.hpp"
#include "base/units.hpp"

namespace hallpass {

/// Wakes a thread that waits in `poll_for`. It stays raised until it is cleared. Any thread may use it.
class Signal {
 public:
  Signal();

  void raise() const;
  void clear() const;
  /// Whether it is raised, now or within `patience`.
  bool wait(Duration patience) const;
  int descriptor() const { return event_.get(); }

 private:
  Descriptor event_;
};

/// As poll(2), but a signal handler does not end the wait.
int poll_for(std::span<pollfd> descriptors, Duration patience);

sigset_t signal_set(std::initializer_list<int> numbers);

}  // namespace hallpass
