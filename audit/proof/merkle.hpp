#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/sha256.hpp"
#include "base/text/encodings.hpp"
#include "base/units.hpp"

// The Merkle tree of RFC 6962, section 2.1.
namespace hallpass::audit {

using Hash = Digest;
using Proof = std::vector<Hash>;

Hash leaf_hash(std::string_view line);
Hash node_hash(const Hash& left, const Hash& right);

std::optional<Hash> hash_from_base64(std::string_view text);

/// Gives the hash of the full subtree over the leaves from `index << level` up to `(index + 1) << level`.
using Subtrees = std::function<Result<Hash>(unsigned level, std::uint64_t index)>;

/// The right edge of a tree: all that is needed to add leaves and to know the root.
class Frontier {
 public:
  static Result<Frontier> of(const Subtrees& subtrees, std::uint64_t size);

  /// Calls `completed(level, hash)` for each inner node that the leaf completes, from the bottom up.
  template <class Completed>
  void push(Hash hash, Completed&& completed) {
    unsigned level = 0;
    for (std::uint64_t bits = size_++; (bits & 1) != 0; bits >>= 1) {
      hash = node_hash(peaks_.back(), hash);
      peaks_.pop_back();
      completed(++level, hash);
    }
    peaks_.push_back(hash);
  }
  void push(const Hash& leaf) {
    push(leaf, [](unsigned, const Hash&) {});
  }

  std::uint64_t size() const { return size_; }
  Hash root() const;

 private:
  std::vector<Hash> peaks_;
  std::uint64_t size_ = 0;
};

Result<Proof> prove_inclusion(const Subtrees& subtrees, std::uint64_t index, std::uint64_t size);
Result<Proof> prove_consistency(const Subtrees& subtrees, std::uint64_t old_size, std::uint64_t size);

struct TreeHead {
  std::uint64_t size = 0;
  Hash root{};
};

bool verify_inclusion(const Hash& leaf, std::uint64_t index, std::span<const Hash> proof, const TreeHead& head);
/// False for an old tree of no leaves, about which there is nothing to prove.
bool verify_consistency(const TreeHead& old_head, std::span<const Hash> proof, const TreeHead& head);

}  // namespace hallpass::audit
