#include "proxy/net/reaper.hpp"

namespace hallpass::net {
namespace {

constexpr int resets_per_turn = 64;
constexpr Duration longest_wait{100};

}  // namespace

Reaper::~Reaper() {
  for (Socket& socket : sockets_) socket.reset();
}

void Reaper::reset_soon(Socket socket) {
  if (!socket) return;
  if (sockets_.empty()) waiting_since_ = loop_.now();
  socket.hand_to(*this);
  sockets_.push_back(std::move(socket));
  busy_ = true;
  loop_.wake_next_turn(*this);
}

void Reaper::wake() {
  const bool wait = std::exchange(busy_, false) && loop_.now() - waiting_since_ < longest_wait;
  for (int i = 0; !wait && i < resets_per_turn && !sockets_.empty(); ++i) {
    sockets_.front().reset();
    sockets_.pop_front();
  }
  if (!sockets_.empty()) loop_.wake_next_turn(*this);
}

}  // namespace hallpass::net
