#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "proxy/gate/fleet_access.hpp"
#include "proxy/gate/registry.hpp"
#include "store/database.hpp"
#include "store/database_thread.hpp"

namespace hallpass::control {

/// The thread that keeps this server's share of the budgets. The store sets a part of a budget aside before workers may
/// spend it as credit, and gets back what lies unused. So neither a crash nor another node can have it spent twice.
/// Any thread may call it.
class Leases {
 public:
  /// By grant. Holding a Usage keeps its grant from being abridged, so it is held only until the store has all of it.
  using Spenders = std::map<std::string, std::shared_ptr<Usage>>;

  Leases(store::Budgets& budgets, const Registry& registry);

  /// Gives all credit back and reports what is left to report, once the workers have stopped.
  Result<void> finish();

  /// As Services::lease.
  void ask(Want want, std::function<void(Reason)> done);
  /// These grants have spent something.
  void report(Spenders grants);
  /// Reads what other nodes have spent of these grants into their Usage, if the database answers, and calls `done`.
  void refresh(std::vector<std::string> grants, std::function<void()> done);
  /// The database has lost some of what it was told.
  void restate();
  bool is_failing() const { return failing_; }
  bool hangs() const { return std::chrono::steady_clock::now() > hangs_after_.load(); }

 private:
  using Time = std::chrono::steady_clock::time_point;
  using Key = std::pair<std::string, Budget>;

  struct Waiter {
    std::int64_t amount;
    std::function<void(Reason)> done;
  };
  /// One budget of one grant. What has been spent is `held` less the credit.
  struct Account {
    std::shared_ptr<Usage> usage;  ///< Null while it is at rest.
    std::int64_t total = 0;
    std::int64_t held = 0;
    std::int64_t spent = 0;  ///< As last seen, at `used_at`.
    Time used_at;
    Time leased_at;
    std::pair<std::int64_t, std::int64_t> stored;  ///< `held` and `spent`, as the database has them.
    Time stored_at;
    store::Lease others;  ///< The last answer.
    std::vector<Waiter> waiters;
    std::optional<Time> starved_since;  ///< While the rest of the budget lies unspent at other nodes.
    std::optional<Time> used_up_at;
  };
  struct Inbox {
    std::vector<std::pair<Want, std::function<void(Reason)>>> wants;
    Spenders spenders;
    std::vector<std::string> viewed;
    std::vector<std::function<void()>> viewers;
    bool restate = false;

    bool empty() const { return wants.empty() && spenders.empty() && viewers.empty() && !restate; }
  };

  void run();
  void take(Inbox& inbox);
  Result<void> renew(bool giving_all_back);
  std::optional<store::LeaseRequest> review(const Key& key, Account& account, Time now, bool giving_all_back) const;
  static void settle(const Key& key, Account& account, const store::LeaseRequest& asked, const store::Lease& lease);
  /// Answers those who wait for more than `above`, and for no more than `up_to`. False if there are none.
  static bool answer(Account& account, Reason reason, std::int64_t above = 0, std::int64_t up_to = INT64_MAX);
  static void name_need(store::LeaseRequest& request, const Account& account, std::int64_t left);
  Result<void> exchange_reports(const std::vector<std::string>& viewed);
  void forget_gone();

  const Registry& registry_;
  store::Budgets& budgets_;
  std::map<Key, Account> accounts_;
  std::set<Key> active_;  ///< Accounts with credit, waiters, or something to store.
  Spenders unreported_;
  std::set<std::string> reported_;
  std::atomic<bool> failing_ = false;
  std::atomic<Time> hangs_after_ = Time::max();

  // Under the thread's lock.
  Inbox inbox_;
  store::DatabaseThread thread_{budgets_.stop};
};

}  // namespace hallpass::control
