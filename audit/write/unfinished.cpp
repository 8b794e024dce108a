#include "audit/write/unfinished.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "audit/record/json_record.hpp"
#include "base/files/file.hpp"

// The file is replaced as a whole up to its `tail` line. What follows that line was added later, without a sync: its
// loss only lowers a lower bound, or names an earlier unsettled record.
namespace hallpass::audit {
namespace {

constexpr std::string_view unfinished_name = "unfinished";
constexpr std::string_view unfinished_header = "hallpass unfinished v1\n";
constexpr std::size_t largest_unfinished = std::size_t{1} << 30;
/// What a start may have to read, of the log and of additions to the file, if few connections are open.
constexpr std::uint64_t longest_tail = std::uint64_t{16} << 20;

std::string_view take_line(std::string_view& lines) {
  const std::string_view line = lines.substr(0, lines.find('\n'));
  lines.remove_prefix(std::min(line.size() + 1, lines.size()));
  return line;
}

/// The string behind `key`, for values that need no escapes. No string can hide a key, since its quotes are escaped.
std::string_view text_after(std::string_view fields, std::string_view key) {
  const std::size_t at = fields.find(key);
  if (at == std::string_view::npos) return {};
  fields.remove_prefix(at + key.size());
  return fields.substr(0, fields.find('"'));
}

DecisionId id_of(std::string_view text) {
  DecisionId id;
  text.copy(id.characters.data(), id.characters.size());
  return id;
}

bool is_change(const Head& head) { return head.type == "grant" || head.type == "server"; }

CloseRecord progress_of(const boost::json::object& close) {
  const auto number = [&](std::string_view key) { return number_field(close, key).value_or(0); };
  CloseRecord progress{.decision = id_of(text_field(close, "decision")),
                       .status = static_cast<int>(number("status")),
                       .bytes_up = number("bytes_up"),
                       .bytes_down = number("bytes_down"),
                       .duration = Duration(number("duration_ms")),
                       .model_tokens = number("model_tokens")};
  if (const auto peer = Endpoint::parse(text_field(close, "peer"))) progress.peer = *peer;
  return progress;
}

std::string as_objects(const Batch& batch) {
  std::string objects;
  for (std::string_view rest = batch.text; !rest.empty();) objects.append("{").append(take_line(rest)).append("\n");
  return objects;
}

std::string mark_line(std::string_view name, std::uint64_t seq) { return fmt::format("{{\"{}\":{}}}\n", name, seq); }

}  // namespace

Result<Unfinished::Left> Unfinished::recover(std::uint64_t end) {
  auto reader = Reader::open(directory_);
  if (!reader) return std::unexpected(reader.error());
  const std::vector<Segment>& segments = reader->segments();
  std::vector<CloseRecord> later;
  // Where the tail is gone, as after a version that prunes without this file, some of its decisions may be closed.
  const bool loaded = load(end, later) && (segments.empty() || segments.front().first <= followed_);
  if (!loaded) {
    open_.clear();
    followed_ = segments.empty() ? end : segments.back().first;
    // A version without this file stored each change before it recorded it.
    saved_unsettled_ = file_exists(directory_ / unfinished_name) ? followed_ : end;
  }

  Left left;
  needed_from_ = std::min(followed_, saved_unsettled_);
  if (needed_from_ < end) reader->seek(needed_from_.load());
  while (const auto line = needed_from_ < end ? reader->next() : std::nullopt) {
    const auto head = parse_head(*line);
    if (head && head->seq >= followed_) follow(*head);
    if (head && head->seq >= saved_unsettled_ && is_change(*head)) left.unsettled.emplace_back(*line);
  }
  if (!reader->error().empty()) return std::unexpected(reader->error());
  followed_ = end;
  for (const CloseRecord& progress : later) note(progress);
  if (!left.unsettled.empty()) unsettle_from(saved_unsettled_);
  left.closes = closes();
  // If this fails, so does the next `save`, whose caller reports it.
  if (!loaded) (void)replace();
  return left;
}

/// False if the file is missing, damaged, or not of this log.
bool Unfinished::load(std::uint64_t end, std::vector<CloseRecord>& later) {
  const auto text = read_whole(directory_ / unfinished_name, largest_unfinished);
  if (!text || !text->starts_with(unfinished_header)) return false;
  std::optional<std::uint64_t> tail;
  for (std::string_view rest = std::string_view(*text).substr(unfinished_header.size()); !rest.empty();) {
    const auto line = parse_record(take_line(rest));
    if (!line) break;
    if (const auto unsettled = number_field(*line, "unsettled")) {
      saved_unsettled_ = *unsettled;
    } else if (line->contains("tail")) {
      tail = number_field(*line, "tail");
    } else if (const CloseRecord progress = progress_of(*line); tail) {
      later.push_back(progress);
    } else {
      open_[progress.decision] = {std::string(text_field(*line, "task")), progress};
    }
  }
  followed_ = tail.value_or(0);
  return tail && std::max(*tail, saved_unsettled_) <= end;
}

void Unfinished::follow(std::string_view lines) {
  tail_size_ += lines.size();
  while (!lines.empty()) {
    if (const auto head = parse_head(take_line(lines))) follow(*head);
  }
}

void Unfinished::follow(const Head& head) {
  followed_ = head.seq + 1;
  if (head.type == "close") {
    open_.erase(id_of(text_after(head.rest, R"(,"decision":")")));
  } else if (head.type == "decision") {
    // `v` is rare in a record, and the search goes by the first letter.
    if (!head.rest.contains(R"(verdict":"allow",)")) return;
    const DecisionId id = id_of(text_after(head.rest, R"(,"id":")"));
    open_.try_emplace(id, Open{std::string(text_after(head.rest, R"(,"task":")")), {.decision = id}});
  } else if (is_change(head)) {
    changes_below_ = followed_;
  }
}

void Unfinished::note(const CloseRecord& progress) {
  const auto found = open_.find(progress.decision);
  if (found == open_.end()) return;
  found->second.progress = progress;
  found->second.progress.task = {};
  found->second.progress.end = Reason::crashed;
  if (!must_replace_) add(noted_, found->second.progress);
}

Batch Unfinished::closes() const {
  std::vector<CloseRecord> records;
  records.reserve(open_.size());
  for (const auto& [id, open] : open_) {
    records.push_back(open.progress);
    records.back().task = open.task;
    records.back().end = Reason::crashed;
  }
  std::ranges::sort(records, {}, [](const CloseRecord& record) { return record.decision.text(); });
  Batch batch;
  for (const CloseRecord& record : records) add(batch, record);
  return batch;
}

Result<void> Unfinished::save() {
  const std::uint64_t unsettled = std::min(unsettled_from_.load(), changes_below_);
  const bool frees_records = saved_unsettled_ < saved_tail_ && unsettled_from_ >= saved_tail_;
  // In step with the size of the file, so that many idle connections are seldom written again.
  const bool is_long = tail_size_ + file_size_ - replaced_size_ > longest_tail + 8 * replaced_size_;
  if (must_replace_ || frees_records || is_long) return replace();

  std::string added = as_objects(std::exchange(noted_, {}));
  if (unsettled > saved_unsettled_) added += mark_line("unsettled", saved_unsettled_ = unsettled);
  if (added.empty()) return {};
  const auto file = File::open(directory_ / unfinished_name, O_WRONLY | O_NOFOLLOW);
  Result<void> written = file ? file->write_at(file_size_, added) : std::unexpected(file.error());
  file_size_ += added.size();
  must_replace_ = !written;
  return written;
}

Result<void> Unfinished::replace() {
  noted_ = {};
  const std::uint64_t unsettled = std::min(unsettled_from_.load(), followed_);
  const std::string text = std::string(unfinished_header) + as_objects(closes()) + mark_line("unsettled", unsettled) +
                           mark_line("tail", followed_);
  Result<void> replaced = replace_file(directory_ / unfinished_name, text);
  must_replace_ = !replaced;
  if (!replaced) return replaced;
  saved_tail_ = followed_;
  needed_from_ = saved_unsettled_ = unsettled;
  file_size_ = replaced_size_ = text.size();
  tail_size_ = 0;
  return {};
}

}  // namespace hallpass::audit
