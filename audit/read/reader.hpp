#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "audit/record/line.hpp"

namespace hallpass::audit {

/// One file of the log.
struct Segment {
  std::uint64_t first;  ///< The `seq` of its first record, which is its name.
  std::filesystem::path path;
  bool compressed;
};

std::filesystem::path segment_path(const std::filesystem::path& directory, std::uint64_t first);
/// Nothing for a name that the log does not give to its files.
std::optional<Segment> parse_segment(const std::filesystem::path& path);
/// In log order. Of a file that is there both plain and compressed, the plain one.
Result<std::vector<Segment>> list_segments(const std::filesystem::path& directory);

/// Where a log ends.
struct End {
  std::uint64_t next_seq = 0;
  Instant time;  ///< Of the last record.
};

/// Reads the lines of a log in order, in memory bounded by the longest line, while a server may be writing to it.
class Reader {
 public:
  static Result<Reader> open(const std::filesystem::path& directory);
  explicit Reader(std::vector<Segment> segments);
  Reader(Reader&&) noexcept;
  Reader& operator=(Reader&&) = delete;
  ~Reader();

  /// Goes to the first record of at least that `seq`, or at least that `time`, by bisection.
  void seek(std::uint64_t seq);
  void seek(Instant time);

  /// The next line without its newline, valid until the next call. Nothing at the end, and after an error.
  /// An unfinished line at the very end is not a record yet, and is left out.
  std::optional<std::string_view> next();

  /// Finds the last whole line without reading the others.
  Result<End> read_to_end();

  /// Why `next` stopped early; empty if it did not.
  const std::string& error() const { return error_; }
  const std::vector<Segment>& segments() const { return segments_; }
  /// The file of the line that was returned last.
  const Segment& segment() const { return segments_[current_]; }

 private:
  class Lines;
  using Before = std::function<bool(const Head&)>;

  bool enter(std::size_t index);
  void seek_within(std::size_t index, const Before& before);

  std::vector<Segment> segments_;
  std::size_t current_ = 0;
  std::unique_ptr<Lines> lines_;
  std::optional<std::string_view> found_;
  std::string error_;
};

/// The time of its first record; `never` if it has none.
Instant start_of(const Segment& segment);
Result<End> find_end(const std::filesystem::path& directory);

}  // namespace hallpass::audit
