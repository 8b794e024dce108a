#include "store/postgres/budgets.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "base/text/encodings.hpp"
#include "store/columns.hpp"
#include "store/postgres/schema.hpp"

namespace hallpass::postgres {
namespace {

namespace json = boost::json;

using store::Lease;
using store::LeaseRequest;

/// A rule may be too long for an index, so its hash stands for it.
std::string key_of(const Budget& budget) {
  return budget.rule.empty() ? std::string(limit_name(budget)) : to_hex(hash_token(budget.rule));
}

json::object report_row(const std::string& grant, const Spending& spending) {
  return {{"grant_id", grant},
          {"requests", static_cast<std::int64_t>(spending.requests)},
          {"bytes_up", static_cast<std::int64_t>(spending.bytes_up)},
          {"bytes_down", static_cast<std::int64_t>(spending.bytes_down)},
          {"uses", store::uses_as_json(spending)},
          {"model_tokens", static_cast<std::int64_t>(spending.model_tokens)}};
}

json::object lease_row(const LeaseRequest& request) {
  return {{"grant_id", request.grant}, {"budget", key_of(request.budget)}, {"total", request.total},
          {"held", request.held},      {"spent", request.spent},           {"need", request.need},
          {"wish", request.wish}};
}

/// Adds a row of hallpass_spending.
Result<void> add_row(Totals& totals, const Rows& row) {
  const std::string grant(row.text(0, 0));
  Spending& sum = totals[grant];
  sum.requests += row.count(0, 2);
  sum.bytes_up += row.count(0, 3);
  sum.bytes_down += row.count(0, 4);
  sum.model_tokens += row.count(0, 6);
  return store::add_uses(row.text(0, 5), grant, sum);
}

Result<Totals> read_totals(Connection& connection, const std::string& sql, const Parameters& parameters) {
  Totals totals;
  Result<void> read = connection.stream(sql, parameters, [&](const Rows& row) { return add_row(totals, row); });
  if (!read) return std::unexpected(std::move(read.error()));
  return totals;
}

Result<Totals> report_as(Connection& connection, const std::string& holder, const json::array& rows) {
  return read_totals(connection, "SELECT * FROM hallpass_report($1, $2)", {holder, json::serialize(rows)});
}

Result<Rows> lease_as(Connection& connection, const std::string& holder, std::int64_t turn, const json::array& rows) {
  return connection.query("SELECT * FROM hallpass_lease($1, $2, $3)",
                          {holder, std::to_string(turn), json::serialize(rows)});
}

}  // namespace

SharedBudgets::SharedBudgets(std::string address, const std::string& node, Duration patience)
    : holder_(new_id(node + "/")),
      connection_(std::move(address), {.patience = patience,
                                       .stop = &stop,
                                       .application = "hallpass " + node,
                                       .prologue = std::string(session_settings)}) {}

Result<std::vector<Lease>> SharedBudgets::lease(const std::vector<LeaseRequest>& requests) {
  json::array rows;
  for (const LeaseRequest& request : requests) rows.emplace_back(lease_row(request));
  Result<Rows> answers = lease_as(connection_, holder_, ++turn_, rows);
  if (!answers) return std::unexpected(std::move(answers.error()));
  std::vector<Lease> leases;
  leases.reserve(requests.size());
  for (std::size_t i = 0; i < requests.size(); ++i) {
    leases.push_back({answers->number(i, 0), answers->number(i, 1), answers->number(i, 2)});
  }
  return leases;
}

Result<Totals> SharedBudgets::report(const std::map<std::string, std::optional<Spending>>& own) {
  json::array rows;
  for (const auto& [grant, spending] : own) {
    rows.emplace_back(spending ? report_row(grant, *spending) : json::object{{"grant_id", grant}});
  }
  return report_as(connection_, holder_, rows);
}

Result<Totals> load_spending(Connection& connection, const std::vector<std::string>& grants) {
  return read_totals(connection, "SELECT * FROM hallpass_spending WHERE grant_id = ANY ($1::text[])",
                     {array_of(grants)});
}

Result<void> store_earlier_spending(Connection& connection, const Totals& spent) {
  json::array reports;
  json::array leases;
  for (const auto& [grant, spending] : spent) {
    reports.emplace_back(report_row(grant, spending));
    const auto add = [&leases, &id = grant](Budget budget, std::uint64_t amount) {
      const auto taken = static_cast<std::int64_t>(std::min(amount, largest_budget));
      if (taken > 0) leases.emplace_back(lease_row({id, std::move(budget), taken, taken, taken}));
    };
    add({Counter::requests}, spending.requests);
    add({Counter::bytes_up}, spending.bytes_up);
    add({Counter::bytes_down}, spending.bytes_down);
    add({Counter::model_tokens}, spending.model_tokens);
    for (const auto& [rule, uses] : spending.uses) add({.rule = rule}, uses);
  }
  const Result<void> reported = outcome(report_as(connection, "", reports));
  return reported ? outcome(lease_as(connection, "", 0, leases)) : reported;
}

}  // namespace hallpass::postgres
