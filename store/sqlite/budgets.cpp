#include "store/sqlite/budgets.hpp"

#include <algorithm>

#include "store/columns.hpp"

namespace hallpass::sqlite {
namespace {

Result<void> read_spending(const Row& row, Spending& spending) {
  spending = {static_cast<std::uint64_t>(row.number(1)), static_cast<std::uint64_t>(row.number(2)),
              static_cast<std::uint64_t>(row.number(3))};
  spending.model_tokens = static_cast<std::uint64_t>(row.number(5));
  return store::add_uses(row.text(4), row.text(0), spending);
}

}  // namespace

Result<void> LocalBudgets::read(const std::string& grant, Totals& totals) {
  return connection_.run("SELECT * FROM spending WHERE grant_id = ?1", {grant},
                         [&](const Row& row) { return read_spending(row, totals[grant]); });
}

void LocalBudgets::release(const std::vector<std::string>& grants) {
  std::ignore = connection_.alone([&]() -> Result<void> {
    for (const std::string& grant : grants) forget(grant);
    return {};
  });
}

Result<LocalBudgets::Account*> LocalBudgets::account_of(const std::string& grant) {
  if (const auto known = accounts_.find(grant); known != accounts_.end()) return &known->second;
  Account* account = nullptr;
  const Result<void> found = connection_.run(
      "SELECT id, requests, bytes_up, bytes_down, coalesce(uses, '{}'), model_tokens "
      "FROM grants LEFT JOIN spending ON grant_id = id WHERE id = ?1",
      {grant}, [&](const Row& row) {
        Spending earlier;
        Result<void> whole = read_spending(row, earlier);
        if (whole) account = &(accounts_[grant] = {std::move(earlier)});
        return whole;
      });
  if (!found) return std::unexpected(found.error());
  return account;
}

Result<void> LocalBudgets::write(const std::string& grant, const Account& account) {
  Spending sum = account.reported;
  // The lease says more than a report, which lags behind both what is taken and what is given back.
  for (const auto& [budget, held] : account.held) sum.of(budget) = held;
  for (const auto& [rule, uses] : account.earlier.uses) sum.uses[rule] += uses;
  const std::string uses = store::uses_as_json(sum);
  return connection_.run("INSERT OR REPLACE INTO spending VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                         {grant, static_cast<std::int64_t>(sum.requests + account.earlier.requests),
                          static_cast<std::int64_t>(sum.bytes_up + account.earlier.bytes_up),
                          static_cast<std::int64_t>(sum.bytes_down + account.earlier.bytes_down), uses,
                          static_cast<std::int64_t>(sum.model_tokens + account.earlier.model_tokens)});
}

Result<std::vector<store::Lease>> LocalBudgets::lease(const std::vector<store::LeaseRequest>& requests) {
  std::vector<store::Lease> leases;
  const Result<void> done = connection_.transaction([&]() -> Result<void> {
    for (const store::LeaseRequest& request : requests) {
      const Result<Account*> account = account_of(request.grant);
      if (!account) return std::unexpected(account.error());
      store::Lease& lease = leases.emplace_back(request.held);
      if (*account == nullptr) continue;
      const std::uint64_t earlier = std::min((*account)->earlier.of(request.budget), largest_budget);
      lease.others_taken = lease.others_spent = static_cast<std::int64_t>(earlier);
      lease.held = std::max(request.held, request.spent);
      const std::int64_t spare = std::max<std::int64_t>(0, request.total - lease.others_taken - lease.held);
      if (request.need > 0) lease.held += std::min(spare, std::max(request.need, std::min(request.wish, spare / 8)));
      (*account)->held[request.budget] = static_cast<std::uint64_t>(lease.held);
      if (Result<void> written = write(request.grant, **account); !written) return written;
    }
    return {};
  });
  if (!done) return std::unexpected(done.error());
  return leases;
}

Result<LocalBudgets::Totals> LocalBudgets::report(const std::map<std::string, std::optional<Spending>>& own) {
  Totals others;
  const Result<void> done = connection_.transaction([&]() -> Result<void> {
    for (const auto& [grant, spending] : own) {
      const Result<Account*> account = account_of(grant);
      if (!account) return std::unexpected(account.error());
      if (*account == nullptr) continue;
      if ((*account)->earlier != Spending()) others[grant] = (*account)->earlier;
      if (!spending) continue;
      (*account)->reported = *spending;
      if (Result<void> written = write(grant, **account); !written) return written;
    }
    return {};
  });
  if (!done) return std::unexpected(done.error());
  return others;
}

}  // namespace hallpass::sqlite
