#include <charconv>
#include <thread>

#include "audit/proof/receipt/gather.hpp"
#include "audit/proof/verify.hpp"
#include "audit/read/archive.hpp"
#include "audit/record/records.hpp"

// Receipts out of a log's directory.
namespace hallpass::audit {
namespace {

constexpr std::size_t time_digits = 12;
constexpr Duration poll_interval = std::chrono::milliseconds(50);

/// A record is never older than its id, and mostly follows it within seconds, so the search starts at the id's time.
Result<Entry> find_decision(const std::filesystem::path& directory, std::string_view id, Instant time) {
  auto reader = Reader::open(directory);
  if (!reader) return std::unexpected(reader.error());
  reader->seek(time);
  const std::string field = fmt::format(R"(,"id":"{}")", id);
  while (const auto line = reader->next()) {
    const auto head = parse_head(*line);
    if (head && head->type == "decision" && head->rest.starts_with(field)) return Entry{head->seq, std::string(*line)};
  }
  if (!reader->error().empty()) return std::unexpected(reader->error());
  const bool is_pruned = !reader->segments().empty() && reader->segments().front().first > 0;
  return fault("the log has no decision {}{}", id, is_pruned ? "; it may have been pruned" : "");
}

/// A client is given the id of a record that counts denials before that record is written.
Result<Entry> await_decision(const std::filesystem::path& directory, std::string_view id, Duration patience) {
  const auto time = decision_time(id);
  if (!time) return std::unexpected(time.error());
  for (;; std::this_thread::sleep_for(poll_interval)) {
    auto decision = find_decision(directory, id, *time);
    const Duration age = std::chrono::floor<Duration>(std::chrono::system_clock::now()) - *time;
    if (decision || age < Duration() || age >= patience) return decision;
  }
}

/// One that covers `size` records, or else the latest.
Result<Checkpoint> await_checkpoint(const std::filesystem::path& directory, std::uint64_t size, Duration patience) {
  for (;; patience -= poll_interval, std::this_thread::sleep_for(poll_interval)) {
    auto checkpoint = Checkpoint::read(directory / "checkpoint");
    if (!checkpoint || checkpoint->head.size >= size || patience <= Duration()) return checkpoint;
  }
}

std::uint64_t records_written(const std::filesystem::path& directory) {
  return find_end(directory).value_or(End{}).next_seq;
}

Result<Archive> open_for_proofs(const std::filesystem::path& directory) {
  auto archive = Archive::open(directory);
  if (!archive || archive->hashes()) return archive;
  return fault("{}; the server makes the file again when it starts", archive->hashes().error());
}

/// Valid while the archive is.
LogView view_of(Archive& archive, Checkpoint checkpoint) {
  const auto scan = [&archive](std::uint64_t from, std::uint64_t below, std::string_view text,
                               const LineVisitor& visit) -> Result<void> {
    const auto read = read_from(archive.directory(), from, [&](std::string_view line) {
      return parse_head(line).value_or(Head{}).seq < below && (!line.contains(text) || visit(line));
    });
    if (!read) return std::unexpected(read.error());
    return {};
  };
  const std::uint64_t end = checkpoint.head.size;
  return {.checkpoint = std::move(checkpoint),
          .subtrees = archive.hashes()->subtrees(),
          .first = archive.first(),
          .end = end,
          .line = [&archive](std::uint64_t seq) { return archive.line(seq); },
          .scan = scan};
}

}  // namespace

Result<Instant> decision_time(std::string_view id) {
  if (id.size() != DecisionId().characters.size() || id.find_first_not_of("0123456789abcdef") != id.npos) {
    return fault("a decision's id is 28 hex digits, as in its record or the Hallpass-Decision header");
  }
  std::int64_t milliseconds = 0;
  std::from_chars(id.begin(), id.begin() + time_digits, milliseconds, 16);
  return Instant(Duration(milliseconds));
}

Result<std::string> prove(const std::filesystem::path& directory, std::string_view decision_id, Duration patience) {
  auto archive = open_for_proofs(directory);
  if (!archive) return std::unexpected(archive.error());
  const auto decision = await_decision(directory, decision_id, patience);
  if (!decision) return std::unexpected(decision.error());
  auto checkpoint = await_checkpoint(directory, decision->seq + 1, patience);
  if (!checkpoint) return std::unexpected(checkpoint.error());
  if (checkpoint->head.size <= decision->seq) {
    return fault("no checkpoint covers the decision yet; a server that is not running signs it at start");
  }

  // A close that is written but not yet signed is worth the wait.
  LogView view = view_of(*archive, std::move(*checkpoint));
  std::uint64_t needed = 0;
  const std::string field = fmt::format(R"("type":"close","decision":"{}")", decision_id);
  static_cast<void>(view.scan(view.end, records_written(directory), field, [&](std::string_view line) {
    needed = parse_head(line).value_or(Head{}).seq + 1;
    return false;
  }));
  if (auto later = await_checkpoint(directory, needed, patience)) view = view_of(*archive, std::move(*later));
  return make_receipt(view, *decision);
}

Result<void> TaskReceipt::add(const std::filesystem::path& directory, Duration patience) {
  auto checkpoint = await_checkpoint(directory, records_written(directory), patience);
  if (!checkpoint) return std::unexpected(checkpoint.error());
  auto archive = open_for_proofs(directory);
  if (!archive) return std::unexpected(archive.error());
  return add(view_of(*archive, std::move(*checkpoint)));
}

}  // namespace hallpass::audit
