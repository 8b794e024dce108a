#include "proxy/gate/open_permits.hpp"

#include <algorithm>

namespace hallpass {
namespace {

constexpr int rechecks_per_turn = 64;
/// The time of day can jump forward, which no timer notices.
constexpr Duration longest_sleep{250};

std::size_t key_of(const std::string& grant) { return std::hash<std::string>{}(grant); }

}  // namespace

OpenPermits::OpenPermits(net::Loop& loop, const Clock& clock, std::function<void(Permit&)> recheck)
    : loop_(loop), clock_(clock), recheck_(std::move(recheck)) {}

void OpenPermits::add(Permit& permit) {
  permit.grant_key_ = key_of(permit.grant());
  by_grant_.insert(permit);
}

void OpenPermits::schedule(Permit& permit, Instant until) {
  permit.by_time_.unlink();
  permit.until_ = until;
  permit.due_since_ = {};
  by_time_.insert(permit);
  if (until < waking_at_ || !timer_.running()) wake_by(until);
}

void OpenPermits::make_due(const std::string& grant, net::SteadyTime announced) {
  const auto [first, last] = by_grant_.equal_range(key_of(grant));
  for (auto permit = first; permit != last; ++permit) {
    schedule(*permit, Instant{});
    permit->due_since_ = announced;
  }
}

void OpenPermits::make_all_due(net::SteadyTime announced) {
  for (Permit& permit : by_grant_) {
    schedule(permit, Instant{});
    permit.due_since_ = announced;
  }
}

void OpenPermits::wake() {
  const Instant now = clock_.now();
  for (int i = 0; i < rechecks_per_turn && !by_time_.empty() && by_time_.begin()->until_ <= now; ++i) {
    recheck_(*by_time_.begin());
  }
  if (!by_time_.empty()) wake_by(by_time_.begin()->until_);
}

void OpenPermits::wake_by(Instant until) {
  const Instant now = clock_.now();
  if (until <= now) loop_.wake_next_turn(*this);
  waking_at_ = std::min(until, now + longest_sleep);
  timer_.start(loop_, std::max(waking_at_ - now, Duration(1)));
}

}  // namespace hallpass
