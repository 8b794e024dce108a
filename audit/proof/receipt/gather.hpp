#pragma once

#include "audit/proof/receipt/entries.hpp"
#include "audit/read/search.hpp"

// Chooses the records of a receipt, wherever the log is held.
namespace hallpass::audit {

struct LogView {
  Checkpoint checkpoint;
  Subtrees subtrees;
  std::uint64_t first = 0;  ///< The first record that has not been pruned.
  std::uint64_t end = 0;    ///< No record from here on is both signed and at hand.
  /// Any record that is left, pruned or not.
  std::function<Result<std::string>(std::uint64_t seq)> line;
  /// Visits in order the records from `from` up to `below` that contain `text`.
  std::function<Result<void>(std::uint64_t from, std::uint64_t below, std::string_view text, const LineVisitor&)> scan;
};

Result<std::string> make_receipt(const LogView& log, const Entry& decision);

struct TaskQuery {
  std::string task;
  /// They narrow the decisions, approvals and alerts, and not the grants' lives.
  std::optional<Instant> since;
  std::optional<Instant> until;
};

/// One receipt for what a task and its descendants did, out of any number of logs.
class TaskReceipt {
 public:
  explicit TaskReceipt(TaskQuery query) : query_(std::move(query)) {}

  /// Reads the log once. After an error the receipt is as it was, unless it has become too large.
  Result<void> add(const LogView& log);
  /// The same for a log directory. It waits up to `patience` for a checkpoint over all that is written.
  Result<void> add(const std::filesystem::path& directory, Duration patience = Duration());

  Result<std::string> finish() &&;
  bool is_too_large() const { return too_large_; }
  /// The decisions that cannot be proved, since the approvals that they cite have been pruned.
  std::size_t left_out() const { return left_out_; }

 private:
  const TaskQuery query_;
  boost::json::array parts_;
  std::size_t entries_ = 0;
  std::size_t bytes_ = 0;
  std::size_t left_out_ = 0;
  bool too_large_ = false;
};

}  // namespace hallpass::audit
