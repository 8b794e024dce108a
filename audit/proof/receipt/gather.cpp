#include "audit/proof/receipt/gather.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <map>

#include "audit/proof/receipt/ties.hpp"
#include "audit/proof/verify.hpp"
#include "audit/read/archive.hpp"
#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

using Record = boost::json::object;

/// An id begins with its time, which a denial midway shares with its allow.
constexpr std::size_t shared_digits = 12;
constexpr std::size_t most_stops = 16;

/// Collects the entries of a decision's receipt in their order, each once.
class Gatherer {
 public:
  Gatherer(const LogView& log, const Entry& decision)
      : log_(log), decision_(parse_record(decision.line).value_or(Record())), entries_{decision} {}

  Result<std::vector<Entry>> gather() && {
    Result<void> done = add_basis(std::string(entries_.front().line));
    if (done && !text_field(decision_, "approval").empty()) done = add_approval();
    if (done && text_field(decision_, "verdict") == "allow") done = add_outcome();
    if (!done) return std::unexpected(done.error());
    return std::move(entries_);
  }

 private:
  Result<void> add_basis(const std::string& decision) {
    for (const std::uint64_t seq : basis_of(decision)) {
      if (std::ranges::count(entries_, seq, &Entry::seq) > 0) continue;
      auto line = log_.line(seq);
      if (!line) return std::unexpected(line.error());
      entries_.push_back({seq, std::move(*line)});
    }
    return {};
  }

  /// Looks back over stretches that double, so the cost follows the approval's age and not the log's size.
  Result<void> add_approval() {
    const std::string_view id = text_field(decision_, "approval");
    std::optional<Entry> asked;
    std::optional<Entry> answer;
    Instant asked_at;
    std::uint64_t below = entries_.front().seq;
    for (std::uint64_t reach = 1024; !asked && below > log_.first; reach *= 2) {
      const std::uint64_t from = below - std::min(reach, below - log_.first);
      const bool has_answer = answer.has_value();
      auto scanned = log_.scan(from, below, id, [&](std::string_view line) {
        const Record record = parse_record(line).value_or(Record());
        if (text_field(record, "type") != "approval" || text_field(record, "id") != id) return true;
        const bool is_question = text_field(record, "event") == "requested";
        if (is_question || !has_answer) {
          (is_question ? asked : answer) = Entry{number_field(record, "seq").value_or(0), std::string(line)};
        }
        asked_at = parse_instant(text_field(record, "requested_at")).value_or(Instant());
        return true;
      });
      if (!scanned) return scanned;
      below = from;
      // It was asked at another node.
      if (answer && time_of(log_.line(from).value_or("")) < asked_at) break;
    }
    if (!answer && needs_answer(decision_)) {
      return fault("the log has no answer to the approval {}, which the decision cites{}", id,
                   log_.first > 0 ? "; it may have been pruned" : "");
    }
    if (asked) entries_.push_back(std::move(*asked));
    if (answer) entries_.push_back(std::move(*answer));
    return {};
  }

  Result<void> add_outcome() {
    const std::string_view id = text_field(decision_, "id");
    std::vector<Entry> denials;
    std::optional<Entry> close;
    Record closing;
    auto scanned = log_.scan(entries_.front().seq + 1, log_.end, id.substr(0, shared_digits), [&](auto line) {
      Record record = parse_record(line).value_or(Record());
      Entry entry{number_field(record, "seq").value_or(0), std::string(line)};
      if (text_field(record, "type") == "close" && text_field(record, "decision") == id) {
        close = std::move(entry);
        closing = std::move(record);
        return false;
      }
      const Record its_close{{"end", text_field(record, "reason")}};
      if (denials.size() < most_stops && is_stop_of(record, decision_, &its_close)) denials.push_back(std::move(entry));
      return true;
    });
    if (!scanned) return scanned;
    for (const Entry& denial : denials) {
      if (!is_stop_of(parse_record(denial.line).value_or(Record()), decision_, close ? &closing : nullptr)) continue;
      entries_.push_back(denial);
      if (auto added = add_basis(denial.line); !added) return added;
    }
    if (close) entries_.push_back(std::move(*close));
    return {};
  }

  const LogView& log_;
  const Record decision_;
  std::vector<Entry> entries_;
};

}  // namespace

Result<std::string> make_receipt(const LogView& log, const Entry& decision) {
  const auto entries = Gatherer(log, decision).gather();
  if (!entries) return std::unexpected(entries.error());
  const auto part = seal_entries(log.checkpoint, log.subtrees, *entries);
  if (!part) return std::unexpected(part.error());
  Record receipt{{"v", 2}};
  receipt.insert(part->begin(), part->end());
  return boost::json::serialize(receipt);
}

}  // namespace hallpass::audit
