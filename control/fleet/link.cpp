#include "control/fleet/link.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace hallpass::control {
namespace {

/// However many unknown tokens or notifications arrive, they cost the database one statement in this time.
constexpr Duration least_round_interval{10};
constexpr Duration link_retry_interval{200};
constexpr std::size_t most_waiters = 65'536;

}  // namespace

Link::Link(postgres::SharedStore& store, Duration heartbeat, std::function<void(Round)> deliver)
    : store_(store), heartbeat_(heartbeat), deliver_(std::move(deliver)) {}

void Link::start() {
  thread_.start("fleet", [this] { run(); });
}

void Link::send(Job job) {
  {
    const auto lock = thread_.lock();
    job_ = std::move(job);
  }
  thread_.wake();
  wake_.raise();
}

void Link::catch_up(std::function<void(bool)> done) {
  auto lock = thread_.lock();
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
    auto lock = thread_.lock();
    if (thread_.stopping(lock)) return;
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
  auto lock = thread_.lock();
  thread_.rest(lock, failed ? now + link_retry_interval : began + least_round_interval,
               [&] { return job_ && !failed; });
}

}  // namespace hallpass::control
