#include "control/replica/leases.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>

namespace hallpass::control {
namespace {

using namespace std::chrono_literals;

constexpr Duration least_interval = 2ms;
constexpr Duration review_interval = 100ms;
constexpr Duration retry_interval = 200ms;
constexpr Duration sweep_interval = 5s;
/// After this long, unused credit goes back, and spent credit is told to the other nodes.
constexpr Duration lease_time = 1s;
/// A use is leased for a request that is waiting, which takes it at once or never.
constexpr Duration use_time = 200ms;
/// Longer than a living node keeps what it does not use.
constexpr Duration longest_starvation = 3s;
constexpr std::int64_t most_requests = 256;
constexpr std::int64_t least_bytes = std::int64_t{64} << 10;
constexpr std::int64_t most_bytes = std::int64_t{32} << 20;
constexpr std::int64_t most_model_tokens = std::int64_t{256} << 10;
constexpr std::size_t leases_in_statement = 256;
/// Unlike all that an account can hold, so that it is sent again.
constexpr std::pair<std::int64_t, std::int64_t> in_doubt{-1, -1};

}  // namespace

Leases::Leases(store::Budgets& budgets, const Registry& registry) : registry_(registry), budgets_(budgets) {
  thread_.start("leases", [this] { run(); });
}

Result<void> Leases::finish() {
  thread_.stop();
  take(inbox_);
  for (auto& [key, account] : accounts_) account.waiters.clear();
  Result<void> done;
  while (done && !active_.empty()) done = renew(true);
  while (done && !unreported_.empty()) done = exchange_reports({});
  return done;
}

void Leases::ask(Want want, std::function<void(Reason)> done) {
  const auto lock = thread_.lock();
  inbox_.wants.emplace_back(std::move(want), std::move(done));
  thread_.wake();
}

void Leases::report(Spenders grants) {
  const auto lock = thread_.lock();
  inbox_.spenders.merge(grants);
  thread_.wake();
}

void Leases::refresh(std::vector<std::string> grants, std::function<void()> done) {
  auto lock = thread_.lock();
  if (failing_ || grants.empty()) {
    lock.unlock();
    return done();
  }
  std::ranges::move(grants, std::back_inserter(inbox_.viewed));
  inbox_.viewers.push_back(std::move(done));
  thread_.wake();
}

void Leases::restate() {
  const auto lock = thread_.lock();
  inbox_.restate = true;
  thread_.wake();
}

void Leases::run() {
  Time swept_at = std::chrono::steady_clock::now();
  auto lock = thread_.lock();
  while (!thread_.stopping(lock)) {
    Inbox inbox = std::exchange(inbox_, {});
    lock.unlock();
    const Time began = std::chrono::steady_clock::now();
    hangs_after_ = began + store::longest_call;
    take(inbox);
    Result<void> done = renew(false);
    if (done) done = exchange_reports(inbox.viewed);
    hangs_after_ = Time::max();
    for (const auto& viewer : inbox.viewers) viewer();
    if (began - swept_at >= sweep_interval) {
      swept_at = began;
      forget_gone();
    }

    lock.lock();
    if (!done && !failing_ && !thread_.stopping(lock)) spdlog::error("{}; budgets cannot be renewed", done.error());
    failing_ = !done;
    thread_.rest(lock, failing_ ? std::chrono::steady_clock::now() + retry_interval : began + least_interval);
    if (failing_ || !unreported_.empty()) continue;
    const Duration pause = active_.empty() ? sweep_interval : review_interval;
    thread_.rest(lock, std::chrono::steady_clock::now() + pause, [this] { return !inbox_.empty(); });
  }
}

void Leases::take(Inbox& inbox) {
  for (auto& [want, done] : inbox.wants) {
    const auto known = registry_.grant(want.grant);
    if (!known) {
      done(Reason::quota_exceeded);
      continue;
    }
    Account& account = accounts_[{want.grant, want.budget}];
    const auto total = static_cast<std::int64_t>(std::min(want.limit, largest_budget));
    if (total != account.total) account.used_up_at.reset();
    account.usage = known->usage;
    account.total = total;
    account.waiters.push_back({static_cast<std::int64_t>(want.amount), std::move(done)});
    active_.emplace(std::move(want.grant), std::move(want.budget));
  }
  if (inbox.restate) {
    for (const std::string& grant : reported_) {
      if (const auto known = registry_.grant(grant)) inbox.spenders.emplace(grant, known->usage);
    }
    for (auto& [key, account] : accounts_) {
      const auto known = registry_.grant(key.first);
      if (!known || has_ended(known->grant.state)) continue;
      account.usage = known->usage;
      account.stored = in_doubt;
      active_.insert(key);
    }
  }
  for (const auto& [grant, usage] : inbox.spenders) {
    // What a failed dial gives back is credit again, in an account that may have gone to rest.
    for (auto own = accounts_.lower_bound({grant, {}}); own != accounts_.end() && own->first.first == grant; ++own) {
      own->second.usage = usage;
      active_.insert(own->first);
    }
  }
  unreported_.merge(std::exchange(inbox.spenders, {}));
}

Result<void> Leases::renew(bool giving_all_back) {
  const Time now = std::chrono::steady_clock::now();
  std::vector<store::LeaseRequest> requests;
  for (auto key = active_.begin(); key != active_.end();) {
    Account& account = accounts_.at(*key);
    auto request = review(*key, account, now, giving_all_back);
    const bool at_rest = !request && account.waiters.empty() && account.held <= account.spent;
    if (request) requests.push_back(std::move(*request));
    if (at_rest) account.usage.reset();
    key = at_rest ? active_.erase(key) : std::next(key);
  }
  for (auto first = requests.begin(); first != requests.end();) {
    const auto last = first + std::min<std::ptrdiff_t>(requests.end() - first, leases_in_statement);
    const Result<std::vector<store::Lease>> leases = budgets_.lease({first, last});
    if (!leases) {
      // The database may have set aside what was asked for, and no other node could have that.
      for (; first != last; ++first) accounts_.at({first->grant, first->budget}).stored = in_doubt;
      for (const Key& key : active_) answer(accounts_.at(key), Reason::store_unavailable);
      return std::unexpected(leases.error());
    }
    for (const store::Lease& lease : *leases) {
      const Key key{first->grant, first->budget};
      settle(key, accounts_.at(key), *first++, lease);
    }
  }
  return {};
}

/// What the database should be told or asked, if anything.
std::optional<store::LeaseRequest> Leases::review(const Key& key, Account& account, Time now,
                                                  bool giving_all_back) const {
  const auto& [grant, budget] = key;
  std::atomic<std::int64_t>& credit = account.usage->credit(budget);
  std::int64_t left = credit.load();
  if (account.held - left != account.spent || (left > 0 && !account.waiters.empty())) account.used_at = now;
  answer(account, Reason::allowed, 0, left);
  if (account.used_up_at && now - *account.used_up_at < review_interval) answer(account, Reason::quota_exceeded);

  const bool idle = now - account.used_at >= (budget.rule.empty() ? lease_time : use_time);
  // When all is leased, a node that spends slowly must not sit on what another is waiting for.
  const bool scarce =
      account.others.others_taken + account.held >= account.total && now - account.leased_at >= lease_time;
  // Two nodes must not each keep a part of what either needs whole.
  const bool too_little = account.starved_since && left > 0 && !account.waiters.empty();
  if (giving_all_back || ((idle || scarce || too_little) && !failing_)) {
    while (left > 0 && !credit.compare_exchange_weak(left, 0)) {
    }
    account.held -= std::max<std::int64_t>(left, 0);
    left = std::min<std::int64_t>(left, 0);
  }
  account.spent = account.held - left;

  store::LeaseRequest request{grant, budget, account.total, account.held, account.spent};
  const bool may_ask = !account.starved_since || (!too_little && now - account.stored_at >= review_interval / 2);
  if (!account.waiters.empty() && may_ask) {
    name_need(request, account, left);
    return request;
  }
  const bool tell_spent =
      account.spent != account.stored.second && (left <= 0 || now - account.stored_at >= lease_time);
  if (account.held != account.stored.first || tell_spent) return request;
  return std::nullopt;
}

void Leases::name_need(store::LeaseRequest& request, const Account& account, std::int64_t left) {
  const Counter counter = request.budget.counter;
  if (counter == Counter::bytes_up || counter == Counter::bytes_down) {
    request.need = least_bytes;
    request.wish = most_bytes;
    return;
  }
  request.need = -std::max<std::int64_t>(left, 0);
  for (const Waiter& waiter : account.waiters) request.need += waiter.amount;
  if (request.budget.rule.empty()) request.wish = counter == Counter::requests ? most_requests : most_model_tokens;
}

void Leases::settle(const Key& key, Account& account, const store::LeaseRequest& asked, const store::Lease& lease) {
  const Time now = std::chrono::steady_clock::now();
  const bool others_moved = lease.others_spent != account.others.others_spent;
  account.usage->credit(key.second) += lease.held - account.held;
  account.held = lease.held;
  account.others = lease;
  // A pruned grant's lease is not raised to what was overspent, and must not be sent for ever.
  account.stored = {lease.held, asked.spent};
  account.stored_at = now;
  if (asked.need == 0) return;
  if (answer(account, Reason::allowed, 0, lease.held - asked.spent)) {
    account.used_at = account.leased_at = now;
    account.starved_since.reset();
    return;
  }
  if (!account.starved_since || others_moved) account.starved_since = now;
  const std::int64_t unspent = account.total - lease.others_spent - asked.spent;
  answer(account, Reason::quota_exceeded, unspent);
  const bool all_spent = account.waiters.empty();
  if (!all_spent && now - *account.starved_since < longest_starvation) return;
  if (all_spent) account.starved_since.reset();
  // A smaller call or batch may still fit.
  if (key.second.counter != Counter::model_tokens && (!all_spent || unspent <= 0)) account.used_up_at = now;
  answer(account, Reason::quota_exceeded);
}

bool Leases::answer(Account& account, Reason reason, std::int64_t above, std::int64_t up_to) {
  const auto is_answered = [&](const Waiter& waiter) { return waiter.amount > above && waiter.amount <= up_to; };
  for (const Waiter& waiter : account.waiters) {
    if (is_answered(waiter)) waiter.done(reason);
  }
  return std::erase_if(account.waiters, is_answered) > 0;
}

Result<void> Leases::exchange_reports(const std::vector<std::string>& viewed) {
  std::map<std::string, std::optional<Spending>> own;
  for (const std::string& grant : viewed) own[grant];
  auto rest = unreported_.begin();
  for (std::size_t taken = 0; rest != unreported_.end() && taken < store::most_in_write; ++rest, ++taken) {
    if (registry_.grant(rest->first)) own[rest->first] = rest->second->own_spending();
  }
  // With nothing to say, this still finds out whether the store is back.
  if (!own.empty() || failing_) {
    Result<std::map<std::string, Spending>> others = budgets_.report(own);
    if (!others) return std::unexpected(std::move(others.error()));
    for (const auto& [grant, spending] : *others) {
      if (const auto known = registry_.grant(grant)) known->usage->set_elsewhere(spending);
    }
  }
  for (auto sent = unreported_.begin(); sent != rest; ++sent) reported_.insert(sent->first);
  unreported_.erase(unreported_.begin(), rest);
  return {};
}

/// Those that are abridged or pruned.
void Leases::forget_gone() {
  std::vector<std::string> gone;
  const auto note_if_gone = [&](const std::string& grant) {
    if (registry_.grant(grant)) return false;
    gone.push_back(grant);
    return true;
  };
  std::erase_if(reported_, note_if_gone);
  std::erase_if(accounts_,
                [&](const auto& entry) { return !active_.contains(entry.first) && note_if_gone(entry.first.first); });
  if (!gone.empty()) budgets_.release(gone);
}

}  // namespace hallpass::control
