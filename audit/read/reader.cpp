#include "audit/read/reader.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/files/file.hpp"
#include "base/system.hpp"

namespace hallpass::audit {
namespace {

constexpr std::size_t name_digits = 20;
constexpr std::size_t read_size = std::size_t{128} << 10;
constexpr std::size_t longest_line = std::size_t{256} << 20;

}  // namespace

std::optional<Segment> parse_segment(const std::filesystem::path& path) {
  const std::string name = path.filename().native();
  std::uint64_t first = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), first);
  const std::string_view suffix = end;
  if (error != std::errc() || end != name.data() + name_digits) return std::nullopt;
  if (suffix != ".jsonl" && suffix != ".jsonl.gz") return std::nullopt;
  return Segment{first, path, suffix != ".jsonl"};
}

std::filesystem::path segment_path(const std::filesystem::path& directory, std::uint64_t first) {
  return directory / fmt::format("{:0{}}.jsonl", first, name_digits);
}

Result<std::vector<Segment>> list_segments(const std::filesystem::path& directory) {
  std::vector<Segment> segments;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    if (auto segment = parse_segment(entry->path())) segments.push_back(std::move(*segment));
  }
  if (error) return std::unexpected(fmt::format("cannot read {}: {}", directory.native(), error.message()));
  std::ranges::sort(segments, {}, [](const Segment& segment) { return std::pair(segment.first, segment.compressed); });
  segments.erase(std::ranges::unique(segments, {}, &Segment::first).begin(), segments.end());
  return segments;
}

/// The lines of one file.
class Reader::Lines {
 public:
  Result<void> open(Segment& segment) {
    // The server may have compressed the file since it was listed.
    if (!segment.compressed && !file_exists(segment.path) && file_exists(segment.path.native() + ".gz")) {
      segment.path += ".gz";
      segment.compressed = true;
    }
    auto file = File::open(segment.path, O_RDONLY);
    if (!file) return std::unexpected(file.error());
    file_ = std::move(*file);
    if (!segment.compressed) return {};
    gzip_.reset(gzopen(segment.path.c_str(), "rbe"));
    if (!gzip_) return system_fault("open", segment.path);
    gzbuffer(gzip_.get(), read_size / 2);
    return {};
  }

  /// Moves to a line shortly ahead of the first that is not `before`. A compressed file is read from its start.
  void bisect(const Before& before) {
    std::uint64_t high = gzip_ ? 0 : file_.size().value_or(0);
    while (high > offset_ + read_size / 2) {
      const std::uint64_t middle = offset_ + (high - offset_) / 2;
      const std::optional<std::uint64_t> start = line_after(middle, high);
      std::array<char, head_size> text{};
      const auto head = start ? parse_head({text.data(), file_.read_at(*start, text).value_or(0)}) : std::nullopt;
      // Only a line that has a successor is known to be whole.
      if (start && head && before(*head) && line_after(*start, high)) {
        offset_ = *start;
      } else {
        high = middle;
      }
    }
  }

  std::optional<std::string_view> next(std::string& error) {
    while (!finished_) {
      if (const std::size_t end = unread_.find('\n'); end != std::string_view::npos) {
        const std::string_view line = unread_.substr(0, end);
        unread_.remove_prefix(end + 1);
        return line;
      }
      const auto got = fill();
      if (!got) error = got.error();
      finished_ = got.value_or(0) == 0;
    }
    return std::nullopt;
  }

  /// What follows the last newline, once.
  std::string_view take_rest() { return std::exchange(unread_, {}); }

 private:
  std::optional<std::uint64_t> line_after(std::uint64_t offset, std::uint64_t limit) const {
    std::array<char, 4096> chunk{};
    for (; offset < limit; offset += chunk.size()) {
      const std::string_view text(chunk.data(), file_.read_at(offset, chunk).value_or(0));
      if (const std::size_t at = text.find('\n'); at != std::string_view::npos) return offset + at + 1;
    }
    return std::nullopt;
  }

  Result<std::size_t> fill() {
    const std::size_t kept = unread_.size();
    if (kept > longest_line) return std::unexpected(fmt::format("{} has an endless line", file_.path().native()));
    if (kept > 0) std::memmove(buffer_.data(), unread_.data(), kept);
    if (buffer_.size() < kept + std::max(kept, read_size)) buffer_.resize(2 * kept + read_size);
    const std::span<char> room = std::span(buffer_).subspan(kept);
    auto got = gzip_ ? inflate(room) : file_.read_at(offset_, room);
    offset_ += got.value_or(0);
    unread_ = {buffer_.data(), kept + got.value_or(0)};
    return got;
  }

  Result<std::size_t> inflate(std::span<char> room) {
    const int got = gzread(gzip_.get(), room.data(), static_cast<unsigned>(room.size()));
    if (got > 0) return static_cast<std::size_t>(got);
    int code = Z_OK;
    const char* message = gzerror(gzip_.get(), &code);
    if (code != Z_OK) return std::unexpected(fmt::format("cannot decompress {}", message));
    return 0;
  }

  File file_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> gzip_{nullptr, gzclose};
  std::uint64_t offset_ = 0;
  std::vector<char> buffer_;
  std::string_view unread_;
  bool finished_ = false;
};

Result<Reader> Reader::open(const std::filesystem::path& directory) {
  auto segments = list_segments(directory);
  if (!segments) return std::unexpected(segments.error());
  return Reader(std::move(*segments));
}

Reader::Reader(std::vector<Segment> segments) : segments_(std::move(segments)) {}
Reader::Reader(Reader&&) noexcept = default;
Reader::~Reader() = default;

bool Reader::enter(std::size_t index) {
  if (index >= segments_.size()) return false;
  current_ = index;
  found_.reset();
  lines_ = std::make_unique<Lines>();
  if (const auto opened = lines_->open(segments_[index]); !opened) error_ = opened.error();
  return error_.empty();
}

std::optional<std::string_view> Reader::next() {
  if (found_) return std::exchange(found_, std::nullopt);
  if (!error_.empty() || (!lines_ && !enter(0))) return std::nullopt;
  do {
    if (const auto line = lines_->next(error_)) return line;
    if (!error_.empty() || current_ + 1 == segments_.size()) return std::nullopt;
    if (const std::string_view rest = lines_->take_rest(); !rest.empty()) return rest;
  } while (enter(current_ + 1));
  return std::nullopt;
}

void Reader::seek_within(std::size_t index, const Before& before) {
  if (!enter(index)) return;
  lines_->bisect(before);
  while (const auto line = next()) {
    if (const auto head = parse_head(*line); head && !before(*head)) {
      found_ = line;
      return;
    }
  }
}

void Reader::seek(std::uint64_t seq) {
  const auto after = std::ranges::upper_bound(segments_, seq, {}, &Segment::first) - segments_.begin();
  seek_within(after > 0 ? static_cast<std::size_t>(after - 1) : 0, [&](const Head& head) { return head.seq < seq; });
}

void Reader::seek(Instant time) {
  const std::string wanted = format_instant(time);
  const Before before = [&](const Head& head) { return head.time < wanted; };
  const auto starts_before = [&](const Segment& segment) { return start_of(segment) < time; };
  const auto after = std::ranges::partition_point(segments_, starts_before) - segments_.begin();
  seek_within(after > 0 ? static_cast<std::size_t>(after - 1) : 0, before);
}

Instant start_of(const Segment& segment) { return time_of(Reader({segment}).next().value_or("")); }

Result<End> find_end(const std::filesystem::path& directory) {
  auto reader = Reader::open(directory);
  if (!reader) return std::unexpected(reader.error());
  return reader->read_to_end();
}

Result<End> Reader::read_to_end() {
  for (std::size_t index = segments_.size(); index-- > 0;) {
    if (!enter(index)) return std::unexpected(error_);
    lines_->bisect([](const Head&) { return true; });
    std::optional<std::string> last;
    while (const auto line = lines_->next(error_)) last = line->substr(0, head_size);
    if (!error_.empty()) return std::unexpected(error_);
    if (!last) continue;
    const auto head = parse_head(*last);
    const auto time = head ? parse_instant(head->time) : std::nullopt;
    if (!head || !time) {
      return std::unexpected(fmt::format("the last line of {} is not a record", segments_[index].path.native()));
    }
    return End{head->seq + 1, *time};
  }
  return End{segments_.empty() ? 0 : segments_.back().first, {}};
}

}  // namespace hallpass::audit
