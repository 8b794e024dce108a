#include <algorithm>
#include <boost/json/serialize.hpp>
#include <map>
#include <set>

#include "audit/proof/receipt/gather.hpp"
#include "audit/proof/receipt/ties.hpp"
#include "audit/proof/verify.hpp"
#include "audit/read/archive.hpp"
#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

using Record = boost::json::object;

/// A log with nothing else but this many records of the server and its policies is taken whole.
constexpr std::size_t most_taken_to_complete = 1000;

std::unexpected<std::string> too_large(const std::string& task) {
  return fault(
      "the receipt for the task {} would have over {} records or {} MiB; prove it in parts, with --since and "
      "--until",
      task, most_receipt_entries, largest_receipt >> 20);
}

/// Is shown a log's lines in order, and keeps those of one task. A line that is wanted later is fetched at the end.
class Sifter {
 public:
  Sifter(const LogView& log, const TaskQuery& query, std::size_t entries, std::size_t bytes)
      : log_(log),
        task_(query.task),
        since_(query.since ? format_instant(*query.since) : ""),
        until_(query.until ? format_instant(*query.until) : ""),
        entries_before_(entries),
        bytes_(bytes) {}

  Result<std::vector<Entry>> sift() {
    const auto scanned = log_.scan(log_.first, log_.end, "", [this](std::string_view line) { return take(line); });
    if (!scanned || !fault_.empty()) return std::unexpected(scanned ? fault_ : scanned.error());
    const auto is_new = [this](std::uint64_t seq) { return !chosen_.contains(seq); };
    const auto missing = static_cast<std::size_t>(std::ranges::count_if(impersonal_, is_new));
    if (!chosen_.empty() && log_.first == 0 && chosen_.size() + missing == log_.checkpoint.head.size) {
      for (const std::uint64_t seq : impersonal_) chosen_[seq];
    }
    std::vector<Entry> entries;
    for (auto& [seq, line] : chosen_) {
      if (is_full()) return too_large(task_);
      auto text = line.empty() ? log_.line(seq) : std::move(line);
      if (!text) return std::unexpected(text.error());
      entries.push_back({seq, std::move(*text)});
    }
    return entries;
  }

  bool is_full() const { return entries_before_ + chosen_.size() > most_receipt_entries || bytes_ > largest_receipt; }
  std::size_t bytes() const { return bytes_; }
  std::size_t left_out() const { return left_out_; }

 private:
  struct Question {
    std::optional<std::uint64_t> asked;
    std::optional<std::uint64_t> answer;
  };

  bool take(std::string_view line) {
    const auto head = parse_head(line);
    if (!head) fault_ = "the log holds a line that is not a record; `hallpass audit verify` tells more";
    if (!head) return false;
    const bool is_in_time = head->time >= since_ && (until_.empty() || head->time < until_);
    bool wanted = false;
    if (head->type == "decision") {
      wanted = is_in_time && take_decision(line);
    } else if (head->type == "close") {
      // Its first field is the decision's id, which spares parsing half of the log.
      constexpr std::string_view key = R"(,"decision":")";
      const std::string_view id = head->rest.substr(std::min(key.size(), head->rest.size()));
      wanted = !open_.empty() && open_.erase(std::string(id.substr(0, id.find('"')))) > 0;
    } else if (head->type == "server" || head->type == "policy") {
      if (impersonal_.size() < most_taken_to_complete) impersonal_.push_back(head->seq);
    } else {
      wanted = take_other(*head, parse_record(line).value_or(Record())) && (is_in_time || head->type == "grant");
    }
    if (wanted) {
      chosen_[head->seq] = line;
      bytes_ += line.size();
    }
    return fault_.empty() && !is_full();
  }

  bool take_other(const Head& head, const Record& record) {
    const std::string grant(text_field(record, "grant"));
    if (head.type == "approval") {
      Question& question = questions_[std::string(text_field(record, "id"))];
      (text_field(record, "event") == "requested" ? question.asked : question.answer) = head.seq;
    }
    if (head.type == "grant") {
      const bool is_own = text_field(record, "task") == task_;
      if (is_own) own_.insert(head.seq);
      if (is_own || family_.contains(std::string(text_field(record, "parent")))) family_.insert(grant);
    }
    return family_.contains(grant);
  }

  /// Whether the record of that number is of a grant to the task itself.
  bool is_own_grant(std::uint64_t seq) {
    if (seq < log_.first && kept_seen_.insert(seq).second) {
      const auto line = log_.line(seq);
      if (!line) fault_ = line.error();
      const Record record = parse_record(line.value_or("")).value_or(Record());
      if (text_field(record, "type") == "grant" && text_field(record, "task") == task_) own_.insert(seq);
    }
    return own_.contains(seq);
  }

  bool take_decision(std::string_view line) {
    const std::vector<std::uint64_t> basis = basis_of(line);
    if (std::ranges::none_of(basis, [this](std::uint64_t seq) { return is_own_grant(seq); })) return false;
    const Record record = parse_record(line).value_or(Record());
    const bool is_allow = text_field(record, "verdict") == "allow";
    if (const std::string id(text_field(record, "approval")); !id.empty()) {
      const Question& question = questions_[id];
      if (!question.answer && log_.first > 0 && needs_answer(record)) {
        ++left_out_;
        return false;
      }
      if (question.asked) chosen_[*question.asked];
      if (question.answer) chosen_[*question.answer];
    }
    for (const std::uint64_t seq : basis) chosen_[seq];
    family_.emplace(text_field(record, "grant"));
    if (is_allow) open_.emplace(text_field(record, "id"));
    return true;
  }

  const LogView& log_;
  const std::string task_;
  const std::string since_;
  const std::string until_;
  const std::size_t entries_before_;
  std::size_t bytes_;
  std::size_t left_out_ = 0;
  std::string fault_;
  std::map<std::uint64_t, std::string> chosen_;  ///< Empty for a line that is yet to be fetched.
  std::vector<std::uint64_t> impersonal_;
  std::set<std::uint64_t> own_;
  std::set<std::uint64_t> kept_seen_;
  std::set<std::string> family_;
  std::set<std::string> open_;
  std::map<std::string, Question> questions_;
};

}  // namespace

Result<void> TaskReceipt::add(const LogView& log) {
  Sifter sifter(log, query_, entries_, bytes_);
  const auto entries = sifter.sift();
  too_large_ = too_large_ || sifter.is_full();
  if (!entries) return std::unexpected(entries.error());
  left_out_ += sifter.left_out();
  if (entries->empty()) return {};
  auto part = seal_entries(log.checkpoint, log.subtrees, *entries);
  if (!part) return std::unexpected(part.error());
  parts_.emplace_back(std::move(*part));
  entries_ += entries->size();
  bytes_ = sifter.bytes();
  return {};
}

Result<std::string> TaskReceipt::finish() && {
  if (too_large_) return too_large(query_.task);
  // A mistyped name must not look like a task that did nothing.
  if (parts_.empty()) return fault("the log has no signed record of the task {}", query_.task);
  Record receipt{{"v", 2}, {"task", query_.task}};
  for (auto& field : parts_.front().get_object()) receipt[field.key()] = std::move(field.value());
  parts_.erase(parts_.begin());
  if (!parts_.empty()) receipt["more_logs"] = std::move(parts_);
  std::string text = boost::json::serialize(receipt);
  if (text.size() >= largest_receipt) return too_large(query_.task);
  return text;
}

}  // namespace hallpass::audit
