#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.hpp"

namespace hallpass::audit {

struct CloseRecord;

/// Records on their way to the log. Each is the text of a line from `"type"` to its closing brace and newline;
/// the log puts `{"v":1,"seq":N,"time":"...",` in front. The functions of records.hpp fill it.
struct Batch {
  std::string text;
  std::size_t count = 0;

  bool empty() const { return count == 0; }
  void clear() {
    text.clear();
    count = 0;
  }
};

struct LogOptions {
  std::optional<Duration> sync = std::chrono::milliseconds(100);  ///< Unset: on disk before a write returns.
  std::uint64_t file_size = std::uint64_t{64} << 20;
  bool to_stdout = false;
  std::filesystem::path key_file;  ///< Empty: `keys/audit.key` beside the log's directory, made at first start.
  bool compress = false;
  std::optional<Duration> keep;           ///< Files whose records are all older are pruned.
  std::optional<std::uint64_t> max_size;  ///< The oldest files are pruned while all together are larger.
  /// How long after its end a grant can still be the basis of a decision, so that pruning keeps its record.
  Duration keep_ended_grants = std::chrono::days(7);
  /// Records are pruned only after `Log::set_shipped` has passed them. Only `Log::open` reads it.
  bool is_shipped = false;
};

struct Progress {
  std::uint64_t written = 0;         ///< Records below this `seq` are in a file for good.
  std::uint64_t unsigned_count = 0;  ///< Records that no checkpoint covers.
  Duration lag{};                    ///< The age of the oldest record that is not on disk.
};

struct Seal {
  std::string checkpoint;
  std::string key;  ///< The verifier key that opens it.
};

/// The one writer of a log directory. Any thread may call it, and only the functions that say so wait for the disk.
class Log {
 public:
  /// Creates the directory or continues the log in it. A torn last line is cut off, and that is recorded.
  /// Each allow that a crash left open is closed.
  static Result<std::unique_ptr<Log>> open(const std::filesystem::path& directory, const LogOptions& options,
                                           const Clock& clock);
  /// Puts everything on disk, and waits for that.
  ~Log();

  /// Gives the batch its place, and returns the `seq` of its first record. Whatever fails, each record is written once
  /// and in that place: soon or, while the log is not writable, when it is again.
  std::uint64_t enter(const Batch& batch);

  /// Calls `done` once, on any thread and possibly at once, when everything entered so far is in the file (and on disk,
  /// without `LogOptions::sync`) or the log is not writable. `done` must not block.
  void when_written(std::function<void()> done);

  /// Whether that has succeeded for the records below `seq`. Nothing may be dialled before it has.
  bool is_written(std::uint64_t seq) const;

  /// What open connections have done so far, for the closes that follow a crash. `task` and `end` are not read.
  void note_progress(std::span<const CloseRecord> connections);

  /// True from just before the record of a change that the store has yet to learn, until the store has them all.
  /// For one thread. It stays true across restarts while `take_unsettled` has anything to give.
  void set_unsettled(bool unsettled);
  /// The `grant` and `server` lines, in order, from the oldest point at which an earlier run may have been unsettled.
  std::vector<std::string> take_unsettled();

  /// False from a failed or hanging write until the log has found itself writable again, which it keeps trying.
  bool writable() const;

  /// The log is not writable, and holds so much that only records which cannot be done without may be entered.
  bool is_overflowing() const;

  Progress progress() const;

  void reconfigure(const LogOptions& options);

  /// Does now what the log otherwise does in the background: recovers, writes, syncs, rotates and signs. Waits for the
  /// disk. True if every record is then on disk and covered by the checkpoint.
  bool flush();

  /// The latest checkpoint, as a signed note.
  std::string checkpoint() const { return seal().checkpoint; }
  Seal seal() const;

  /// The records below `seq` are held elsewhere, and may be pruned. It can go back.
  void set_shipped(std::uint64_t seq);
  /// Where pruning has to stop.
  std::uint64_t shipped() const;

  /// The RFC 6962 proof, as base64 hashes, that the tree of `to` records extends the tree of `from` records.
  /// `to` may not pass the latest checkpoint. Waits for the disk.
  Result<std::vector<std::string>> consistency_proof(std::uint64_t from, std::uint64_t to) const;

 private:
  struct State;
  explicit Log(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace hallpass::audit
