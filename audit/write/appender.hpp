#pragma once

#include <mutex>

#include "audit/write/backlog.hpp"
#include "base/files/file.hpp"

namespace hallpass::audit {

/// Moves the backlog's lines into the log's newest file, and from there to the disk. A line that cannot be written is
/// kept and tried again in its place, so none is lost, repeated or overtaken. All but `progress` and `unsealed_size`
/// wait for the disk. Any thread may call those, `write` and `sync`; the rest is for one thread at a time.
class Appender {
 public:
  Appender(std::filesystem::path directory, Backlog& backlog);

  /// Opens the newest file, and returns how many bytes of a torn last line it has cut off.
  Result<std::uint64_t> open();

  /// Writes all that has been entered, and returns the size of the file. With `durably`, it counts as written only
  /// once it is on disk.
  std::uint64_t write(bool durably);
  /// Puts on disk what is in the file.
  bool sync();
  /// Bytes that `take_synced` has yet to take.
  std::size_t unsealed_size() const;
  /// Replaces `lines` with those that have reached the disk since the last call.
  void take_synced(std::string& lines);

  /// Starts a new file if this one has reached `size`, or has a record from before `oldest`. Returns whether it did.
  Result<bool> rotate_if(std::uint64_t size, Instant oldest);

  Progress progress(std::uint64_t signed_count, Instant now) const;

  /// Makes a failed log writable again if the disk has room to spare.
  bool recover();
  /// Writes what a failed log holds, room to spare or not. Returns how many records remain unwritten.
  std::uint64_t write_held();

 private:
  bool write_all();
  bool write_taken();
  Result<void> check_intact(std::uint64_t size) const;
  Result<void> probe(std::uint64_t offset, std::size_t size) const;

  const std::filesystem::path directory_;
  Backlog& backlog_;

  // The locks are taken in this order. `file_` changes only under the first two.
  std::mutex write_mutex_;  ///< Held while the file grows.
  File file_;
  bool is_torn_ = false;  ///< The file may hold a part of `taken_`.
  std::uint64_t taken_seq_ = 0;

  std::mutex sync_mutex_;  ///< Held while the file is synced.
  std::uint64_t synced_seq_;
  bool sync_failed_ = false;
  bool is_name_synced_ = true;

  mutable std::mutex mutex_;  ///< Never held across I/O. The first four change only under `write_mutex_` too.
  std::string taken_;         ///< Lines that have left the backlog, and are in no file.
  std::uint64_t written_seq_;
  std::uint64_t file_size_ = 0;
  Instant file_begun_ = never;
  std::string written_;          ///< Lines that are in a file, until `take_synced`.
  std::size_t synced_size_ = 0;  ///< How much of `written_` is on disk.
};

}  // namespace hallpass::audit
