#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "grants/reason.hpp"
#include "grants/terms/spending.hpp"
#include "proxy/gate/log_share.hpp"
#include "proxy/net/account.hpp"

namespace hallpass {

/// Refusals of one destination for one reason. Clients retry, so repeats are counted and not listed.
struct RecentDenial {
  std::string destination;
  Reason reason = Reason::host_not_allowed;
  std::string decision;  ///< The latest.
  Instant at;
  std::uint64_t count = 0;
  std::vector<std::string> rules;  ///< Narrower ones than for the destination, which the request lacked.
};

/// What one grant and its descendants have used, across all workers. Throughout, a limit of 0 is no limit.
class Usage {
 public:
  /// `on_change` is called at the first change after each `mark_seen`.
  explicit Usage(std::function<void()> on_change = {}) : on_change_(std::move(on_change)) {}

  /// Takes one request from a bucket that holds one second's worth.
  bool take_request(std::uint64_t per_second, Instant now);
  void return_request(std::uint64_t per_second);

  bool take_connection(std::uint64_t limit);
  void return_connection();
  /// Whether the connections that are taken, kept alive and waited for are more than `limit`.
  bool is_crowded(std::uint64_t limit) const;

  /// Takes all of `amount` or nothing.
  bool spend(Counter counter, std::uint64_t amount, std::uint64_t limit);
  void refund(Counter counter, std::uint64_t amount);
  std::uint64_t spent(Counter counter) const { return total(counter).load(std::memory_order_relaxed); }

  /// Notes that a connection wanted more bytes than were left. True the first time.
  bool overrun(Counter counter);
  bool is_overrun(Counter counter) const;

  /// Counts one request, or one use of a rule. One that is `leased` needs credit.
  bool take(const Budget& budget, bool leased);
  void give_back(const Budget& budget, bool leased);

  /// Sets model tokens aside for a call, all or none. They count as spent only once the call's cost is known.
  bool reserve_tokens(std::uint64_t amount, bool leased);
  /// Ends a reservation and counts the cost, which may overdraw the credit.
  void settle_tokens(std::uint64_t reserved, std::uint64_t cost, bool leased);
  /// For the calls in flight at this server.
  std::uint64_t reserved_tokens() const { return reserved_tokens_.load(); }

  Spending spending() const;
  /// Takes what other nodes and earlier runs have spent into the totals, in place of the last such figures.
  void set_elsewhere(const Spending& now);
  Spending own_spending() const;
  /// What is left of this server's leases of a budget. Bytes and tokens can overdraw it.
  std::atomic<std::int64_t>& credit(Counter counter) { return credits_[static_cast<std::size_t>(counter)]; }
  std::atomic<std::int64_t>& credit(const Budget& budget);
  void mark_seen() { changed_.store(false); }
  bool is_seen() const { return !changed_.load(); }

  /// Only that of a family's top grant is used.
  LogShare log_share;

  void note_denial(std::string_view destination, Reason reason, std::string_view decision, Instant at,
                   std::vector<std::string> rules = {});
  /// The latest first.
  std::vector<RecentDenial> recent_denials() const;

  /// An idle connection keeps no request out: it is closed to make room.
  struct Presence {
    std::atomic<std::uint32_t> kept_alive{0};    ///< Connections between two requests, which have no permit.
    std::atomic<std::uint32_t> idle_tunnels{0};  ///< The same with a tunnel's permit, which has taken a connection.
    std::atomic<std::uint32_t> waiting{0};       ///< Requests that wait for one of those to be closed.
  };
  Presence presence;
  net::Account account;  ///< Only that of a family's root is used.

 private:
  /// Made at its first use, which most grants never have.
  struct Shared {
    Spending elsewhere;
    std::map<std::string, std::atomic<std::int64_t>> use_credits;
  };

  Shared& shared();
  std::atomic<std::uint64_t>& total(Counter counter) const { return totals_[static_cast<std::size_t>(counter)]; }
  Spending totals() const;
  void count(const Budget& budget, int step);
  void changed();

  std::atomic<std::int64_t> bucket_full_at_ns_{0};
  std::atomic<std::uint64_t> connections_{0};
  std::atomic<std::uint64_t> reserved_tokens_{0};
  mutable std::array<std::atomic<std::uint64_t>, counter_count> totals_{};
  std::array<std::atomic<std::int64_t>, counter_count> credits_{};
  std::array<std::atomic<bool>, counter_count> overrun_{};
  std::atomic<bool> changed_{false};
  std::function<void()> on_change_;

  mutable std::mutex mutex_;
  std::map<std::string, std::uint64_t> uses_;
  std::vector<RecentDenial> denials_;
  std::unique_ptr<Shared> shared_;
};

}  // namespace hallpass
