#include "proxy/gate/usage.hpp"

#include <algorithm>

namespace hallpass {
namespace {

constexpr std::int64_t second_ns = 1'000'000'000;
constexpr std::size_t max_recent_denials = 20;

std::int64_t cost_ns(std::uint64_t per_second) { return static_cast<std::int64_t>(second_ns / per_second); }

bool draw(std::atomic<std::int64_t>& credit, std::int64_t amount) {
  std::int64_t left = credit.load();
  do {
    if (left < amount) return false;
  } while (!credit.compare_exchange_weak(left, left - amount));
  return true;
}

}  // namespace

bool Usage::take_request(std::uint64_t per_second, Instant now) {
  if (per_second == 0) return true;
  const std::int64_t now_ns = std::chrono::nanoseconds(now.time_since_epoch()).count();
  std::int64_t full_at = bucket_full_at_ns_.load(std::memory_order_relaxed);
  for (;;) {
    const std::int64_t later = std::max(full_at, now_ns) + cost_ns(per_second);
    if (later - now_ns > second_ns) return false;
    if (bucket_full_at_ns_.compare_exchange_weak(full_at, later, std::memory_order_relaxed)) return true;
  }
}

void Usage::return_request(std::uint64_t per_second) {
  if (per_second != 0) bucket_full_at_ns_.fetch_sub(cost_ns(per_second), std::memory_order_relaxed);
}

bool Usage::take_connection(std::uint64_t limit) {
  std::uint64_t open = connections_.load(std::memory_order_relaxed);
  while (limit == 0 || open < limit) {
    if (connections_.compare_exchange_weak(open, open + 1, std::memory_order_relaxed)) return true;
  }
  return false;
}

void Usage::return_connection() { connections_.fetch_sub(1, std::memory_order_relaxed); }

bool Usage::is_crowded(std::uint64_t limit) const {
  return limit != 0 && connections_ + presence.kept_alive + presence.waiting > limit;
}

bool Usage::spend(Counter counter, std::uint64_t amount, std::uint64_t limit) {
  std::atomic<std::uint64_t>& sum = total(counter);
  std::uint64_t before = sum.load(std::memory_order_relaxed);
  do {
    if (limit != 0 && before + amount > limit) return false;
  } while (!sum.compare_exchange_weak(before, before + amount));
  changed();
  return true;
}

void Usage::refund(Counter counter, std::uint64_t amount) {
  total(counter) -= amount;
  changed();
}

bool Usage::overrun(Counter counter) { return !overrun_[static_cast<std::size_t>(counter)].exchange(true); }

bool Usage::is_overrun(Counter counter) const { return overrun_[static_cast<std::size_t>(counter)].load(); }

bool Usage::take(const Budget& budget, bool leased) {
  if (leased && !draw(credit(budget), 1)) return false;
  count(budget, 1);
  return true;
}

void Usage::give_back(const Budget& budget, bool leased) {
  if (leased) ++credit(budget);
  count(budget, -1);
}

void Usage::count(const Budget& budget, int step) {
  if (budget.rule.empty()) {
    total(budget.counter) += step;
  } else {
    const std::lock_guard lock(mutex_);
    uses_[budget.rule] += step;
  }
  changed();
}

bool Usage::reserve_tokens(std::uint64_t amount, bool leased) {
  if (leased && !draw(credit(Counter::model_tokens), static_cast<std::int64_t>(amount))) return false;
  reserved_tokens_ += amount;
  return true;
}

void Usage::settle_tokens(std::uint64_t reserved, std::uint64_t cost, bool leased) {
  if (leased) credit(Counter::model_tokens) += static_cast<std::int64_t>(reserved) - static_cast<std::int64_t>(cost);
  total(Counter::model_tokens) += cost;
  reserved_tokens_ -= reserved;
  changed();
}

Spending Usage::spending() const {
  const std::lock_guard lock(mutex_);
  return totals();
}

/// Needs the lock.
Spending Usage::totals() const {
  return {total(Counter::requests), total(Counter::bytes_up), total(Counter::bytes_down), uses_,
          total(Counter::model_tokens)};
}

/// Needs the lock.
Usage::Shared& Usage::shared() {
  if (!shared_) shared_ = std::make_unique<Shared>();
  return *shared_;
}

void Usage::set_elsewhere(const Spending& now) {
  const std::lock_guard lock(mutex_);
  Spending& before = shared().elsewhere;
  // Where a figure has fallen, the difference wraps around, and the sum with it.
  total(Counter::requests) += now.requests - before.requests;
  total(Counter::bytes_up) += now.bytes_up - before.bytes_up;
  total(Counter::bytes_down) += now.bytes_down - before.bytes_down;
  total(Counter::model_tokens) += now.model_tokens - before.model_tokens;
  for (const auto& [rule, uses] : before.uses) uses_[rule] -= uses;
  for (const auto& [rule, uses] : now.uses) uses_[rule] += uses;
  before = now;
}

Spending Usage::own_spending() const {
  const std::lock_guard lock(mutex_);
  Spending own = totals();
  if (!shared_) return own;
  const Spending& elsewhere = shared_->elsewhere;
  own.requests -= elsewhere.requests;
  own.bytes_up -= elsewhere.bytes_up;
  own.bytes_down -= elsewhere.bytes_down;
  own.model_tokens -= elsewhere.model_tokens;
  for (const auto& [rule, uses] : elsewhere.uses) own.uses[rule] -= uses;
  return own;
}

std::atomic<std::int64_t>& Usage::credit(const Budget& budget) {
  if (budget.rule.empty()) return credit(budget.counter);
  const std::lock_guard lock(mutex_);
  return shared().use_credits[budget.rule];
}

void Usage::changed() {
  if (!changed_.load() && !changed_.exchange(true) && on_change_) on_change_();
}

void Usage::note_denial(std::string_view destination, Reason reason, std::string_view decision, Instant at,
                        std::vector<std::string> rules) {
  const std::lock_guard lock(mutex_);
  auto same = std::ranges::find_if(denials_, [&](const RecentDenial& denial) {
    return denial.reason == reason && denial.destination == destination;
  });
  if (same == denials_.end()) {
    if (denials_.size() == max_recent_denials) denials_.pop_back();
    same = denials_.insert(denials_.end(), {.destination = std::string(destination), .reason = reason});
  }
  same->decision = decision;
  same->at = at;
  same->rules = std::move(rules);
  ++same->count;
  std::rotate(denials_.begin(), same, same + 1);
}

std::vector<RecentDenial> Usage::recent_denials() const {
  const std::lock_guard lock(mutex_);
  return denials_;
}

}  // namespace hallpass
