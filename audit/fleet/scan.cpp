#include "audit/fleet/scan.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "audit/proof/verify.hpp"
#include "audit/read/archive.hpp"
#include "audit/record/json_record.hpp"

namespace hallpass::audit::fleet {
namespace {

constexpr std::uint64_t page_size = 16384;

std::unexpected<std::string> removed(std::uint64_t first, std::uint64_t end) {
  if (end == first + 1) return fault("record {} has been removed", first);
  return fault("records {} to {} have been removed", first, end - 1);
}

class Scan {
 public:
  Scan(Connection& database, const StoredLog& log, const TreeHead& head, const std::set<std::uint64_t>& sizes,
       Scanned& scanned)
      : database_(database), log_(log), head_(head), sizes_(sizes), scanned_(scanned), tree_(log.tree(database)) {}

  Result<void> run() {
    if (log_.start > log_.first || log_.first > log_.shipped || log_.shipped > head_.size) {
      return fault("its row in hallpass_audit.logs has been changed");
    }
    if (auto checked = check_for_strays(); !checked) return checked;
    auto frontier = Frontier::of(tree_.subtrees(), log_.first);
    if (!frontier) return fault("records 0 to {} are missing, and {}", log_.first - 1, frontier.error());
    frontier_ = std::move(*frontier);
    note_root();
    if (auto listed = list_kept(); !listed) return listed;
    while (frontier_.size() < log_.shipped) {
      if (auto taken = take_page(); !taken) return taken;
    }
    if (auto concluded = conclude(); !concluded) return concluded;
    // Their proofs lead through the other rows, so a fault among those is named first.
    for (const std::uint64_t seq : kept_) {
      if (auto taken = take_kept(seq); !taken) return taken;
    }
    for (const auto& [seq, handover] : handovers_) scanned_.handovers.push_back(handover);
    return lost_basis_.empty() ? Result<void>() : std::unexpected(lost_basis_);
  }

 private:
  Result<void> check_for_strays() {
    const auto rows = database_.query(
        "SELECT seq FROM hallpass_audit.records WHERE log = $1 AND seq < $2 UNION ALL "
        "SELECT seq FROM hallpass_audit.records WHERE log = $1 AND seq >= $3 UNION ALL "
        "SELECT seq FROM hallpass_audit.kept WHERE log = $1 AND seq >= $2 LIMIT 1",
        {log_.id, std::to_string(log_.first), std::to_string(log_.shipped)});
    if (!rows || rows->empty()) return outcome(rows);
    return fault("a row has been added as record {}", rows->text(0, 0));
  }

  Result<void> list_kept() {
    return database_.stream("SELECT seq FROM hallpass_audit.kept WHERE log = $1 ORDER BY seq", {log_.id},
                            [this](const Rows& row) {
                              kept_.push_back(row.count(0, 0));
                              return Result<void>();
                            });
  }

  Result<void> take_kept(std::uint64_t seq) {
    const auto rows = database_.query("SELECT line FROM hallpass_audit.kept WHERE log = $1 AND seq = $2",
                                      {log_.id, std::to_string(seq)});
    if (!rows) return outcome(rows);
    if (rows->size() != 1) return fault("the kept record {} is repeated", seq);
    const std::string_view line = rows->text(0, 0);
    const auto head = parse_head(line);
    const auto proof = prove_inclusion(tree_.subtrees(), seq, head_.size);
    if (!proof) return fault("the kept record {} cannot be proved: {}", seq, proof.error());
    if (!head || !verify_inclusion(leaf_hash(line), seq, *proof, head_)) {
      return fault("the kept record {} is not the one that was signed", seq);
    }
    note_event(*head, line);
    if (seq + 1 == log_.first) scanned_.last_pruned_at = head->time;
    return {};
  }

  Result<void> take_page() {
    const std::uint64_t first = frontier_.size();
    const std::uint64_t end = std::min(log_.shipped, first + page_size);
    auto stored = load_subtrees(database_, log_.id, first, end);
    if (!stored) return std::unexpected(stored.error());
    stored_ = std::move(*stored);
    const auto rows = database_.query(fmt::format("SELECT seq, {}, mark, line FROM hallpass_audit.records "
                                                  "WHERE log = $1 AND seq >= $2 AND seq < $3 ORDER BY seq",
                                                  time_text("time")),
                                      {log_.id, std::to_string(first), std::to_string(end)});
    if (!rows) return outcome(rows);
    for (std::size_t row = 0; row < rows->size(); ++row) {
      if (auto taken = take(*rows, row); !taken) return taken;
    }
    if (frontier_.size() == end) return {};
    const auto next = database_.query("SELECT min(seq) FROM hallpass_audit.records WHERE log = $1 AND seq >= $2",
                                      {log_.id, std::to_string(end)});
    if (!next) return outcome(next);
    return removed(frontier_.size(), next->is_null(0, 0) ? log_.shipped : next->count(0, 0));
  }

  Result<void> take(const Rows& rows, std::size_t row) {
    const auto seq = rows.count(row, 0);
    if (seq < frontier_.size()) return fault("record {} is repeated", seq);
    if (seq > frontier_.size()) return removed(frontier_.size(), seq);
    const std::string_view line = rows.text(row, 3);
    const auto head = parse_head(line);
    const Hash leaf = leaf_hash(line);
    if (!head || head->seq != seq || mark_of(leaf) != rows.number(row, 2)) {
      return fault("record {} has been changed", seq);
    }
    // Searches and pruning go by this column.
    if (head->time != rows.text(row, 1)) return fault("the time of record {} has been changed", seq);
    compare({seq + 1, 0}, leaf);
    frontier_.push(leaf, [&](unsigned level, const Hash& node) { compare({seq + 1, level}, node); });
    note_root();
    note_event(*head, line);
    if (log_.first > 0 && head->type == "decision") check_basis(seq, line);
    return {};
  }

  void compare(const Subtree& subtree, const Hash& hash) {
    const auto found = stored_.find(subtree);
    if (!differing_ && found != stored_.end() && found->second != hash) differing_ = subtree;
  }

  void note_root() {
    if (sizes_.contains(frontier_.size())) scanned_.roots[frontier_.size()] = frontier_.root();
  }

  void note_event(const Head& head, std::string_view line) {
    if (head.type != "server") return;
    const auto record = parse_record(line);
    if (!record) return;
    const std::string_view event = text_field(*record, "event");
    if (event == "not_shipped") {
      scanned_.gaps.emplace(number_field(*record, "below").value_or(0), number_field(*record, "from").value_or(0));
    }
    if (const auto handover = event == "key_rotated" ? read_handover(*record) : std::nullopt) {
      handovers_[head.seq] = *handover;
    }
  }

  void check_basis(std::uint64_t decision, std::string_view line) {
    for (const std::uint64_t seq : basis_of(line)) {
      if (seq < log_.first && lost_basis_.empty() && !std::ranges::binary_search(kept_, seq)) {
        lost_basis_ = fmt::format("record {}, on which record {} relies, has been removed", seq, decision);
      }
    }
  }

  /// The signed root decides whether something changed. The stored hashes only tell where.
  Result<void> conclude() {
    const auto proof = prove_consistency(tree_.subtrees(), log_.shipped, head_.size);
    if (!proof) return fault("its records do not reach its checkpoint: {}", proof.error());
    const bool is_signed = verify_consistency({log_.shipped, frontier_.root()}, *proof, head_);
    if (!differing_)
      return is_signed ? Result<void>() : fault("a record has been changed, and so has what tells which");
    const std::string range = fmt::format("records {} to {}", differing_->begin(), differing_->below - 1);
    if (is_signed) return fault("the stored hash of {}, which receipts need, has been changed", range);
    return fault("one of {}, or their stored hash, has been changed", range);
  }

  Connection& database_;
  const StoredLog& log_;
  const TreeHead head_;
  const std::set<std::uint64_t>& sizes_;
  Scanned& scanned_;
  StoredTree tree_;

  Frontier frontier_;
  SubtreeHashes stored_;
  std::optional<Subtree> differing_;
  std::vector<std::uint64_t> kept_;
  std::map<std::uint64_t, Handover> handovers_;  ///< Kept records come last, and trust follows the log's order.
  std::string lost_basis_;
};

}  // namespace

Result<Scanned> scan(Connection& database, const StoredLog& log, const TreeHead& head,
                     const std::set<std::uint64_t>& sizes) {
  Scanned scanned;
  if (const auto done = Scan(database, log, head, sizes, scanned).run(); !done) return std::unexpected(done.error());
  return scanned;
}

}  // namespace hallpass::audit::fleet
