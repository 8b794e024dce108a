#pragma once

#include "audit/proof/merkle.hpp"
#include "base/files/file.hpp"

namespace hallpass::audit {

/// The tree's hashes on disk, so that neither a proof nor a restart reads the records. They carry no authority: every
/// use ends in a comparison with a signed root.
///
/// `leaves` holds each leaf's hash, a block of 128 to a page. `nodes` holds the root of each full block and every
/// node above, in the order in which they were completed. Both start with a page that names their format.
class HashStore {
 public:
  static constexpr unsigned block_level = 7;
  static constexpr std::uint64_t block_size = std::uint64_t{1} << block_level;

  static Result<HashStore> open(const std::filesystem::path& directory);
  static Result<HashStore> open_for_writing(const std::filesystem::path& directory);

  /// Valid while this store is, and is not moved.
  Subtrees subtrees() const;
  Result<Hash> subtree(unsigned level, std::uint64_t index) const;
  Result<void> read_leaves(std::uint64_t first, std::span<Hash> into) const;

  /// Stores the leaves from `first` on, and the nodes from `block_level` up that they complete, and syncs.
  Result<void> write(std::uint64_t first, std::span<const Hash> leaves, std::span<const Hash> nodes) const;
  /// Gives the disk back the leaves of the blocks from `first` up to `end`, where the file system can.
  void discard_blocks(std::uint64_t first, std::uint64_t end) const;

  /// Readers share a lock that pruning needs alone. It lasts as long as the store.
  void lock_against_pruning() const;
  bool try_lock_for_pruning() const;

 private:
  static Result<HashStore> open(const std::filesystem::path& directory, int flags);

  File leaves_;
  File nodes_;
};

}  // namespace hallpass::audit
