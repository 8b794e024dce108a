#pragma once

#include <cstdint>

#include "grants/reason.hpp"
#include "proxy/net/task.hpp"

namespace hallpass {

/// Why a read ended before its parser had enough.
enum class Stop : std::uint8_t { closed, failed, late, draining };

/// What is held against a client whose request stopped so.
inline Reason reason_for(Stop stop) { return stop == Stop::late ? Reason::request_timeout : Reason::bad_request; }

/// How long one or more reads may wait. Its timer starts only when the first has to, which most never do.
class Deadline {
 public:
  enum class Kind : std::uint8_t {
    firm,         ///< Something is under way, and may finish while the proxy stops.
    until_drain,  ///< It also ends when the proxy stops.
    idle,         ///< The same, and the connection is closed if descriptors run short.
  };

  Deadline(net::Fiber& fiber, Duration length, Kind first = Kind::firm)
      : kind(first), loop_(fiber.loop()), length_(length), timer_(fiber) {}

  bool passed() const { return timer_.expired(); }
  void arm() {
    if (!timer_.running()) timer_.start(loop_, length_);
  }
  void restart(Duration length) { timer_.start(loop_, length); }

  Kind kind;

 private:
  net::Loop& loop_;
  Duration length_;
  net::Timer timer_;
};

}  // namespace hallpass
