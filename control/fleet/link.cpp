#include "control/fleet/link.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "audit/quiet_thread.hpp"

namespace hallpass::control {
namespace {

/// However many unknown tokens or notifications arrive, they cost the database one statement in this time.
constexpr Duration least_interval{10};
constexpr Duration retry_interval{200};
constexpr std::size_t most_waiters = 65'536;

}  // namespace

Link::Link(postgres::SharedStore& store, Duration heartbeat, std::function<void(Round)> deliver)
    : store_(store), heartbeat_(heartbeat), deliver_(std::move(deliver)) {}

void Link::start() {
  thread_ = audit::quiet_thread("fleet", [this] { run(); });
}

void Link::stop() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  urgent_.notify_one();
  store_.stop().raise();
  thread_.join();
  store_.stop().clear();
}

void Link::send(Job job) {
  {
    const std::scoped_lock lock(mutex_);
    job_ = std::move(job);
  }
  urgent_.notify_one();
  wake_.raise();
}

void Link::catch_up(std::function<void(bool)> done) {
  std::unique_lock lock(mutex_);
  if (failing_ || waiters_.size() >= most_waiters) {
    lock.unlock();
    return done(false);
  }
  waiters_.push_back(std::move(done));
  if (waiters_.size() == 1) wake_.raise();
}

void Link::run() {
  for (std::uint64_t session = store_.connection().sessions();;) {
    Round round;
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    wake_.clear();
    round.job = std::exchange(job_, std::nullopt);
    round.waiters = std::exchange(waiters_, {});
    lock.unlock();

    const Time began = round.began = std::chrono::steady_clock::now();
    work(round);
    const bool failed = !round.news;
    const std::uint64_t latest = store_.connection().sessions();
    round.reconnected = !failed && std::exchange(session, latest) != latest;

    lock.lock();
    failing_ = failed;
    if (failed) std::ranges::move(std::exchange(waiters_, {}), std::back_inserter(round.waiters));
    lock.unlock();
    deliver_(std::move(round));
    rest(began, failed);
  }
}

void Link::work(Round& round) {
  if (const std::optional<Job>& job = round.job) {
    if (!job->upkeep.empty()) round.kept = store_.keep(job->upkeep, job->now);
    if (!round.kept) {
      round.accepted = std::unexpected(round.kept.error());
    } else if (job->proposal) {
      round.accepted = store_.propose(*job->proposal, job->now);
    }
    // Those who wait have waited out the database's silence once already.
    if (!round.accepted && !store_.connection().is_open()) {
      round.news = std::unexpected(round.accepted.error());
      return;
    }
  }
  round.news = store_.follow();
}

void Link::rest(Time began, bool failed) {
  const Time now = std::chrono::steady_clock::now();
  if (!failed) store_.connection().await_notification(std::chrono::ceil<Duration>(began + heartbeat_ - now), wake_);
  std::unique_lock lock(mutex_);
  urgent_.wait_until(lock, failed ? now + retry_interval : began + least_interval,
                     [&] { return stopping_ || (job_ && !failed); });
}

}  // namespace hallpass::control
