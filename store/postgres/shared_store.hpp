#pragma once

#include <boost/json/object.hpp>
#include <memory>

#include "store/postgres/asides.hpp"
#include "store/postgres/budgets.hpp"

namespace hallpass::postgres {

/// The database that the nodes of a fleet share. Each write is one statement, so a node that dies or is cut off never
/// leaves a lock behind.
class SharedStore final : public store::Database {
 public:
  /// Creates or upgrades the schema, and takes its place in the log. `node` is written into what it changes.
  /// Once it has loaded, the server may be silent for `patience`.
  static Result<std::unique_ptr<SharedStore>> open(const std::string& address, const std::string& node,
                                                   Duration patience = std::chrono::seconds(30));

  Result<store::Contents> load(store::Ended ended) override;
  Result<store::Recalled> recall(const std::vector<std::string>& ids) override;
  Result<void> keep(const store::Upkeep& upkeep, Instant now) override;
  Result<bool> propose(const store::Proposal& proposal, Instant now) override;
  Result<store::News> follow() override;
  void await_news(Duration longest, const Signal& wake) override { connection_.await_notification(longest, wake); }
  std::optional<std::uint64_t> session() const override;
  store::Budgets& budgets() override { return budgets_; }

  /// How far it has read.
  const store::Mark& position() const { return position_; }
  /// Stores all of it or nothing, and only into a database without grants.
  Result<void> import(const store::Contents& contents);

 private:
  SharedStore(const std::string& address, const std::string& node, Duration patience);
  Result<bool> write(const boost::json::object& request);
  Result<store::Mark> read_head();
  Result<store::News> read_again(store::News::Extent extent);
  Result<store::News> read_all(const std::string& ended_wanted, EndedGrants* abridged);

  const std::string node_;
  const Duration patience_;
  Connection connection_;
  SharedBudgets budgets_;
  Asides asides_;
  store::Mark position_;
  std::vector<store::Mark> written_;  ///< Own commits beyond `position_`, whose loss must be noticed too.
};

}  // namespace hallpass::postgres
