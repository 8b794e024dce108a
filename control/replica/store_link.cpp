#include "control/replica/store_link.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>

#include "audit/record/records.hpp"

namespace hallpass::control {
namespace {

using namespace std::chrono_literals;

constexpr Duration pause_after_failure = 200ms;

Duration heartbeat(const config::Fleet& fleet) {
  return fleet.enabled() ? std::min<Duration>(fleet.max_staleness / 5, 1s) : 1h;
}

}  // namespace

/// Short enough to try a new connection before the node goes stale, and long enough for a slow commit.
Duration patience_with(const config::Fleet& fleet) { return std::clamp<Duration>(fleet.max_staleness / 3, 2s, 5s); }

StoreLink::StoreLink(const GrantServices& services, Book& book, store::Database& database, store::Mark position,
                     const config::Fleet& fleet)
    : FleetAccess(fleet.tunnel_grace),
      services_(services),
      fleet_(fleet),
      database_(database),
      replica_(book, services.clock, fleet.enabled() ? fleet.node : "", std::move(position),
               {.work_waits = [this] { send_soon(); },
                .unsettled = [this](bool unsettled) { services_.log.set_unsettled(unsettled); },
                .heard = [this](const store::News& news, std::size_t undone) { report(news, undone); }}),
      leases_(database.budgets(), services.registry) {
  backend_.emplace(database, heartbeat(fleet), [this](store::Round round) {
    services_.loop.post([this, shared = std::make_shared<store::Round>(std::move(round))] { receive(*shared); });
  });
}

Result<void> StoreLink::finish() {
  backend_.reset();
  Result<void> stored =
      replica_.flush([this](const store::Upkeep& upkeep) { return database_.keep(upkeep, services_.clock.now()); });
  if (stored) stored = leases_.finish();
  if (!stored) spdlog::warn("{}; the latest changes and spending are not stored", stored.error());
  const std::string lost = replica_.unstored();
  if (lost.empty()) return {};
  return std::unexpected(fmt::format("these suspensions and revocations could not be stored; {}:{}",
                                     is_shared() ? "repeat them at another node" : "the next start tries again", lost));
}

void StoreLink::catch_up(std::function<void(bool)> done) {
  if (!is_shared()) return done(true);
  backend_->catch_up(std::move(done));
}

void StoreLink::refresh_spending(std::vector<std::string> grants, std::function<void()> done) {
  if (!is_shared() || !replica_.is_reachable()) return done();
  leases_.refresh(std::move(grants),
                  [this, done = std::move(done)]() mutable { services_.loop.post(std::move(done)); });
}

bool StoreLink::is_ready() const {
  // A short outage of the database must not take every node out of its load balancer at once.
  return is_shared() ? !is_stale()
                     : replica_.is_writable() && replica_.is_reachable() && !leases_.is_failing() && !leases_.hangs();
}

/// All that arrives in one turn of the loop shares a commit.
void StoreLink::send_soon() {
  if (std::exchange(send_due_, true)) return;
  const bool refused = replica_.is_reachable() && !replica_.is_writable();
  send_alarm_.after(refused ? pause_after_failure : Duration::zero(), [this] {
    send_due_ = false;
    std::optional<store::Job> job = replica_.next_job();
    if (!job) return;
    backend_->send(std::move(*job));
    stall_alarm_.after(store::longest_call, [this] {
      complain("the store has not answered for " + format_duration(store::longest_call));
      replica_.stall();
    });
  });
}

void StoreLink::complain(const std::string& cause) {
  trouble_.raise(cause + "; revocations hold here and are stored later, other changes are refused");
}

void StoreLink::receive(store::Round& round) {
  if (round.job) stall_alarm_.cancel();
  if (!round.news || !round.accepted) {
    complain(round.news ? round.accepted.error() : round.news.error());
  } else if (round.job || replica_.is_writable()) {
    trouble_.settle("the store works again");
  }
  // Leases have no revisions, so a failover can lose them without a trace in the log.
  if (round.reconnected) leases_.restate();
  replica_.receive(round);
  // From when the question was put, since that is all that the answer is known to cover.
  if (round.news) fresh_until_ = round.began + fleet_.max_staleness;
  // One more failed round tells a stale node nothing new.
  if (is_shared() && (round.news || !stale_)) watch();
  // The waiters come last: they must find the node fresh.
  for (const auto& waiter : round.waiters) waiter(round.news.has_value());
}

void StoreLink::report(const store::News& news, std::size_t undone) {
  using Extent = store::News::Extent;
  for (Listener* listener : listeners_) listener->adopt(news);
  if (news.extent == Extent::all_after_gap) services_.log.enter(audit::server_record("store_reloaded"));
  if (news.extent != Extent::all_after_rewind && undone == 0) return;
  alert("store_rewound",
        fmt::format("the database has gone back in time; node {} stores again the {} revocations and suspensions that "
                    "it had lost",
                    fleet_.node, undone));
  leases_.restate();
}

void StoreLink::alert(const std::string& when, const std::string& detail) {
  services_.log.enter(audit::server_record(when, detail));
  for (Listener* listener : listeners_) listener->alert(when, detail);
}

/// Workers refuse new requests by the deadline alone. This tells the operator, and has open connections cut.
void StoreLink::watch() {
  const bool was_stale = std::exchange(stale_, is_stale());
  if (was_stale && !stale_) services_.log.enter(audit::server_record("store_recovered"));
  if (stale_ && !was_stale) {
    alert("store_stale", fmt::format("node {} has not heard from the database for {}, and refuses every request",
                                     fleet_.node, format_duration(fleet_.max_staleness)));
  }
  if (stale_ && is_past_grace()) return services_.registry.recheck_all();
  const Time due = fresh_until_.load() + (stale_ ? grace_ : Duration::zero());
  watch_alarm_.after(std::chrono::ceil<Duration>(due - Time::clock::now()), [this] { watch(); });
}

}  // namespace hallpass::control
