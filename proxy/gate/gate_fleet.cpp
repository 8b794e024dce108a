// The part of the gate that waits for the store: for what other nodes know, and for credit.
#include <utility>

#include "proxy/gate/gate.hpp"

namespace hallpass {
namespace {

/// Lets any thread deliver to a fiber of `loop`.
template <class T>
std::function<void(T)> from_any_thread(const net::Loop& loop, const net::Delivery<T>& delivery) {
  return [post = loop.poster(), deliver = delivery.callback()](T value) { post([deliver, value] { deliver(value); }); };
}

}  // namespace

/// Whether another node may have issued the attempt's token a moment ago.
bool Gate::may_be_new(const Attempt& attempt) const {
  return services_.fleet != nullptr && attempt.credential && !services_.registry.knows(*attempt.credential);
}

/// False if the database did not answer, so that an unknown token cannot be called invalid.
net::Task<bool> Gate::catch_up(net::Fiber& fiber) {
  net::Delivery<bool> heard(fiber);
  services_.fleet->catch_up(from_any_thread(loop_, heard));
  while (!heard.value()) co_await fiber.woken();
  co_return *heard.value();
}

net::Task<bool> Gate::obtain_credit(net::Fiber& fiber, Shortfall& shortfall) {
  net::Delivery<Reason> outcome(fiber);
  services_.lease(*shortfall.wanted, from_any_thread(loop_, outcome));
  while (!outcome.value()) co_await fiber.woken();
  if (*outcome.value() == Reason::quota_exceeded) shortfall.used_up.push_back(*shortfall.wanted);
  shortfall.unreachable = *outcome.value() == Reason::store_unavailable;
  shortfall.wanted.reset();
  co_return true;
}

/// `heard` is false if the database was asked about the token and did not answer.
Freshness Gate::freshness(bool heard) const {
  if (services_.fleet != nullptr && services_.fleet->is_stale()) return Freshness::stale;
  return heard ? Freshness::current : Freshness::behind;
}

}  // namespace hallpass
