#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "audit/read/reader.hpp"
#include "audit/write/log.hpp"
#include "base/files/file.hpp"

namespace hallpass::audit {

/// Numbers records and puts them in the log's newest file. Any thread may call `append`, `enter`, `sync` and `fail`;
/// the rest is for one thread at a time.
class Appender {
 public:
  Appender(std::filesystem::path directory, const End& end, const Clock& clock);

  /// Opens the newest file, and returns how many bytes of a torn last line it has cut off.
  Result<std::uint64_t> open();

  struct Written {
    std::uint64_t next_seq;
    std::size_t size;
    std::uint64_t file_size;
    std::size_t backlog;  ///< Bytes that `take_synced` has yet to take.
  };
  std::optional<Written> append(const Batch& batch);
  std::uint64_t enter(const Batch& batch);

  /// Puts on disk at least the records below `next_seq`. Callers that arrive together share one fdatasync.
  bool sync(std::uint64_t next_seq = UINT64_MAX);
  /// Replaces `lines` with those that have reached the disk since the last call.
  void take_synced(std::string& lines);

  /// Starts a new file if this one has reached `size`, or has a record from before `oldest`. Returns whether it did.
  Result<bool> rotate_if(std::uint64_t size, Instant oldest);

  Progress progress(std::uint64_t signed_count) const;

  bool writable() const { return writable_.load(); }
  void fail(const std::string& cause);
  std::string failure() const;
  /// Makes a failed log writable again if the disk has room to spare, and records the outage.
  bool recover();
  /// Writes what `enter` has held back, room to spare or not. Returns how many records remain unwritten.
  std::uint64_t write_held();

 private:
  void fail_locked(const std::string& cause);
  bool append_locked(const Batch& batch);
  void hold_locked(const Batch& batch);
  bool write_held_locked(const Batch& last);
  Result<void> check_intact(std::uint64_t size) const;
  Result<void> probe(std::uint64_t offset, std::size_t size) const;

  const std::filesystem::path directory_;
  const Clock& clock_;
  std::atomic<bool> writable_{true};

  std::mutex sync_mutex_;  ///< Taken before `mutex_`. `file_` changes only under both.
  std::uint64_t synced_seq_;
  bool sync_failed_ = false;

  mutable std::mutex mutex_;
  std::condition_variable taken_;
  File file_;
  std::uint64_t file_size_ = 0;
  Instant file_begun_ = never;
  Numbering numbering_;
  std::string written_;          ///< Lines that are in a file, until they are taken.
  std::size_t synced_size_ = 0;  ///< How much of `written_` is on disk.
  std::string held_;             ///< Lines that have their place, but are in no file.
  std::uint64_t held_count_ = 0;
  std::string failure_;
  Instant failed_at_;
  std::size_t refused_size_ = 0;
};

}  // namespace hallpass::audit
