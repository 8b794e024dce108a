#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "audit/fleet/schema.hpp"
#include "audit/read/search.hpp"

namespace hallpass::audit::fleet {

struct Found {
  std::string_view node;
  std::string_view origin;
  std::string_view line;

  /// {"node": ..., "origin": ..., "record": ...}, with the line byte for byte.
  Result<std::string> json() const;
};

/// Returns whether to go on.
using Visitor = std::function<bool(const Found&)>;

/// In the order of the records' times. An empty `node` stands for all.
Result<void> search(Connection& database, const Query& query, const std::string& node, const Visitor& visit);

/// Follows all logs. Nodes ship at their own pace, so it keeps a place in each and not one in time.
class Follower {
 public:
  /// Starts about that many records back.
  explicit Follower(std::uint64_t last) : last_(last) {}

  /// Visits some of what has arrived, but no `close` record. Returns whether more is waiting.
  /// After a failure it goes on where it was.
  Result<bool> read(Connection& database, const std::function<void(const Found&)>& visit);

 private:
  Result<void> find_places(Connection& database);

  const std::uint64_t last_;
  bool placed_ = false;
  std::map<std::string, std::uint64_t> next_;
};

}  // namespace hallpass::audit::fleet
