#include "proxy/net/account.hpp"

#include <algorithm>
#include <utility>

namespace hallpass::net {
namespace {

constexpr std::size_t kernel_factor = 4;
constexpr std::size_t least_progress = 512 * kibibyte;
constexpr std::chrono::seconds utmost_patience{60};

double ratio(std::size_t part, std::size_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<std::size_t>(whole, 1));
}

std::size_t left_of(std::size_t all, std::size_t used) { return all - std::min(all, used); }

/// Where a figure has fallen, the difference wraps around, and the sum with it.
void shift(Totals& totals, const Load& from, const Load& to) {
  if (to.memory != from.memory) totals.memory += to.memory - from.memory;
  if (to.kernel != from.kernel) totals.kernel += to.kernel - from.kernel;
  if (to.descriptors != from.descriptors) totals.descriptors += to.descriptors - from.descriptors;
}

}  // namespace

void Account::open(Capacity& server, std::size_t memory_limit) {
  if (memory_limit_ != memory_limit) memory_limit_ = memory_limit;
  if (server_ != &server) server_ = &server;
}

double Account::own_fill(std::size_t more) const {
  return ratio(std::max(held_.memory + more, held_.kernel / kernel_factor), memory_limit_);
}

double Account::server_fill(std::size_t more) const {
  const Capacity& server = *server_;
  // The floor spares a family with a few quiet connections while those that overfilled the server are being cut.
  return ratio(held_.bytes() + more, std::max(2 * left_of(server.bytes, server.held.bytes() + more), 256 * kibibyte));
}

double Account::fill(std::size_t more) const { return std::max(own_fill(more), server_fill(more)); }

Reason Account::blame(std::size_t more) const {
  return own_fill(more) >= server_fill(more) ? Reason::rate_limited : Reason::overloaded;
}

bool Account::crowds_last(std::size_t part) const {
  const Capacity& server = *server_;
  const std::size_t free = left_of(server.descriptors, server.held.descriptors);
  return free < server.descriptors / part && held_.descriptors > free;
}

std::optional<Shortage> Account::shortage() const {
  if (fill() > full) return Shortage{blame(), "memory"};
  if (is_short_of_descriptors()) return Shortage{Reason::overloaded, "descriptors"};
  return std::nullopt;
}

Patience::Patience(const Account& account, Time now, std::chrono::milliseconds standstill)
    : standstill_(standstill), began_(now), moved_(now), freed_(account.freed_) {}

bool Patience::lasts(const Account& account, Time now) {
  if (const std::size_t freed = account.freed_; freed - freed_ >= least_progress) {
    freed_ = freed;
    moved_ = now;
  }
  return now - moved_ < standstill_ && now - began_ < utmost_patience;
}

void Charge::move_to(std::shared_ptr<Account> account) {
  const Load moved = load_;
  set({});
  account_ = std::move(account);
  set(moved);
}

void Charge::set(const Load& load) {
  const Load before = std::exchange(load_, load);
  if (!account_) return;
  Capacity& server = *account_->server_;
  shift(account_->held_, before, load);
  shift(server.held, before, load);
  if (load.memory < before.memory) account_->freed_ += before.memory - load.memory;
  if (load.memory + load.kernel <= before.memory + before.kernel) return;
  if (const std::size_t memory = server.held.memory; memory > server.peak) server.peak = memory;
  // As the server fills, families that did not grow come past their bounds too.
  if (account_->fill() > Account::full || server.held.bytes() > server.bytes / 2) server.alert();
}

}  // namespace hallpass::net
