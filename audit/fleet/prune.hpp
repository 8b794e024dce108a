#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "audit/fleet/schema.hpp"

namespace hallpass::audit::fleet {

struct Pruned {
  std::vector<std::string> partitions;
  std::uint64_t records = 0;
};

/// Drops the partitions of the days before `day`, which may be today at the latest, in one transaction. It first sets
/// aside the records and hashes that the rest needs to verify and to be proved.
/// `keep_ended_grants` is the longest that any node has used.
Result<Pruned> prune(Connection& database, std::chrono::sys_days day, Duration keep_ended_grants);

}  // namespace hallpass::audit::fleet
