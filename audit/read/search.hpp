#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "grants/rules/rule.hpp"

namespace hallpass::audit {

/// A record must meet every condition that is set.
struct Query {
  std::string type;
  std::string task;          ///< The record's task, or the root task of its delegation.
  std::optional<Rule> host;  ///< As in a deny list: without a port, every port.
  std::string verdict;
  std::string reason;  ///< Of a decision, or the `end` of a connection.
  std::string action;  ///< Among those of a decision. `*` matches any characters, and no name matches all.
  std::optional<Instant> since;
  std::optional<Instant> until;  ///< The first time that is left out.
};

/// Whether a line meets the conditions other than its type and time.
bool matches(const Query& query, std::string_view line);

/// Returns whether to go on.
using LineVisitor = std::function<bool(std::string_view line)>;

Result<void> search(const std::filesystem::path& directory, const Query& query, const LineVisitor& visit);

/// Visits the records from `seq` on, and returns the `seq` to go on from.
Result<std::uint64_t> read_from(const std::filesystem::path& directory, std::uint64_t seq, const LineVisitor& visit);

/// A record as one line for people. It may hold control characters.
std::string describe(std::string_view line);

}  // namespace hallpass::audit
