// The part of the replica that hears from the database, and notices when it does not.
#include "control/fleet/replica.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>

#include "audit/record/records.hpp"

namespace hallpass::control {
namespace {

using namespace std::chrono_literals;

Duration heartbeat(const config::Fleet& settings) { return std::min<Duration>(settings.max_staleness / 5, 1s); }

/// Short enough to try a new connection before the node goes stale, and long enough for a slow commit.
Duration patience(const config::Fleet& settings) { return std::clamp<Duration>(settings.max_staleness / 3, 2s, 5s); }

}  // namespace

Replica::Replica(const config::Fleet& settings, postgres::SharedStore& store, GrantService& grants)
    : FleetAccess(settings.tunnel_grace),
      settings_(settings),
      store_(store),
      grants_(grants),
      services_(grants.services_),
      applied_(store.position()),
      retry_timer_(services_.loop),
      watch_timer_(services_.loop),
      leases_(settings, patience(settings), services_.registry),
      link_(store, heartbeat(settings), [this](Link::Round round) {
        services_.loop.post([this, shared = std::make_shared<Link::Round>(std::move(round))] { receive(*shared); });
      }) {
  grants_.fleet_ = this;
  grants_.index_.share_positions();
}

void Replica::start(Hooks hooks) {
  hooks_ = std::move(hooks);
  store_.connection().set_patience(patience(settings_));
  Link::Round first{.began = std::chrono::steady_clock::now(), .news = store_.follow()};
  receive(first);
  watch();
  link_.start();
  leases_.start();
}

Result<void> Replica::finish() {
  link_.stop();
  sent_.waiters.clear();
  queued_.waiters.clear();
  settle_upkeep(false);
  Result<void> stored;
  while (stored && !queued_.empty()) {
    stored = store_.keep(take_upkeep(), services_.clock.now());
    settle_upkeep(stored.has_value());
  }
  if (stored) stored = leases_.finish();
  if (!stored) spdlog::warn("{}; the latest changes and spending of this node are not stored", stored.error());

  std::string lost;
  for (const auto& [key, held] : queued_.holds) {
    if (held.state != GrantState::expired) lost += " " + held.grant;
  }
  for (const auto& [task, end] : task_ends_) lost += " task " + task;
  if (lost.empty()) return {};
  return std::unexpected("these suspensions and revocations could not be stored; repeat them at another node:" + lost);
}

void Replica::receive(Link::Round& round) {
  if (!round.news && !unreachable_) {
    spdlog::error("{}; revocations hold here and are stored later, other changes are refused", round.news.error());
  }
  if (round.news && unreachable_) spdlog::info("the database answers again");
  unreachable_ = !round.news;
  if (round.job) {
    settle_upkeep(round.kept.has_value());
    settle_changes(round);
    if (round.news && !round.accepted && grants_.store_writable_) spdlog::error("{}", round.accepted.error());
    grants_.store_writable_ = round.accepted.has_value();
  } else if (queued_.empty() && !busy_) {
    grants_.store_writable_ = true;
  }
  if (unreachable_) grants_.store_writable_ = false;

  // Leases have no revisions, so a failover can lose them without a trace in the log.
  if (round.reconnected) leases_.restate();
  if (round.news) {
    adopt(*round.news);
    applied_ = round.news->head;
    finish_task_ends();
    // From when the question was put, since that is all that the answer is known to cover.
    fresh_until_ = round.began + settings_.max_staleness;
    if (stale_ && !is_stale()) {
      stale_ = false;
      services_.log.enter(audit::server_record("store_recovered"));
      watch();
    }
  }
  for (const auto& waiter : round.waiters) waiter(!unreachable_);
  if (round.job && !round.accepted && !unreachable_) {
    retry_timer_.after(200ms, [this] {
      busy_ = false;
      flush();
    });
  } else {
    busy_ = busy_ && !round.job;
    flush();
  }
}

/// Workers refuse new requests by the deadline alone. This tells the operator, and has open connections cut.
void Replica::watch() {
  if (is_stale() && !std::exchange(stale_, true)) {
    const std::string detail = fmt::format("node {} has not heard from the database for {}, and refuses every request",
                                           settings_.node, format_duration(settings_.max_staleness));
    services_.log.enter(audit::server_record("store_stale", detail));
    hooks_.alert("store_stale", detail);
  }
  if (stale_ && is_past_grace()) return hooks_.recheck_all();
  const Time due = fresh_until_.load() + (stale_ ? grace_ : Duration::zero());
  watch_timer_.after(std::chrono::ceil<Duration>(due - std::chrono::steady_clock::now()), [this] { watch(); });
}

void Replica::revoke_task(const std::string& task, const std::string& actor, GrantService::Revoked done) {
  auto ended = grants_.end_families(grants_.live_of(task), actor);
  catch_up([this, task, actor, at = services_.clock.now(), ended = std::move(ended),
            done = std::move(done)](bool heard) mutable {
    if (!heard) {
      task_ends_.insert_or_assign(task, TaskEnd{actor, at});
      return done(ended, false);
    }
    std::ranges::move(grants_.end_families(grants_.live_of(task), actor), std::back_inserter(ended));
    when_stored([ended = std::move(ended), done = std::move(done)](bool stored) { done(ended, stored); });
  });
}

void Replica::finish_task_ends() {
  for (const auto& [task, end] : std::exchange(task_ends_, {})) {
    std::vector<std::string> live = grants_.live_of(task);
    // The name may have been given to another task since.
    std::erase_if(live, [this, at = end.at](const std::string& id) { return grants_.find(id)->grant.created_at > at; });
    grants_.end_families(live, end.actor);
  }
}

void Replica::refresh_spending(std::vector<std::string> grants, std::function<void()> done) {
  if (unreachable_) return done();
  leases_.refresh(std::move(grants),
                  [this, done = std::move(done)]() mutable { services_.loop.post(std::move(done)); });
}

}  // namespace hallpass::control
