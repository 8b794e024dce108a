#pragma once

#include <functional>
#include <string>
#include <vector>

#include "audit/fleet/tree.hpp"

namespace hallpass::audit::fleet {

/// An unbroken stretch of one node's log, as the database describes it. None of this is signed but `checkpoint`.
struct StoredLog {
  std::string id;
  std::string origin;
  std::string node;
  std::uint64_t start = 0;    ///< The first record that it ever had.
  std::uint64_t first = 0;    ///< The first that has not been pruned since.
  std::uint64_t shipped = 0;  ///< Where it ends.
  std::string pruned_before;  ///< A time as in a record; empty if nothing was pruned.
  std::string checkpoint;     ///< The one that came with the last records.
  std::string key;

  StoredTree tree(Connection& database) const { return {database, id, first, shipped}; }
};

/// By node, origin and start. With a `node`, only its logs, of which there must be one.
Result<std::vector<StoredLog>> list_logs(Connection& database, const std::string& node = {});

/// Runs `work` on one snapshot of the tables, from which nothing is pruned meanwhile.
Result<void> read_snapshot(Connection& database, const std::function<Result<void>()>& work);

/// SQL for the time in a column, written as in a record.
std::string time_text(std::string_view column);

}  // namespace hallpass::audit::fleet
