#pragma once

#include <atomic>
#include <unordered_map>

#include "audit/read/reader.hpp"
#include "audit/record/records.hpp"

namespace hallpass::audit {

/// What a crash would leave unfinished: the allows that have no close yet, and the records that the store may lack.
/// It follows the log, and keeps a file from which the next start need read only the log's tail.
/// Any thread may call `unsettle_from`, `settle` and `needed_from`; the rest is for one thread at a time.
class Unfinished {
 public:
  explicit Unfinished(std::filesystem::path directory) : directory_(std::move(directory)) {}

  struct Left {
    Batch closes;  ///< They count once they are followed, so a crash in between neither loses nor repeats one.
    std::vector<std::string> unsettled;
  };
  /// Finds what the last run left in a log that ends before the record `end`.
  Result<Left> recover(std::uint64_t end);

  /// Takes whole lines that are on disk.
  void follow(std::string_view lines);
  /// What an open connection has done so far.
  void note(const CloseRecord& progress);
  /// Has the next `save` replace the file, and not add to it.
  void start_afresh() { must_replace_ = true; }
  /// After a failure the earlier file stands, and costs only a longer tail.
  Result<void> save();

  /// An earlier point stays until `settle`.
  void unsettle_from(std::uint64_t seq) { unsettled_from_ = std::min(unsettled_from_.load(), seq); }
  void settle() { unsettled_from_ = settled; }
  /// The first record that the next start would read.
  std::uint64_t needed_from() const { return needed_from_; }

 private:
  static constexpr std::uint64_t settled = UINT64_MAX;

  struct Open {
    std::string task;
    CloseRecord progress;
  };
  struct IdHash {
    std::size_t operator()(const DecisionId& id) const noexcept { return std::hash<std::string_view>()(id.text()); }
  };

  bool load(std::uint64_t end, std::vector<CloseRecord>& later);
  void follow(const Head& head);
  Batch closes() const;
  Result<void> replace();

  const std::filesystem::path directory_;
  std::atomic<std::uint64_t> unsettled_from_{settled};
  std::atomic<std::uint64_t> needed_from_{0};

  std::unordered_map<DecisionId, Open, IdHash> open_;
  std::uint64_t followed_ = 0;       ///< `open_` reflects the records below it.
  std::uint64_t changes_below_ = 0;  ///< No grant or server record has been followed from here on.
  std::uint64_t saved_tail_ = 0;     ///< `followed_` when the file was last replaced.
  std::uint64_t saved_unsettled_ = 0;
  std::uint64_t tail_size_ = 0;
  std::uint64_t replaced_size_ = 0;
  std::uint64_t file_size_ = 0;
  Batch noted_;
  bool must_replace_ = true;
};

}  // namespace hallpass::audit
