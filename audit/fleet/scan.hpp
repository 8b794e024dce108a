#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "audit/fleet/logs.hpp"
#include "audit/proof/keys.hpp"
#include "audit/record/line.hpp"

namespace hallpass::audit::fleet {

/// What the rows of a sound log show.
struct Scanned {
  std::vector<Handover> handovers;
  std::multimap<std::uint64_t, std::uint64_t> gaps;  ///< `from` by `below`, of each `not_shipped` record.
  std::map<std::uint64_t, Hash> roots;               ///< Of the trees whose sizes were asked for.
  std::string last_pruned_at;                        ///< The time of the record ahead of `first`, if that is kept.
};

/// Checks that the log's rows are those, and all those, that lead to `head`.
Result<Scanned> scan(Connection& database, const StoredLog& log, const TreeHead& head,
                     const std::set<std::uint64_t>& sizes);

}  // namespace hallpass::audit::fleet
