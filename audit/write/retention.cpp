#include "audit/write/retention.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "audit/read/archive.hpp"
#include "audit/record/json_record.hpp"
#include "base/system.hpp"

namespace hallpass::audit {
namespace {

/// The store forgets ended grants in sweeps, so a little later than it is told to.
constexpr Duration sweep_allowance = std::chrono::days(1);

std::uint64_t size_of(const Segment& segment) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(segment.path, error);
  return error ? 0 : size;
}

/// Whether every record of a closed file is from before `limit`.
Result<bool> ends_before(const Segment& segment, const Segment& following, Instant limit) {
  // First lines mostly settle it, and spare decompressing a whole file.
  if (start_of(segment) >= limit) return false;
  if (start_of(following) < limit) return true;
  const auto end = Reader({segment}).read_to_end();
  if (!end) return std::unexpected(end.error());
  return end->time < limit;
}

Result<void> remove_segment(const std::filesystem::path& directory, const Segment& segment) {
  for (const char* suffix : {".gz.new", ".gz", ""}) {
    const std::string path = segment_path(directory, segment.first).native() + suffix;
    if (::unlink(path.c_str()) != 0 && errno != ENOENT) return system_fault("remove", path);
  }
  // One at a time, so that a power cut cannot leave a gap.
  return sync_directory(directory);
}

}  // namespace

Result<void> Retention::tidy(const LogOptions& options, const std::stop_token& stop) {
  if (!options.compress && !options.keep && !options.max_size) return {};
  auto segments = list_segments(directory_);
  if (!segments) return std::unexpected(segments.error());
  // From here on, every file of the list but the last is closed and signed.
  if (segments->size() < 2 || !log_.flush()) return {};
  Result<void> compressed;
  for (Segment& segment : std::span(*segments).first(segments->size() - 1)) {
    if (!options.compress || segment.compressed) continue;
    compressed = compress(segment, stop);
    if (stop.stop_requested()) return {};
    // Pruning may make the room that was lacking.
    if (!compressed) break;
    segment = {segment.first, segment.path.native() + ".gz", true};
  }
  const auto count = count_prunable(*segments, options);
  if (!count) return std::unexpected(count.error());
  std::size_t shipped = *count;
  while (shipped > 0 && (*segments)[shipped].first > log_.shipped()) --shipped;
  auto pruned = shipped > 0 ? prune(*segments, shipped, options, stop) : Result<void>();
  // Until the database has answered once, as at every start, the shipper's own complaint tells more.
  if (pruned && shipped < *count && log_.shipped() > 0) {
    pruned = std::unexpected("audit files stay beyond audit.keep or audit.max_size until their records are shipped");
  }
  return pruned || stop.stop_requested() ? compressed : pruned;
}

Result<std::size_t> Retention::count_prunable(const std::vector<Segment>& segments, const LogOptions& options) const {
  std::uint64_t total = 0;
  for (const Segment& segment : segments) total += size_of(segment);
  std::size_t count = 0;
  for (; count + 1 < segments.size(); total -= std::min(total, size_of(segments[count++]))) {
    if (segments[count + 1].first > unfinished_.needed_from()) break;
    if (options.max_size && total > *options.max_size) continue;
    if (!options.keep) break;
    const auto is_old = ends_before(segments[count], segments[count + 1], clock_.now() - *options.keep);
    if (!is_old) return std::unexpected(is_old.error());
    if (!*is_old) break;
  }
  return count;
}

Result<void> Retention::prune(const std::vector<Segment>& segments, std::size_t count, const LogOptions& options,
                              const std::stop_token& stop) {
  const std::vector<Segment> doomed(segments.begin(), segments.begin() + static_cast<std::ptrdiff_t>(count));
  const std::uint64_t cut = segments[count].first;
  const auto relied_on = relied_on_from(cut, stop);
  if (!relied_on) return std::unexpected(relied_on.error());
  const auto hashes = HashStore::open_for_writing(directory_);
  if (!hashes) return std::unexpected(hashes.error());
  if (!hashes->try_lock_for_pruning()) return {};
  auto kept = Replacement::begin(kept_path(directory_));
  if (!kept) return std::unexpected(kept.error());
  const auto kept_blocks = draft_kept(*kept, doomed, *relied_on, options);
  if (!kept_blocks) return std::unexpected(kept_blocks.error());

  // Files may go only on a signed word, or whoever can remove a file could pass that off as pruning.
  const std::string detail = fmt::format("records {} to {} are removed", doomed.front().first, cut - 1);
  log_.enter(make_record("server", {{"event", "pruned"}, {"below", cut}, {"detail", detail}}));
  if (!log_.flush()) return {};
  if (auto committed = kept->commit(); !committed) return committed;
  for (const Segment& segment : doomed) {
    if (auto removed = remove_segment(directory_, segment); !removed) return removed;
  }
  std::uint64_t block = 0;
  for (const std::uint64_t needed : *kept_blocks) hashes->discard_blocks(std::exchange(block, needed + 1), needed);
  hashes->discard_blocks(block, cut / HashStore::block_size);
  return {};
}

Result<Retention::Seqs> Retention::relied_on_from(std::uint64_t cut, const std::stop_token& stop) {
  const auto segments = list_segments(directory_);
  if (!segments) return std::unexpected(segments.error());
  earlier_basis_.erase(earlier_basis_.begin(), earlier_basis_.lower_bound(cut));
  Seqs relied_on;
  for (const Segment& segment : *segments) {
    if (segment.first < cut) continue;
    if (stop.stop_requested()) return std::unexpected("stopped");
    if (!earlier_basis_.contains(segment.first)) {
      Seqs earlier;
      Reader reader({segment});
      while (const auto line = reader.next()) {
        if (parse_head(*line).value_or(Head{}).type != "decision") continue;
        for (const std::uint64_t seq : basis_of(*line)) {
          if (seq < segment.first) earlier.insert(seq);
        }
      }
      if (!reader.error().empty()) return std::unexpected(reader.error());
      earlier_basis_[segment.first] = std::move(earlier);
    }
    const Seqs& earlier = earlier_basis_[segment.first];
    relied_on.insert(earlier.begin(), earlier.lower_bound(cut));
  }
  if (!segments->empty()) earlier_basis_.erase(segments->back().first);
  return relied_on;
}

/// Whether a decision that is yet to be made could rely on the record, or a holder of an old key needs it.
bool Retention::must_stay(const Head& head, std::string_view line, const LogOptions& options) const {
  if (head.type == "server") return head.rest.starts_with(R"(,"event":"key_rotated")");
  // Each run enters the policy and its grants afresh.
  if (head.seq < run_start_) return false;
  if (head.type != "grant") return head.type == "policy";
  const auto record = parse_record(line);
  const auto expiry = record ? parse_instant(text_field(object_field(*record, "terms"), "expires_at")) : std::nullopt;
  return !expiry || clock_.now() - *expiry - sweep_allowance < options.keep_ended_grants;
}

/// Returns the blocks of the tree in which kept records lie.
Result<Retention::Seqs> Retention::draft_kept(Replacement& kept, const std::vector<Segment>& doomed,
                                              const Seqs& relied_on, const LogOptions& options) const {
  Seqs blocks;
  std::string lines = std::string(kept_header) + '\n';
  const auto consider = [&](const Head& head, std::string_view line) -> Result<void> {
    if (!relied_on.contains(head.seq) && !must_stay(head, line, options)) return {};
    blocks.insert(head.seq / HashStore::block_size);
    lines.append(line) += '\n';
    return lines.size() < 65536 ? Result<void>() : kept.append(std::exchange(lines, {}));
  };
  Result<void> done = each_kept(directory_, doomed.front().first, consider);
  Reader reader(doomed);
  while (const auto line = done ? reader.next() : std::nullopt) {
    if (const auto head = parse_head(*line)) done = consider(*head, *line);
  }
  if (!reader.error().empty()) return std::unexpected(reader.error());
  if (done) done = kept.append(lines);
  if (!done) return std::unexpected(done.error());
  return blocks;
}

}  // namespace hallpass::audit
