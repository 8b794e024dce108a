#include "audit/fleet/logs.hpp"

#include <fmt/core.h>

namespace hallpass::audit::fleet {

std::string time_text(std::string_view column) {
  return fmt::format(R"(to_char({} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'))", column);
}

Result<std::vector<StoredLog>> list_logs(Connection& database, const std::string& node) {
  const auto rows = database.query(
      fmt::format("SELECT id, origin, node, start, first, l.shipped, {}, note, key FROM hallpass_audit.logs l "
                  "LEFT JOIN hallpass_audit.checkpoints c ON c.log = id AND c.shipped = l.shipped "
                  "WHERE $1 IN ('', node) ORDER BY node, origin, start",
                  time_text("pruned_before")),
      {node});
  if (!rows) return std::unexpected(rows.error());
  // A mistyped name must not look like a node at which nothing happened.
  if (rows->empty() && !node.empty()) return std::unexpected("the database has no log of the node " + node);
  std::vector<StoredLog> logs;
  for (std::size_t row = 0; row < rows->size(); ++row) {
    const auto text = [&](int column) { return std::string(rows->text(row, column)); };
    const auto number = [&](int column) { return rows->count(row, column); };
    logs.push_back({text(0), text(1), text(2), number(3), number(4), number(5), text(6), text(7), text(8)});
  }
  return logs;
}

Result<void> read_snapshot(Connection& database, const std::function<Result<void>()>& work) {
  if (auto known = check_schema(database); !known) return known;
  // A dropped partition is gone from old snapshots too, so the lock comes before the snapshot.
  return database.transaction(
      work, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK ONLY hallpass_audit.records IN ACCESS SHARE MODE");
}

}  // namespace hallpass::audit::fleet
