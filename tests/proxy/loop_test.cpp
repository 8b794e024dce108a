#include "proxy/net/loop.hpp"

#include <gtest/gtest.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <future>
#include <thread>

#include "proxy/net/alarm.hpp"

namespace hallpass::net {
namespace {

using namespace std::chrono_literals;

struct Call final : Waiter {
  explicit Call(std::function<void()> action) : work(std::move(action)) {}
  void wake() override { work(); }
  std::function<void()> work;
};

/// The loop sleeps in one of two places, by whether Asio waits for something. A lost wake-up hangs these tests.
class LoopSleep : public testing::TestWithParam<bool> {
 protected:
  LoopSleep() {
    if (GetParam()) query.async_wait([](boost::system::error_code) {});
  }

  const std::unique_ptr<Loop> loop = *Loop::create();
  boost::asio::steady_timer query{loop->context(), 1h};
};

TEST_P(LoopSleep, EndsForEveryPostOfAnotherThread) {
  int served = 0;
  std::thread other([&, post = loop->poster()] {
    for (int i = 0; i < 2000; ++i) {
      const auto done = std::make_shared<std::promise<void>>();
      const std::future<void> answer = done->get_future();
      post([&served, done] {
        ++served;
        done->set_value();
      });
      answer.wait();
    }
    post([&] { loop->stop(); });
  });
  loop->run();
  other.join();
  EXPECT_EQ(served, 2000);
}

TEST_P(LoopSleep, EndsForATimerThatIsEarlierThanTheAlarmOrAlreadyDue) {
  Call never([] {});
  Timer late(never);
  late.start(*loop, 1h);
  Call stop([&] { loop->stop(); });
  Timer due(stop);
  Call second([&] { due.start(*loop, 0ms); });
  Timer early(second);
  Call first([&] { early.start(*loop, 5ms); });
  loop->wake(first);
  loop->run();
  EXPECT_TRUE(due.expired());
  EXPECT_TRUE(late.running());
}

TEST_P(LoopSleep, EndsForATimerBehindOneThatWasDropped) {
  Call stop([&] { loop->stop(); });
  auto dropped = std::make_unique<Timer>(stop);
  dropped->start(*loop, 20ms);
  Timer kept(stop);
  kept.start(*loop, 40ms);
  Call drop([&] { dropped.reset(); });
  loop->wake(drop);
  loop->run();
  EXPECT_TRUE(kept.expired());
}

TEST_P(LoopSleep, EndsForWhatAWaiterHasStartedInAsio) {
  boost::asio::steady_timer reply(loop->context());
  bool replied = false;
  Call ask([&] {
    reply.expires_after(5ms);
    reply.async_wait([&](boost::system::error_code error) {
      replied = !error;
      loop->stop();
    });
  });
  loop->wake(ask);
  loop->run();
  EXPECT_TRUE(replied);
}

TEST_P(LoopSleep, APostRunsOnlyOnceItsTurnIsOver) {
  const Poster post = loop->poster();
  std::string order;
  Call flush([&] { order += "flush "; });
  Call decide([&] {
    loop->wake_last(flush);
    post([&] {
      order += "post";
      loop->stop();
    });
  });
  // This post's own wake-up comes in the same turn as the waiter, and behind it.
  post([&] { loop->wake(decide); });
  loop->run();
  EXPECT_EQ(order, "flush post");
}

TEST_P(LoopSleep, APostThatPostsItselfLetsAlarmsRing) {
  const std::function<void()> again = [&] { loop->post(again); };
  again();
  bool rang = false;
  Alarm alarm(*loop);
  alarm.after(5ms, [&] {
    rang = true;
    loop->stop();
  });
  loop->run();
  EXPECT_TRUE(rang);
}

TEST_P(LoopSleep, AnAlarmThatIsDueCanStillBeReplacedOrDestroyed) {
  std::string rung;
  Alarm first(*loop);
  Alarm replaced(*loop);
  auto destroyed = std::make_unique<Alarm>(*loop);
  first.after(0ms, [&] {
    destroyed.reset();
    replaced.after(20ms, [&] {
      rung += "later";
      loop->stop();
    });
    first.after(0ms, [&] { rung += "again "; });
  });
  replaced.after(0ms, [&] { rung += "replaced "; });
  destroyed->after(0ms, [&] { rung += "destroyed "; });
  loop->run();
  EXPECT_EQ(rung, "again later");
}

INSTANTIATE_TEST_SUITE_P(Asio, LoopSleep, testing::Bool(),
                         [](const auto& place) { return place.param ? "Waiting" : "Idle"; });

}  // namespace
}  // namespace hallpass::net
