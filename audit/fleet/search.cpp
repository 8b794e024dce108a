#include "audit/fleet/search.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "audit/fleet/logs.hpp"
#include "audit/record/json_record.hpp"
#include "audit/record/line.hpp"

namespace hallpass::audit::fleet {
namespace {

constexpr std::uint64_t records_at_a_time = 8192;
constexpr std::uint64_t least_share = 64;

struct Statement {
  std::string sql;
  postgres::Parameters parameters;

  void require(std::string_view before, std::string value, std::string_view after = {}) {
    if (value.empty()) return;
    parameters.push_back(std::move(value));
    sql += fmt::format(" AND {}${}{}", before, parameters.size(), after);
  }
};

/// The database rules out most rows by their text, and `matches` has the last word.
Statement select(const Query& query, const std::string& node) {
  Statement statement{
      "SELECT node, origin, line FROM hallpass_audit.records JOIN hallpass_audit.logs ON id = log WHERE true", {}};
  statement.require("node = ", node);
  statement.require("time >= ", query.since ? format_instant(*query.since) : "");
  statement.require("time < ", query.until ? format_instant(*query.until) : "");
  const std::string type = query.type.empty() ? "" : fmt::format(R"("type":"{}")", query.type);
  const std::string host(query.host ? query.host->name() : "");
  for (const std::string& text : {type, query.task, query.verdict, query.reason, host}) {
    statement.require("strpos(line, ", text, ") > 0");
  }
  statement.sql += " ORDER BY time, log, seq";
  return statement;
}

}  // namespace

Result<std::string> Found::json() const {
  // Or a row could close the object, and give itself another node.
  if (!parse_record(line) || line.contains('\n')) return std::unexpected("a row is not a record");
  return fmt::format(R"({{"node":{},"origin":{},"record":{}}})", boost::json::serialize(boost::json::string(node)),
                     boost::json::serialize(boost::json::string(origin)), line);
}

Result<void> search(Connection& database, const Query& query, const std::string& node, const Visitor& visit) {
  if (auto known = check_schema(database); !known) return known;
  if (const auto logs = list_logs(database, node); !logs) return std::unexpected(logs.error());
  const Statement statement = select(query, node);
  bool has_enough = false;
  const auto done = database.stream(statement.sql, statement.parameters, [&](const Rows& row) -> Result<void> {
    const Found found{row.text(0, 0), row.text(0, 1), row.text(0, 2)};
    const auto head = parse_head(found.line);
    if (!head) return std::unexpected("a row is not a record; `hallpass audit verify --fleet` tells more");
    has_enough = (query.type.empty() || head->type == query.type) && matches(query, found.line) && !visit(found);
    return has_enough ? std::unexpected("") : Result<void>();
  });
  return has_enough ? Result<void>() : done;
}

Result<void> Follower::find_places(Connection& database) {
  const auto rows = database.query(
      "SELECT id, coalesce(min(seq), shipped) FROM hallpass_audit.logs LEFT JOIN "
      "(SELECT log, seq FROM hallpass_audit.records ORDER BY time DESC LIMIT $1) latest ON log = id GROUP BY id",
      {std::to_string(last_)});
  if (!rows) return std::unexpected(rows.error());
  for (std::size_t row = 0; row < rows->size(); ++row) {
    next_[std::string(rows->text(row, 0))] = rows->count(row, 1);
  }
  placed_ = true;
  return {};
}

Result<bool> Follower::read(Connection& database, const std::function<void(const Found&)>& visit) {
  if (const auto placed = placed_ ? Result<void>() : find_places(database); !placed) {
    return std::unexpected(placed.error());
  }
  const auto logs = database.query("SELECT id, shipped FROM hallpass_audit.logs");
  if (!logs) return std::unexpected(logs.error());
  std::map<std::string, std::uint64_t> ends;
  for (std::size_t row = 0; row < logs->size(); ++row) {
    const std::string log(logs->text(row, 0));
    const auto shipped = logs->count(row, 1);
    // A node that joins may bring a long past.
    if (next_.try_emplace(log, shipped - std::min(shipped, last_)).first->second < shipped) ends[log] = shipped;
  }
  if (ends.empty()) return false;

  bool more = false;
  const std::uint64_t share = std::max(least_share, records_at_a_time / ends.size());
  std::vector<std::string> ids;
  std::vector<std::string> firsts;
  std::vector<std::string> belows;
  for (auto& [log, end] : ends) {
    more = more || end > next_[log] + share;
    end = std::min(end, next_[log] + share);
    ids.push_back(log);
    firsts.push_back(std::to_string(next_[log]));
    belows.push_back(std::to_string(end));
  }
  // OFFSET keeps the planner to one look into the index for each log.
  const auto rows = database.query(
      "SELECT node, origin, line FROM unnest($1::uuid[], $2::bigint[], $3::bigint[]) wanted(id, lowest, below) "
      "JOIN hallpass_audit.logs USING (id), LATERAL (SELECT time, seq, line FROM hallpass_audit.records "
      "WHERE log = wanted.id AND seq >= lowest AND seq < below "
      R"(AND strpos(left(line, 80), '"type":"close"') = 0 OFFSET 0) found ORDER BY time, id, seq)",
      {postgres::array_of(ids), postgres::array_of(firsts), postgres::array_of(belows)});
  if (!rows) return std::unexpected(rows.error());
  for (std::size_t row = 0; row < rows->size(); ++row) {
    visit({rows->text(row, 0), rows->text(row, 1), rows->text(row, 2)});
  }
  for (const auto& [log, end] : ends) next_[log] = end;
  return more;
}

}  // namespace hallpass::audit::fleet
