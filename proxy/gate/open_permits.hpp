#pragma once

#include <functional>
#include <string>

#include "base/clock.hpp"
#include "proxy/gate/permit.hpp"

namespace hallpass {

/// One worker's permits, by grant and by the time at which each must be decided again.
/// A permit leaves when it is destroyed.
class OpenPermits final : net::Waiter {
 public:
  /// `recheck` must either destroy the permit or `schedule` it again.
  OpenPermits(net::Loop& loop, const Clock& clock, std::function<void(Permit&)> recheck);

  /// `schedule` must follow.
  void add(Permit& permit);
  void schedule(Permit& permit, Instant until);

  /// These make permits due at once. They are worked off a few in each turn, so other tasks' traffic goes on.
  void make_due(const std::string& grant, net::SteadyTime announced);
  void make_all_due(net::SteadyTime announced);

 private:
  struct GrantKey {
    using type = std::size_t;  // NOLINT(readability-identifier-naming): Boost.Intrusive names it.
    type operator()(const Permit& permit) const { return permit.grant_key_; }
  };
  struct Until {
    using type = Instant;  // NOLINT(readability-identifier-naming): Boost.Intrusive names it.
    type operator()(const Permit& permit) const { return permit.until_; }
  };
  template <Permit::Hook Permit::* Member, class Key>
  using Index =
      boost::intrusive::multiset<Permit, boost::intrusive::member_hook<Permit, Permit::Hook, Member>,
                                 boost::intrusive::key_of_value<Key>, boost::intrusive::constant_time_size<false>>;

  void wake() override;
  void wake_by(Instant until);

  net::Loop& loop_;
  const Clock& clock_;
  std::function<void(Permit&)> recheck_;
  Index<&Permit::by_grant_, GrantKey> by_grant_;
  Index<&Permit::by_time_, Until> by_time_;
  net::Timer timer_{*this};
  Instant waking_at_ = never;
};

}  // namespace hallpass
