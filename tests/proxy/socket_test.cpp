#include "proxy/net/socket.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>

#include "proxy/net/loop.hpp"

namespace hallpass::net {
namespace {

struct Idle final : Waiter {
  void wake() override {}
};

TEST(Socket, AReadFindsWhatAPeekHasShownBeforeTheLoopHasHeardOfIt) {
  const std::unique_ptr<Loop> loop = *Loop::create();
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()), 0);
  const Descriptor peer(ends[1]);
  Idle idle;
  Socket socket = Socket::adopt(*loop, Descriptor(ends[0]), idle);
  std::array<char, 8> buffer{};
  ASSERT_EQ(socket.read(buffer).status, Status::blocked);

  ASSERT_EQ(::send(peer.get(), "head", 4, 0), 4);
  EXPECT_EQ(socket.peek(buffer).bytes, 4U);
  EXPECT_EQ(socket.read(buffer).bytes, 4U);
}

}  // namespace
}  // namespace hallpass::net
