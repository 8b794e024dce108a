#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "grants/terms/spending.hpp"
#include "store/postgres/connection.hpp"

// What the nodes of a fleet have spent, and what they have set aside to spend.
namespace hallpass::postgres {

/// One budget of one grant, as a holder has it. All amounts are totals since the holder began.
struct LeaseRequest {
  std::string grant;
  Budget budget;
  std::int64_t total = 0;  ///< The limit.
  std::int64_t held = 0;   ///< Less than before gives the difference back.
  std::int64_t spent = 0;
  std::int64_t need = 0;  ///< It gets this much more if that is left,
  std::int64_t wish = 0;  ///< and up to this much if that is no more than an eighth of what is left.
};

struct Lease {
  std::int64_t held = 0;
  std::int64_t others_taken = 0;
  std::int64_t others_spent = 0;
};

/// A connection of its own, so that budgets and revocations never wait for each other. For one thread at a time.
class Budgets {
 public:
  /// It is a new holder, so it never spends what an earlier run of the node had leased.
  Budgets(std::string address, const std::string& node, Duration patience);

  /// One answer for each request. After a failure the same may be asked again.
  Result<std::vector<Lease>> lease(const std::vector<LeaseRequest>& requests);
  /// Stores this holder's totals where they are given. Returns the sums of all other holders for the same grants.
  Result<std::map<std::string, Spending>> report(const std::map<std::string, std::optional<Spending>>& own);

  /// While it is raised, every call fails at once.
  const Signal& stop() const { return stop_; }

 private:
  const std::string holder_;
  Signal stop_;
  Connection connection_;
  std::int64_t turn_ = 0;
};

Result<void> load_all_spending(Connection& connection,
                               const std::function<void(const std::string&, const Spending&)>& each);
/// For totals from before the fleet, which belong to no node.
Result<void> store_earlier_spending(Connection& connection, const std::vector<std::pair<std::string, Spending>>& spent);

}  // namespace hallpass::postgres
