#pragma once

#include <deque>

#include "proxy/net/socket.hpp"

namespace hallpass::net {

/// Resets sockets that nothing reads or writes any more, as soon as a turn passes in which it was given none.
/// When thousands of tunnels are cut at once, every client thus hears of it before time goes into the rest.
class Reaper final : Waiter {
 public:
  explicit Reaper(Loop& loop) : loop_(loop) {}
  ~Reaper() override;

  void reset_soon(Socket socket);

 private:
  void wake() override;

  Loop& loop_;
  std::deque<Socket> sockets_;
  SteadyTime waiting_since_;
  bool busy_ = false;
};

}  // namespace hallpass::net
