#pragma once

#include <compare>
#include <map>
#include <string>

#include "audit/fleet/schema.hpp"
#include "audit/proof/merkle.hpp"

namespace hallpass::audit::fleet {

/// The full subtree of 2^`level` leaves that ends ahead of the record `below`.
struct Subtree {
  std::uint64_t below;
  unsigned level;

  static Subtree at(unsigned height, std::uint64_t index) { return {(index + 1) << height, height}; }
  std::uint64_t begin() const { return below - (std::uint64_t{1} << level); }
  std::strong_ordering operator<=>(const Subtree&) const = default;
};

using SubtreeHashes = std::map<Subtree, Hash>;

/// Answers as `source` does, and notes each answer in `noted`: all that is needed to make the same proof again.
Subtrees noting(Subtrees source, SubtreeHashes& noted);

/// Passes over those that are there.
Result<void> store_subtrees(Connection& database, const std::string& log, const SubtreeHashes& hashes);
/// Those that end after the record `first`, up to and with `end`.
Result<SubtreeHashes> load_subtrees(Connection& database, const std::string& log, std::uint64_t first,
                                    std::uint64_t end);

/// The start of a leaf's hash. It carries no authority, and only tells which row has been changed.
std::int32_t mark_of(const Hash& leaf);

/// A log's tree, from the hashes that the database holds and, where it holds none, from the records. Like the files
/// `leaves` and `nodes`, it is trusted only through a comparison with a signed root.
class StoredTree {
 public:
  /// The records from `first` up to `end` are in the database.
  StoredTree(Connection& database, std::string log, std::uint64_t first, std::uint64_t end)
      : database_(database), log_(std::move(log)), first_(first), end_(end) {}

  /// Valid while this tree is.
  Subtrees subtrees();

 private:
  Result<Hash> hash(const Subtree& subtree);
  Result<Hash> leaf(std::uint64_t seq);

  Connection& database_;
  const std::string log_;
  const std::uint64_t first_;
  const std::uint64_t end_;
  std::map<std::uint64_t, SubtreeHashes> blocks_;  ///< What is known of the subtrees that end in each block.
  std::map<std::uint64_t, Hash> leaves_;           ///< Of the block that was read last.
};

}  // namespace hallpass::audit::fleet
