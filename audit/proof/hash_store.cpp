#include "audit/proof/hash_store.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <bit>

namespace hallpass::audit {
namespace {

constexpr std::uint64_t header_size = 4096;

std::uint64_t offset_of(std::uint64_t position) { return header_size + position * sizeof(Hash); }

/// How many nodes a tree of that many full blocks has completed.
std::uint64_t nodes_in(std::uint64_t blocks) { return 2 * blocks - static_cast<std::uint64_t>(std::popcount(blocks)); }

Result<File> open_part(const std::filesystem::path& directory, std::string_view name, int flags) {
  auto file = File::open(directory / name, flags);
  if (!file) return file;
  const std::string header = fmt::format("hallpass {} v1\n", name);
  std::string found(header.size(), '\0');
  if (const auto got = file->read_at(0, found); !got) return std::unexpected(got.error());
  if (found == header) return file;
  if ((flags & O_CREAT) == 0 || found != std::string(header.size(), '\0')) {
    return std::unexpected(fmt::format("{} is not in a format that this version knows", file->path().native()));
  }
  if (const auto written = file->write_at(0, header); !written) return std::unexpected(written.error());
  return file;
}

Result<void> read_hashes(const File& file, std::uint64_t position, std::span<Hash> into) {
  const auto got = file.read_at(offset_of(position), {reinterpret_cast<char*>(into.data()), into.size_bytes()});
  if (!got) return std::unexpected(got.error());
  if (*got < into.size_bytes()) return std::unexpected(fmt::format("{} is cut short", file.path().native()));
  return {};
}

Result<void> write_hashes(const File& file, std::uint64_t position, std::span<const Hash> hashes) {
  if (hashes.empty()) return {};
  auto written =
      file.write_at(offset_of(position), {reinterpret_cast<const char*>(hashes.data()), hashes.size_bytes()});
  return written ? file.sync() : written;
}

}  // namespace

Result<HashStore> HashStore::open(const std::filesystem::path& directory) { return open(directory, O_RDONLY); }

Result<HashStore> HashStore::open_for_writing(const std::filesystem::path& directory) {
  return open(directory, O_RDWR | O_CREAT);
}

Result<HashStore> HashStore::open(const std::filesystem::path& directory, int flags) {
  auto leaves = open_part(directory, "leaves", flags);
  if (!leaves) return std::unexpected(leaves.error());
  auto nodes = open_part(directory, "nodes", flags);
  if (!nodes) return std::unexpected(nodes.error());
  HashStore store;
  store.leaves_ = std::move(*leaves);
  store.nodes_ = std::move(*nodes);
  return store;
}

Subtrees HashStore::subtrees() const {
  return [this](unsigned level, std::uint64_t index) { return subtree(level, index); };
}

Result<Hash> HashStore::subtree(unsigned level, std::uint64_t index) const {
  if (level >= block_level) {
    const unsigned height = level - block_level;
    const std::uint64_t last_block = ((index + 1) << height) - 1;
    Hash hash;
    const auto got = read_hashes(nodes_, nodes_in(last_block) + height, {&hash, 1});
    if (!got) return std::unexpected(got.error());
    return hash;
  }
  std::vector<Hash> leaves(std::size_t{1} << level);
  if (const auto got = read_leaves(index << level, leaves); !got) return std::unexpected(got.error());
  if (leaves.front() == Hash{}) {
    return std::unexpected(fmt::format("the hash of record {} has been pruned", index << level));
  }
  Frontier frontier;
  for (const Hash& leaf : leaves) frontier.push(leaf);
  return frontier.root();
}

Result<void> HashStore::read_leaves(std::uint64_t first, std::span<Hash> into) const {
  return read_hashes(leaves_, first, into);
}

Result<void> HashStore::write(std::uint64_t first, std::span<const Hash> leaves, std::span<const Hash> nodes) const {
  if (auto written = write_hashes(leaves_, first, leaves); !written) return written;
  return write_hashes(nodes_, nodes_in(first / block_size), nodes);
}

void HashStore::discard_blocks(std::uint64_t first, std::uint64_t end) const {
  if (first >= end) return;
  ::fallocate(leaves_.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(offset_of(first * block_size)),
              static_cast<off_t>((end - first) * block_size * sizeof(Hash)));
}

void HashStore::lock_against_pruning() const { ::flock(nodes_.descriptor(), LOCK_SH); }

bool HashStore::try_lock_for_pruning() const { return ::flock(nodes_.descriptor(), LOCK_EX | LOCK_NB) == 0; }

}  // namespace hallpass::audit
