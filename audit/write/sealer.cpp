#include "audit/write/sealer.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "base/system.hpp"
#include "base/text/token.hpp"

namespace hallpass::audit {
namespace {

/// Reading them all would make a restart as slow as `audit verify`. The tree extends the checkpoint either way, so an
/// older change stays visible.
constexpr std::uint64_t checked_at_start = 1024;
constexpr std::size_t most_unstored_leaves = std::size_t{1} << 17;

}  // namespace

Result<void> Sealer::open(const KeyPaths& keys, const End& end) {
  const auto segments = list_segments(directory_);
  if (!segments) return std::unexpected(segments.error());
  if (segments->empty() && !file_exists(directory_ / "checkpoint")) return begin_log(keys);
  return continue_log(keys, end);
}

Result<void> Sealer::begin_log(const KeyPaths& keys) {
  const bool is_first = keys.wanted == keys.own && !file_exists(keys.own);
  auto key = is_first ? SigningKey::create(keys.own) : SigningKey::load(keys.wanted);
  if (!key) return std::unexpected(key.error());
  key_ = std::move(*key);
  auto hashes = HashStore::open_for_writing(directory_);
  if (!hashes) return std::unexpected(hashes.error());
  hashes_ = std::move(*hashes);
  // The empty tree is signed too, so that records without a checkpoint are never a normal state.
  return publish(key_, new_id("hallpass/"));
}

Result<void> Sealer::continue_log(const KeyPaths& keys, const End& end) {
  auto checkpoint = Checkpoint::read(directory_ / "checkpoint");
  if (!checkpoint) return std::unexpected(checkpoint.error());
  checkpoint_ = std::move(*checkpoint);
  auto key = find_signer(keys, checkpoint_);
  if (!key) return std::unexpected(key.error() + "; a log continues only with the key that signed it last");
  key_ = std::move(*key);
  signer_ = key_.verifier(checkpoint_.origin);
  if (end.next_seq < checkpoint_.head.size) {
    return std::unexpected(fmt::format("the checkpoint covers {} records, but the log ends after {}",
                                       checkpoint_.head.size, end.next_seq));
  }
  auto hashes = HashStore::open_for_writing(directory_);
  if (!hashes) return std::unexpected(hashes.error());
  hashes_ = std::move(*hashes);
  if (auto restored = restore_frontier(); !restored) return restored;
  if (auto checked = check_last_signed(); !checked) return checked;
  return each_leaf(frontier_.size(), end.next_seq, [&](const Hash& leaf) { return push_and_store(leaf); });
}

Result<void> Sealer::restore_frontier() {
  const TreeHead& head = checkpoint_.head;
  if (auto stored = Frontier::of(hashes_.subtrees(), head.size); stored && stored->root() == head.root) {
    frontier_ = std::move(*stored);
    return {};
  }
  // The stored hashes are lost or wrong. They are made again, but only of records that give the signed root.
  Frontier trial;
  auto done = each_leaf(0, head.size, [&](const Hash& leaf) {
    trial.push(leaf);
    return Result<void>();
  });
  if (!done) return std::unexpected("the stored hashes do not match the checkpoint, and " + done.error());
  if (trial.root() != head.root) return std::unexpected("the records do not match the checkpoint");
  done = each_leaf(0, head.size, [&](const Hash& leaf) { return push_and_store(leaf); });
  if (done && frontier_.root() != head.root) return std::unexpected("the records changed while they were read");
  return done ? store() : done;
}

Result<void> Sealer::check_last_signed() const {
  const auto segments = list_segments(directory_);
  if (!segments) return std::unexpected(segments.error());
  const std::uint64_t end = checkpoint_.head.size;
  std::uint64_t seq = std::max(end - std::min(end, checked_at_start), segments->empty() ? 0 : segments->front().first);
  if (seq > end) return std::unexpected("the records that the checkpoint covers last are missing");
  return each_leaf(seq, end, [&](const Hash& leaf) -> Result<void> {
    if (hashes_.subtree(0, seq++).value_or(Hash{}) == leaf) return {};
    return std::unexpected(fmt::format("record {} is not the one that was signed", seq - 1));
  });
}

Result<void> Sealer::each_leaf(std::uint64_t first, std::uint64_t end,
                               const std::function<Result<void>(const Hash&)>& visit) const {
  if (first == end) return {};
  auto reader = Reader::open(directory_);
  if (!reader) return std::unexpected(reader.error());
  reader->seek(first);
  for (std::uint64_t seq = first; seq < end; ++seq) {
    const std::string_view line = reader->next().value_or("");
    if (!reader->error().empty()) return std::unexpected(reader->error());
    if (const auto head = parse_head(line); !head || head->seq != seq) {
      return std::unexpected(fmt::format("record {} is missing or damaged", seq));
    }
    if (auto visited = visit(leaf_hash(line)); !visited) return visited;
  }
  return {};
}

void Sealer::push(const Hash& leaf) {
  new_leaves_.push_back(leaf);
  frontier_.push(leaf, [&](unsigned level, const Hash& node) {
    if (level >= HashStore::block_level) new_nodes_.push_back(node);
  });
}

Result<void> Sealer::push_and_store(const Hash& leaf) {
  push(leaf);
  return new_leaves_.size() < most_unstored_leaves ? Result<void>() : store();
}

void Sealer::add(std::string_view lines) {
  for (std::size_t end = 0; (end = lines.find('\n')) != std::string_view::npos; lines.remove_prefix(end + 1)) {
    push(leaf_hash(lines.substr(0, end)));
  }
}

Result<void> Sealer::store() {
  if (auto done = hashes_.write(frontier_.size() - new_leaves_.size(), new_leaves_, new_nodes_); !done) return done;
  new_leaves_.clear();
  new_nodes_.clear();
  return {};
}

Result<void> Sealer::publish(const SigningKey& key, const std::string& origin) {
  auto checkpoint = Checkpoint::sign(key, origin, {frontier_.size(), frontier_.root()});
  if (!checkpoint) return std::unexpected(checkpoint.error());
  if (auto replaced = replace_file(directory_ / "checkpoint", checkpoint->note); !replaced) return replaced;
  const std::lock_guard lock(checkpoint_mutex_);
  checkpoint_ = std::move(*checkpoint);
  signer_ = key.verifier(origin);
  return {};
}

Result<void> Sealer::seal() {
  if (unsigned_count() == 0) return {};
  if (auto stored = store(); !stored) return stored;
  // The new key signs only trees that hold the record in which the old one vouches for it.
  if (!successor_ || frontier_.size() <= handover_seq_) return publish(key_, checkpoint_.origin);
  if (auto published = publish(*successor_, checkpoint_.origin); !published) return published;
  key_ = *successor_;
  successor_.reset();
  return {};
}

Result<void> Sealer::follow_key(const KeyPaths& keys, const std::function<std::uint64_t(const Batch&)>& enter) {
  if (successor_) return {};
  const bool is_own = keys.wanted == keys.own;
  const bool has_next = is_own && file_exists(keys.next);
  const std::filesystem::path& path = has_next ? keys.next : keys.wanted;
  auto key = is_own && !file_exists(path) ? SigningKey::create(path) : SigningKey::load(path);
  if (!key) return std::unexpected(key.error());
  if (*key == key_) {
    if (!has_next) return {};
    if (std::rename(keys.next.c_str(), keys.own.c_str()) != 0) return system_fault("replace", keys.own);
    return sync_directory(keys.own.parent_path());
  }
  const auto record = handover_record(checkpoint_.origin, key_, *key);
  if (!record) return std::unexpected(record.error());
  handover_seq_ = enter(*record);
  successor_ = std::move(*key);
  return {};
}

std::uint64_t Sealer::signed_count() const {
  const std::lock_guard lock(checkpoint_mutex_);
  return checkpoint_.head.size;
}

Seal Sealer::latest() const {
  const std::lock_guard lock(checkpoint_mutex_);
  return {checkpoint_.note, signer_.text()};
}

Result<Proof> Sealer::consistency_proof(std::uint64_t from, std::uint64_t to) const {
  std::unique_lock lock(checkpoint_mutex_);
  const std::uint64_t size = checkpoint_.head.size;
  lock.unlock();
  if (to > size) return std::unexpected(fmt::format("the latest checkpoint covers only {} records", size));
  return prove_consistency(hashes_.subtrees(), from, to);
}

}  // namespace hallpass::audit
