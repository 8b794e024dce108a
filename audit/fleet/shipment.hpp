#pragma once

#include <filesystem>
#include <string>

#include "audit/fleet/tree.hpp"
#include "audit/proof/note.hpp"
#include "audit/write/log.hpp"

namespace hallpass::audit::fleet {

/// How much of a log the database has.
struct Position {
  std::uint64_t shipped = 0;
  std::string root;  ///< Of the tree of that many records, in base64. Empty if there are none.

  bool operator==(const Position&) const = default;
};

/// What one transaction adds: signed records of one day, and all that is needed to prove them.
struct Shipment {
  Position from;
  std::uint64_t first = 0;  ///< Beyond `from` if the records between have been pruned here.
  Position to;
  std::string day;
  std::string records;  ///< Rows for COPY, without their first column.
  std::string kept;     ///< The same for what pruning has spared, after a gap.
  SubtreeHashes subtrees;
  Checkpoint checkpoint;
  std::string key;
};

/// Reads the next records that `seal` covers, of which there must be one. Signed records are on disk for good, so no
/// crash can give their numbers to others. Fails if the log is not the one that the database has at `from`.
Result<Shipment> pack(const std::filesystem::path& directory, const Seal& seal, const Position& from);

Result<Position> ask_position(Connection& database, const std::string& origin);

/// Adds all of it and moves the position, or does nothing, as it does unless the database is at `from`.
/// After a failure only `ask_position` tells which.
Result<void> deliver(Connection& database, const std::string& node, const Shipment& shipment);

/// The error for a log that has the origin of another.
std::unexpected<std::string> forked(const std::filesystem::path& directory);

}  // namespace hallpass::audit::fleet
