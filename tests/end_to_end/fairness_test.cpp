#include <atomic>

#include "tests/end_to_end/fixture.hpp"

// What one task, or one broken peer, must not be able to hold on to.
namespace hallpass::test {
namespace {

using Fairness = EndToEnd;

TEST_F(Fairness, IdleConnectionsGiveWayWhenDescriptorsRunShort) {
  start({.soft_descriptor_limit = 128, .hard_descriptor_limit = 128});
  Origin origin(echo);
  std::vector<Connection> idle;
  for (int i = 0; i < 300; ++i) {
    idle.push_back(send(connect_head("other.test:443")));
    idle.back().read_message();
  }
  EXPECT_TRUE(eventually([&] { return try_connect(at(origin)) == "200"; }));
}

TEST_F(Fairness, ASourceLosesItsOldestConnectionWithoutAToken) {
  start();
  Origin origin(echo);
  Connection known = tunnel(at(origin));
  Connection neighbour = server.dial(spare_address);
  Connection oldest = send(connect_head(at(origin), Pass{.token = "hp_unknown"}));
  EXPECT_EQ(verdict(oldest.read_message()), "407 token_invalid");
  allow_many_descriptors();
  std::vector<Connection> silent;
  silent.reserve(1000);
  for (int i = 0; i < 1000; ++i) silent.push_back(server.dial());
  EXPECT_TRUE(oldest.ends_in_reset());
  EXPECT_TRUE(echoes(known));
  EXPECT_EQ(neighbour.send(connect_head(at(origin))).read_head().status(), 200);
}

TEST_F(Fairness, OneTasksSlowNamesLeaveRoomForOthers) {
  start({.timeouts = "dns: 60s, drain: 100ms"});
  Origin origin(echo);
  allow_many_descriptors();
  std::vector<Connection> waiting;
  for (int i = 0; i < 600; ++i) {
    dns->silence(fmt::format("slow{}.site.test", i));
    waiting.push_back(send(connect_head(fmt::format("slow{}.site.test:443", i))));
  }
  EXPECT_EQ(server.await_record({{"reason", "rate_limited"}}).at("facts.limit"), "pending_lookups");
  EXPECT_EQ(try_connect(at(origin), issue("other")), "200");
}

TEST_F(Fairness, ATunnelThatIsFullBothWaysEndsWhenOneSideResets) {
  start();
  Origin origin([](Connection& peer) {
    while (peer.try_send(std::string(65536, 'x'))) continue;
  });
  Connection client = tunnel(at(origin));
  client.send_until_full();
  client.reset();
  EXPECT_EQ(server.await_record({{"type", "close"}}).at("end"), "client_reset");
}

TEST_F(Fairness, ARequestThatTheClientGaveUpIsNotSentAgain) {
  start();
  std::atomic<int> deletions = 0;
  Origin origin([&](Connection& peer) {
    for (;;) {
      if (peer.read_message().method() == "GET") {
        peer.send(ok_reply(""));
      } else {
        ++deletions;
      }
    }
  });
  Connection client = send(head("GET", url(origin)));
  client.read_message();
  client.send(head("DELETE", url(origin)));
  ASSERT_TRUE(eventually([&] { return deletions == 1; }));
  client.close();
  server.await_record({{"end", "client_reset"}});
  EXPECT_EQ(deletions, 1);
}

TEST_F(Fairness, AnUploadGoesOnAfterAnEarlyAcceptance) {
  start();
  constexpr std::size_t size = 8'000'000;
  std::atomic<std::size_t> received = 0;
  Origin origin([&](Connection& peer) {
    const HttpMessage request = peer.read_head();
    received = peer.send(ok_reply("")).read_body(request).body.size();
  });
  Connection client = send(head("PUT", url(origin), fmt::format("Content-Length: {}\r\n", size)));
  EXPECT_EQ(client.read_message().status(), 200);
  client.send(std::string(size, 'x'));
  EXPECT_TRUE(eventually([&] { return received == size; }));
}

TEST_F(Fairness, AnEmptyLineAfterABodyIsNoRequestThatCouldTimeOut) {
  start({.timeouts = "request: 300ms, drain: 100ms"});
  Website site;
  Connection client = send(head("POST", url(site), "Content-Length: 1\r\n") + "x\r\n");
  client.read_message();
  EXPECT_TRUE(client.stays_quiet(600ms));
}

TEST_F(Fairness, AnOriginThatNeverAnswersIsReported) {
  start({.timeouts = "idle: 1s, drain: 100ms"});
  Origin origin([](Connection& peer) { peer.read_to_end(); });
  EXPECT_EQ(verdict(get(url(origin))), "502 upstream_invalid");
}

}  // namespace
}  // namespace hallpass::test
