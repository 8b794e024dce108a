#include "audit/fleet/tree.hpp"

#include <fmt/core.h>

#include "audit/proof/hash_store.hpp"

namespace hallpass::audit::fleet {
namespace {

constexpr std::uint64_t block_size = HashStore::block_size;
constexpr std::size_t most_blocks_remembered = 4096;

}  // namespace

Subtrees noting(Subtrees source, SubtreeHashes& noted) {
  return [source = std::move(source), &noted](unsigned level, std::uint64_t index) {
    auto hash = source(level, index);
    if (hash) noted[Subtree::at(level, index)] = *hash;
    return hash;
  };
}

Result<void> store_subtrees(Connection& database, const std::string& log, const SubtreeHashes& hashes) {
  if (hashes.empty()) return {};
  std::vector<std::string> belows;
  std::vector<std::string> levels;
  std::vector<std::string> texts;
  for (const auto& [subtree, hash] : hashes) {
    belows.push_back(std::to_string(subtree.below));
    levels.push_back(std::to_string(subtree.level));
    texts.push_back(to_base64(hash));
  }
  return outcome(database.query(
      "INSERT INTO hallpass_audit.subtrees SELECT $1::uuid, * FROM unnest($2::bigint[], $3::smallint[], $4::text[]) "
      "ON CONFLICT DO NOTHING",
      {log, postgres::array_of(belows), postgres::array_of(levels), postgres::array_of(texts)}));
}

Result<SubtreeHashes> load_subtrees(Connection& database, const std::string& log, std::uint64_t first,
                                    std::uint64_t end) {
  const auto rows = database.query(
      "SELECT below, level, hash FROM hallpass_audit.subtrees WHERE log = $1 AND below > $2 AND below <= $3",
      {log, std::to_string(first), std::to_string(end)});
  if (!rows) return std::unexpected(rows.error());
  SubtreeHashes hashes;
  for (std::size_t row = 0; row < rows->size(); ++row) {
    const Subtree subtree{rows->count(row, 0), static_cast<unsigned>(rows->number(row, 1))};
    hashes[subtree] = hash_from_base64(rows->text(row, 2)).value_or(Hash{});
  }
  return hashes;
}

std::int32_t mark_of(const Hash& leaf) {
  std::uint32_t mark = 0;
  for (std::size_t i = 0; i < sizeof(mark); ++i) mark = mark << 8U | leaf[i];
  return static_cast<std::int32_t>(mark);
}

Subtrees StoredTree::subtrees() {
  return [this](unsigned level, std::uint64_t index) {
    if (blocks_.size() > most_blocks_remembered) blocks_.clear();
    return hash(Subtree::at(level, index));
  };
}

Result<Hash> StoredTree::hash(const Subtree& subtree) {
  const std::uint64_t block = (subtree.below - 1) / block_size;
  if (!blocks_.contains(block)) {
    auto stored = load_subtrees(database_, log_, block * block_size, (block + 1) * block_size);
    if (!stored) return std::unexpected(stored.error());
    blocks_[block] = std::move(*stored);
  }
  SubtreeHashes& known = blocks_[block];
  if (const auto found = known.find(subtree); found != known.end()) return found->second;
  if (subtree.below <= first_ || subtree.begin() >= end_) {
    return std::unexpected(fmt::format("the hash of records {} to {} is missing", subtree.begin(), subtree.below - 1));
  }
  if (subtree.level == 0) return leaf(subtree.begin());
  const unsigned level = subtree.level - 1;
  auto left = hash({subtree.below - (std::uint64_t{1} << level), level});
  if (!left) return left;
  auto right = hash({subtree.below, level});
  if (!right) return right;
  return known[subtree] = node_hash(*left, *right);
}

Result<Hash> StoredTree::leaf(std::uint64_t seq) {
  if (!leaves_.contains(seq)) {
    const std::uint64_t begin = seq - seq % block_size;
    const auto rows =
        database_.query("SELECT seq, line FROM hallpass_audit.records WHERE log = $1 AND seq >= $2 AND seq < $3",
                        {log_, std::to_string(begin), std::to_string(begin + block_size)});
    if (!rows) return std::unexpected(rows.error());
    leaves_.clear();
    for (std::size_t row = 0; row < rows->size(); ++row) {
      leaves_[rows->count(row, 0)] = leaf_hash(rows->text(row, 1));
    }
  }
  if (const auto found = leaves_.find(seq); found != leaves_.end()) return found->second;
  return std::unexpected(fmt::format("record {} is missing", seq));
}

}  // namespace hallpass::audit::fleet
