#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "grants/clock.hpp"

namespace hallpass::audit {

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
};

/// The one writer of a log directory. Any thread may call it.
class Log {
 public:
  /// Creates the directory or continues the log in it. A torn last line is cut off, and that is recorded.
  static Result<std::unique_ptr<Log>> open(const std::filesystem::path& directory, const LogOptions& options,
                                           const Clock& clock);
  /// Puts everything on disk.
  ~Log();

  /// Writes all of the batch, with one system call, or none of it. Nothing may be dialled on a false.
  [[nodiscard]] bool write(const Batch& batch);

  /// Writes the batch now or, while the log is not writable, ahead of whatever is written next.
  /// Either way its place is fixed: returns the `seq` of its first record.
  std::uint64_t enter(const Batch& batch);

  /// False from a failed write until the log has found itself writable again, which it keeps trying.
  bool writable() const;

  void reconfigure(const LogOptions& options);

 private:
  struct State;
  explicit Log(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace hallpass::audit
