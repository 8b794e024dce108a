#include "audit/proof/merkle.hpp"

#include <algorithm>
#include <bit>

namespace hallpass::audit {
namespace {

/// The largest power of two below `size`, which is at least 2.
std::uint64_t split(std::uint64_t size) { return std::bit_floor(size - 1); }

/// The full subtrees that make up `size` leaves from `first`, which starts a subtree of at least that size.
Result<std::vector<Hash>> peaks_of(const Subtrees& subtrees, std::uint64_t first, std::uint64_t size) {
  std::vector<Hash> peaks;
  while (size > 0) {
    const std::uint64_t width = std::bit_floor(size);
    const auto peak = subtrees(static_cast<unsigned>(std::countr_zero(width)), first / width);
    if (!peak) return std::unexpected(peak.error());
    peaks.push_back(*peak);
    first += width;
    size -= width;
  }
  return peaks;
}

Hash join(std::span<const Hash> peaks) {
  if (peaks.empty()) return sha256("");
  Hash hash = peaks.back();
  for (auto peak = peaks.rbegin() + 1; peak != peaks.rend(); ++peak) hash = node_hash(*peak, hash);
  return hash;
}

struct Range {
  std::uint64_t first;
  std::uint64_t size;

  /// Becomes its half that holds `leaf`, and returns the other.
  Range descend(std::uint64_t leaf) {
    const Range left{first, split(size)};
    const Range right{first + left.size, size - left.size};
    *this = leaf < right.first ? left : right;
    return leaf < right.first ? right : left;
  }
};

/// The ranges whose hashes make up a proof, from the leaf upwards.
std::vector<Range> inclusion_path(std::uint64_t index, std::uint64_t size) {
  std::vector<Range> path;
  for (Range range{0, size}; range.size > 1;) path.push_back(range.descend(index));
  std::ranges::reverse(path);
  return path;
}

/// The same, from the largest subtree that ends where the old tree ends. That subtree comes first, unless it is the
/// old tree itself, whose root the verifier has.
std::vector<Range> consistency_path(std::uint64_t old_size, std::uint64_t size) {
  std::vector<Range> path;
  Range range{0, size};
  while (range.first + range.size != old_size) path.push_back(range.descend(old_size - 1));
  if (range.first != 0) path.push_back(range);
  std::ranges::reverse(path);
  return path;
}

Result<Proof> hashes_of(const Subtrees& subtrees, const std::vector<Range>& path) {
  Proof proof;
  for (const Range& range : path) {
    const auto peaks = peaks_of(subtrees, range.first, range.size);
    if (!peaks) return std::unexpected(peaks.error());
    proof.push_back(join(*peaks));
  }
  return proof;
}

}  // namespace

Hash leaf_hash(std::string_view line) {
  static constexpr std::array<unsigned char, 1> prefix{0};
  return sha256(prefix, line);
}

Hash node_hash(const Hash& left, const Hash& right) {
  std::array<unsigned char, 65> bytes{1};
  std::ranges::copy(right, std::ranges::copy(left, bytes.begin() + 1).out);
  return sha256(bytes, {});
}

std::optional<Hash> hash_from_base64(std::string_view text) {
  const auto bytes = from_base64(text);
  Hash hash;
  if (!bytes || bytes->size() != hash.size()) return std::nullopt;
  std::ranges::copy(*bytes, hash.begin());
  return hash;
}

Result<Frontier> Frontier::of(const Subtrees& subtrees, std::uint64_t size) {
  auto peaks = peaks_of(subtrees, 0, size);
  if (!peaks) return std::unexpected(peaks.error());
  Frontier frontier;
  frontier.peaks_ = std::move(*peaks);
  frontier.size_ = size;
  return frontier;
}

Hash Frontier::root() const { return join(peaks_); }

Result<Proof> prove_inclusion(const Subtrees& subtrees, std::uint64_t index, std::uint64_t size) {
  if (index >= size) return std::unexpected("the record is not in the tree");
  return hashes_of(subtrees, inclusion_path(index, size));
}

Result<Proof> prove_consistency(const Subtrees& subtrees, std::uint64_t old_size, std::uint64_t size) {
  if (old_size > size) return std::unexpected("the earlier tree is larger than the later one");
  if (old_size == 0) return Proof();
  return hashes_of(subtrees, consistency_path(old_size, size));
}

bool verify_inclusion(const Hash& leaf, std::uint64_t index, std::span<const Hash> proof, const TreeHead& head) {
  if (index >= head.size) return false;
  const std::vector<Range> path = inclusion_path(index, head.size);
  if (path.size() != proof.size()) return false;
  Hash hash = leaf;
  for (std::size_t i = 0; i < path.size(); ++i) {
    hash = path[i].first < index ? node_hash(proof[i], hash) : node_hash(hash, proof[i]);
  }
  return hash == head.root;
}

bool verify_consistency(const TreeHead& old_head, std::span<const Hash> proof, const TreeHead& head) {
  if (old_head.size == 0 || old_head.size > head.size) return false;
  const std::vector<Range> path = consistency_path(old_head.size, head.size);
  if (path.size() != proof.size()) return false;
  const bool starts_in_proof = !path.empty() && path[0].first < old_head.size;
  Hash old_hash = starts_in_proof ? proof[0] : old_head.root;
  Hash hash = old_hash;
  for (std::size_t i = starts_in_proof ? 1 : 0; i < path.size(); ++i) {
    if (path[i].first < old_head.size) {
      old_hash = node_hash(proof[i], old_hash);
      hash = node_hash(proof[i], hash);
    } else {
      hash = node_hash(hash, proof[i]);
    }
  }
  return old_hash == old_head.root && hash == head.root;
}

}  // namespace hallpass::audit
