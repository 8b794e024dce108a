#include "audit/proof/verify.hpp"

#include <fcntl.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "audit/read/archive.hpp"
#include "audit/record/json_record.hpp"
#include "base/files/file.hpp"

namespace hallpass::audit {
namespace {

/// A file is there twice while it is being compressed, and only the plain one is hashed.
bool differs_from_plain(const std::filesystem::path& compressed) {
  // zlib passes a plain file through.
  using Stream = std::unique_ptr<gzFile_s, int (*)(gzFile)>;
  const Stream plain(gzopen(std::filesystem::path(compressed).replace_extension().c_str(), "rbe"), gzclose);
  const Stream copy(gzopen(compressed.c_str(), "rbe"), gzclose);
  if (!plain || !copy) return false;
  constexpr unsigned chunk_size = 16384;
  std::array<char, chunk_size> one{};
  std::array<char, chunk_size> other{};
  for (;;) {
    const int got = gzread(plain.get(), one.data(), chunk_size);
    if (got < 0 || gzread(copy.get(), other.data(), chunk_size) != got || one != other) return true;
    if (got == 0) return false;
  }
}

/// The reader leaves such a line out, but jq and grep would show it as a record.
bool ends_in_unfinished_line(const std::vector<Segment>& segments) {
  if (segments.empty() || segments.back().compressed) return false;
  const auto file = File::open(segments.back().path, O_RDONLY);
  const std::uint64_t size = file ? file->size().value_or(0) : 0;
  std::array<char, 1> last{};
  return size > 0 && file->read_at(size - 1, last).value_or(0) == 1 && last[0] != '\n';
}

/// Any such file is part of the log to a reader who goes by `*.jsonl`.
Result<void> check_names(const std::filesystem::path& directory) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string& path = entry->path().native();
    if ((path.ends_with(".jsonl") || path.ends_with(".jsonl.gz")) && !parse_segment(path)) {
      return fault("{} is not a file that the log wrote", path);
    }
    if (path.ends_with(".jsonl.gz") && differs_from_plain(path)) {
      return fault("{} differs from the uncompressed file of that name", path);
    }
  }
  return {};
}

/// One pass over the records.
class Scan {
 public:
  Scan(const Archive& archive, Reader reader, const TreeHead& head, std::optional<std::uint64_t> since_size)
      : archive_(archive), reader_(std::move(reader)), head_(head), since_size_(since_size) {}

  Result<void> run() {
    if (auto begun = begin(); !begun) return begun;
    while (const auto line = reader_.next()) {
      if (auto taken = take(*line); !taken) return taken;
    }
    if (!reader_.error().empty()) return std::unexpected(reader_.error());
    return conclude();
  }

  std::uint64_t unsigned_count() const {
    return next_ - head_.size + (ends_in_unfinished_line(reader_.segments()) ? 1 : 0);
  }
  std::size_t kept_count() const { return kept_.size(); }
  const std::vector<Handover>& handovers() const { return handovers_; }
  const std::optional<Hash>& since_root() const { return since_root_; }

 private:
  Result<void> begin() {
    next_ = archive_.first();
    if (next_ > 0) {
      const auto& hashes = archive_.hashes();
      auto frontier = hashes ? Frontier::of(hashes->subtrees(), next_) : std::unexpected(hashes.error());
      if (!frontier || next_ > head_.size)
        return fault("records 0 to {} are missing, and so are their hashes", next_ - 1);
      frontier_ = std::move(*frontier);
      const auto kept = each_kept(archive_.directory(), next_,
                                  [&](const Head& head, std::string_view line) { return take_kept(head, line); });
      if (!kept) return std::unexpected(kept.error());
    }
    if (since_size_ == next_) since_root_ = frontier_.root();
    return {};
  }

  Result<void> take_kept(const Head& head, std::string_view line) {
    const auto proof = prove_inclusion(archive_.hashes()->subtrees(), head.seq, head_.size);
    if (!proof || !verify_inclusion(leaf_hash(line), head.seq, *proof, head_)) {
      return fault("record {} in {} is not the one that was signed", head.seq,
                   kept_path(archive_.directory()).native());
    }
    kept_.push_back(head.seq);
    note_event(head, line);
    return {};
  }

  std::string place() const { return fmt::format("line {} of {}", line_number_, reader_.segment().path.native()); }

  Result<void> take(std::string_view line) {
    if (std::exchange(segment_, &reader_.segment()) != &reader_.segment()) line_number_ = 0;
    ++line_number_;
    const auto head = parse_head(line);
    if (!head) return fault("record {} is damaged: {} is not a record", next_, place());
    if (head->seq != next_) return misplaced(head->seq);
    if (line_number_ == 1 && segment_->first != next_) return fault("{} has been renamed", segment_->path.native());
    if (next_++ >= head_.size) return {};
    add_leaf(head->seq, leaf_hash(line));
    note_event(*head, line);
    if (archive_.first() > 0 && head->type == "decision") check_basis(head->seq, line);
    return {};
  }

  std::unexpected<std::string> misplaced(std::uint64_t found) {
    const std::string where = fmt::format("{} holds record {}", place(), found);
    if (found < next_) return fault("record {} is repeated: {} where {} belongs", found, where, next_);
    while (const auto line = reader_.next()) {
      if (const auto head = parse_head(*line); head && head->seq == next_) {
        return fault("the records are out of order: {}, and {} comes later", where, next_);
      }
    }
    if (found == next_ + 1) return fault("record {} has been removed: {}", next_, where);
    return fault("records {} to {} have been removed: {}", next_, found - 1, where);
  }

  /// The signed root decides whether something changed. The stored hashes only tell where.
  void add_leaf(std::uint64_t seq, const Hash& leaf) {
    const auto& hashes = archive_.hashes();
    if (hashes && seq >= stored_first_ + stored_.size()) {
      stored_first_ = seq;
      stored_.resize(std::min<std::uint64_t>(4096, head_.size - seq));
      if (!hashes->read_leaves(seq, stored_)) std::ranges::fill(stored_, Hash{});
    }
    if (hashes && stored_[seq - stored_first_] != leaf) {
      stored_differ_ = true;
      if (stored_[seq - stored_first_] != Hash{} && changed_count_++ == 0) {
        first_changed_ = fmt::format("record {} has been changed: {}", seq, place());
      }
    }
    frontier_.push(leaf, [&](unsigned level, const Hash& node) {
      if (!hashes || level < HashStore::block_level || stored_differ_) return;
      stored_differ_ = hashes->subtree(level, seq >> level).value_or(Hash{}) != node;
    });
    if (since_size_ == frontier_.size()) since_root_ = frontier_.root();
  }

  void note_event(const Head& head, std::string_view line) {
    if (head.type != "server") return;
    const auto record = parse_record(line);
    if (!record) return;
    const std::string_view event = text_field(*record, "event");
    if (event == "pruned") pruned_below_ = std::max(pruned_below_, number_field(*record, "below").value_or(0));
    if (const auto handover = event == "key_rotated" ? read_handover(*record) : std::nullopt) {
      handovers_.push_back(*handover);
    }
  }

  void check_basis(std::uint64_t decision, std::string_view line) {
    for (const std::uint64_t seq : basis_of(line)) {
      if (seq < archive_.first() && !std::ranges::binary_search(kept_, seq)) {
        lost_basis_ = fmt::format("record {}, on which record {} relies, has been removed", seq, decision);
        last_unfounded_ = decision;
      }
    }
  }

  Result<void> conclude() const {
    if (next_ < head_.size) {
      return fault("the log has been cut short: the checkpoint covers {} records, and it ends after {}", head_.size,
                   next_);
    }
    if (frontier_.root() != head_.root) {
      if (changed_count_ == 1) return std::unexpected(first_changed_);
      if (changed_count_ > 1) return fault("{}; so have {} later ones", first_changed_, changed_count_ - 1);
      return fault("a record has been changed; the stored hashes, which would tell which, are changed or missing too");
    }
    if (pruned_below_ < archive_.first()) {
      return fault("records {} to {} have been removed, and no signed record says that they were pruned", pruned_below_,
                   archive_.first() - 1);
    }
    // Pruning that a crash has interrupted leaves files whose basis is gone already.
    if (!lost_basis_.empty() && last_unfounded_ >= pruned_below_) return std::unexpected(lost_basis_);
    if (stored_differ_) {
      return fault(
          "the records match the checkpoint, but the files leaves and nodes in {} do not; restore them, or, if "
          "nothing was ever pruned, remove them and restart the server",
          archive_.directory().native());
    }
    return {};
  }

  const Archive& archive_;
  Reader reader_;
  const TreeHead head_;
  const std::optional<std::uint64_t> since_size_;

  Frontier frontier_;
  std::uint64_t next_ = 0;
  const Segment* segment_ = nullptr;
  std::uint64_t line_number_ = 0;
  std::vector<Hash> stored_;
  std::uint64_t stored_first_ = 0;
  bool stored_differ_ = false;
  std::uint64_t changed_count_ = 0;
  std::string first_changed_;
  std::string lost_basis_;
  std::uint64_t last_unfounded_ = 0;
  std::vector<std::uint64_t> kept_;
  std::uint64_t pruned_below_ = 0;
  std::vector<Handover> handovers_;
  std::optional<Hash> since_root_;
};

Result<void> check_extends(const Checkpoint& since, const Verified& log, const Scan& scan, const Archive& archive) {
  if (auto checked = check_earlier_signer(since, log.signer, scan.handovers()); !checked) return checked;
  const TreeHead& head = log.checkpoint.head;
  if (since.head.size > head.size) {
    return fault("the log has been rolled back: the earlier checkpoint covers {} records, the log's own only {}",
                 since.head.size, head.size);
  }
  bool extends = scan.since_root() == since.head.root || (since.head.size == 0 && since.head.root == sha256(""));
  if (!extends && since.head.size < log.first) {
    const auto proof = prove_consistency(archive.hashes()->subtrees(), since.head.size, head.size);
    if (!proof) return fault("the earlier checkpoint is too old to be compared: {}", proof.error());
    extends = verify_consistency(since.head, *proof, head);
  }
  if (extends) return {};
  return fault("the log has been rewritten: its first {} records are not those of the earlier checkpoint",
               since.head.size);
}

}  // namespace

Result<VerifierKey> find_trusted_signer(const Checkpoint& checkpoint, const VerifierKey& key,
                                        const std::vector<Handover>& handovers) {
  std::vector<VerifierKey> trusted{key};
  for (const Handover& handover : handovers) {
    if (std::ranges::find(trusted, handover.from) != trusted.end()) trusted.push_back(handover.to);
  }
  for (const VerifierKey& candidate : trusted) {
    if (checkpoint.check(candidate)) return candidate;
  }
  return fault("the checkpoint does not verify: {}", checkpoint.check(key).error());
}

Result<void> check_earlier_signer(const Checkpoint& since, const VerifierKey& signer,
                                  const std::vector<Handover>& handovers) {
  const auto checked = since.check(signer);
  const auto signed_it = [&](const Handover& handover) { return since.check(handover.from).has_value(); };
  if (checked || std::ranges::any_of(handovers, signed_it)) return {};
  return fault("the earlier checkpoint does not verify: {}", checked.error());
}

Result<Verified> verify(const std::filesystem::path& directory, const VerifierKey& key,
                        const std::optional<Checkpoint>& since) {
  const auto archive = Archive::open(directory);
  if (!archive) return std::unexpected(archive.error());
  // The checkpoint is read before the files are listed, so that a running server has written all that it covers.
  auto checkpoint = Checkpoint::read(directory / "checkpoint");
  if (!checkpoint) return std::unexpected(checkpoint.error());
  auto reader = Reader::open(directory);
  if (!reader) return std::unexpected(reader.error());
  if (const auto named = check_names(directory); !named) return std::unexpected(named.error());

  Scan scan(*archive, std::move(*reader), checkpoint->head, since ? std::optional(since->head.size) : std::nullopt);
  const auto scanned = scan.run();
  const auto signer = find_trusted_signer(*checkpoint, key, scan.handovers());
  if (!scanned && !signer) {
    return fault("{}\n{}, unless the key was rotated after that record", scanned.error(), signer.error());
  }
  if (!scanned) return std::unexpected(scanned.error());
  if (!signer) return std::unexpected(signer.error());
  Verified verified{std::move(*checkpoint), archive->first(), scan.kept_count(), scan.unsigned_count(), *signer};
  if (since) {
    if (const auto extends = check_extends(*since, verified, scan, *archive); !extends) {
      return std::unexpected(extends.error());
    }
  }
  return verified;
}

}  // namespace hallpass::audit
