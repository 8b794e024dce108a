#include "audit/write/appender.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

constexpr std::size_t largest_backlog = std::size_t{64} << 20;
constexpr auto longest_wait_for_disk = std::chrono::seconds(2);
/// A disk with less room than this would fail again at once.
constexpr std::size_t spare_room = std::size_t{64} << 10;

Result<std::uint64_t> size_of_whole_lines(const File& file, std::uint64_t size) {
  std::array<char, 16384> chunk{};
  while (size > 0) {
    const std::size_t length = std::min<std::uint64_t>(size, chunk.size());
    size -= length;
    const auto got = file.read_at(size, std::span(chunk).first(length));
    if (!got) return std::unexpected(got.error());
    const std::size_t newline = std::string_view(chunk.data(), *got).rfind('\n');
    if (newline != std::string_view::npos) return size + newline + 1;
  }
  return 0;
}

Instant time_of_first_line(const File& file) {
  std::array<char, head_size> text{};
  const auto head = parse_head({text.data(), file.read_at(0, text).value_or(0)});
  return head ? parse_instant(head->time).value_or(never) : never;
}

}  // namespace

Appender::Appender(std::filesystem::path directory, const End& end, const Clock& clock)
    : directory_(std::move(directory)), clock_(clock), synced_seq_(end.next_seq), numbering_(end.next_seq, end.time) {}

Result<std::uint64_t> Appender::open() {
  const auto segments = list_segments(directory_);
  if (!segments) return std::unexpected(segments.error());
  const bool continues = !segments->empty() && !segments->back().compressed;
  auto file =
      File::open(continues ? segments->back().path : segment_path(directory_, numbering_.next()), O_RDWR | O_CREAT);
  if (!file) return std::unexpected(file.error());
  file_ = std::move(*file);
  const auto size = file_.size();
  const auto whole = size ? size_of_whole_lines(file_, *size) : size;
  if (!whole) return std::unexpected(whole.error());
  file_size_ = *whole;
  Result<void> ready = *whole < *size ? file_.truncate(*whole) : Result<void>();
  // What a killed server wrote may still be in memory only, and is about to be signed.
  if (ready) ready = continues ? file_.sync() : sync_directory(directory_);
  if (!ready) return std::unexpected(ready.error());
  file_begun_ = time_of_first_line(file_);
  return *size - *whole;
}

std::optional<Appender::Written> Appender::append(const Batch& batch) {
  if (!writable()) return std::nullopt;
  std::unique_lock lock(mutex_);
  const auto has_room = [&] { return written_.size() < largest_backlog || !writable(); };
  if (!has_room() && !taken_.wait_for(lock, longest_wait_for_disk, has_room)) fail_locked("the disk does not keep up");
  const std::size_t start = written_.size();
  if (!writable() || !append_locked(batch)) return std::nullopt;
  return Written{numbering_.next(), written_.size() - start, file_size_, written_.size()};
}

std::uint64_t Appender::enter(const Batch& batch) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t first = numbering_.next();
  if (!writable() || !append_locked(batch)) hold_locked(batch);
  return first;
}

bool Appender::append_locked(const Batch& batch) {
  const std::size_t start = written_.size();
  const Instant now = clock_.now();
  const std::uint64_t count = numbering_.append(written_, batch.text, now);
  const std::string_view lines = std::string_view(written_).substr(start);
  if (const auto put = file_.write_at(file_size_, lines); !put) {
    refused_size_ = lines.size();
    written_.resize(start);
    // If this fails too, recovery repeats it before anything else is written.
    (void)file_.truncate(file_size_);
    fail_locked(put.error());
    return false;
  }
  if (file_size_ == 0) file_begun_ = now;
  file_size_ += lines.size();
  numbering_.advance(count);
  return true;
}

void Appender::hold_locked(const Batch& batch) {
  const std::uint64_t count = numbering_.append(held_, batch.text, clock_.now());
  numbering_.advance(count);
  held_count_ += count;
}

bool Appender::sync(std::uint64_t next_seq) {
  const std::lock_guard sync_lock(sync_mutex_);
  std::unique_lock lock(mutex_);
  const std::uint64_t written_seq = numbering_.next() - held_count_;
  if (synced_seq_ >= std::min(next_seq, written_seq)) return true;
  const std::size_t written_size = written_.size();
  const std::uint64_t file_size = file_size_;
  // Linux marks pages clean when their write-back fails, so only writing them again makes a second sync mean anything.
  const std::string again = sync_failed_ ? written_.substr(synced_size_) : std::string();
  lock.unlock();

  Result<void> done = check_intact(file_size);
  if (done) done = file_.write_at(file_size - again.size(), again);
  if (done) done = file_.sync();

  lock.lock();
  sync_failed_ = !done;
  if (!done) {
    fail_locked(done.error());
    return false;
  }
  synced_seq_ = written_seq;
  synced_size_ = written_size;
  return true;
}

/// Records that go to a file which was removed or emptied under the server are as good as unwritten.
Result<void> Appender::check_intact(std::uint64_t size) const {
  struct stat status{};
  if (::fstat(file_.descriptor(), &status) != 0) return file_error("examine", file_.path());
  // The next write brings an emptied file back to its size, with a hole in front.
  std::array<char, 1> first{};
  const bool emptied = size > 0 && (file_.read_at(0, first).value_or(0) == 0 || first[0] != '{');
  if (status.st_nlink > 0 && !emptied) return {};
  return std::unexpected(fmt::format("{} was removed or emptied by another program", file_.path().native()));
}

void Appender::take_synced(std::string& lines) {
  const std::lock_guard sync_lock(sync_mutex_);
  const std::lock_guard lock(mutex_);
  lines.assign(written_, synced_size_);
  lines.swap(written_);
  lines.resize(std::exchange(synced_size_, 0));
  taken_.notify_all();
}

Result<bool> Appender::rotate_if(std::uint64_t size, Instant oldest) {
  const std::lock_guard sync_lock(sync_mutex_);
  std::unique_lock lock(mutex_);
  if (!writable() || file_size_ == 0 || (file_size_ < size && file_begun_ >= oldest)) return false;
  // A power cut must not leave a new file behind an incomplete one. Little is left to sync: the caller just has.
  if (synced_seq_ < numbering_.next()) {
    if (auto synced = file_.sync(); !synced) {
      sync_failed_ = true;
      fail_locked(synced.error());
      return std::unexpected(synced.error());
    }
    synced_seq_ = numbering_.next();
    synced_size_ = written_.size();
  }
  auto file = File::open(segment_path(directory_, numbering_.next()), O_RDWR | O_CREAT | O_EXCL);
  if (!file) return std::unexpected(file.error());
  file_ = std::move(*file);
  file_size_ = 0;
  lock.unlock();
  if (const auto synced = sync_directory(directory_); !synced) {
    fail(synced.error());
    return std::unexpected(synced.error());
  }
  return true;
}

void Appender::fail(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  fail_locked(cause);
}

void Appender::fail_locked(const std::string& cause) {
  if (!writable_.exchange(false)) return;
  failure_ = cause;
  failed_at_ = clock_.now();
  taken_.notify_all();
}

Progress Appender::progress(std::uint64_t signed_count) const {
  const std::lock_guard lock(mutex_);
  const std::string_view unsynced = std::string_view(written_).substr(synced_size_);
  const auto oldest = parse_head((unsynced.empty() ? std::string_view(held_) : unsynced).substr(0, head_size));
  const auto since = oldest ? parse_instant(oldest->time) : std::nullopt;
  return {.written = numbering_.next() - held_count_,
          .unsigned_count = numbering_.next() - signed_count,
          .lag = since ? std::max(clock_.now() - *since, Duration()) : Duration()};
}

std::string Appender::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

/// Tries the disk with a file of its own, at the log's offset so that a limit on the size of files shows too.
Result<void> Appender::probe(std::uint64_t offset, std::size_t size) const {
  const auto file = File::open(directory_ / "probe", O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  if (!file) return std::unexpected(file.error());
  ::unlink(file->path().c_str());
  if (auto written = file->write_at(offset, std::string(size, '\n')); !written) return written;
  return file->sync();
}

bool Appender::recover() {
  if (!sync()) return false;
  std::unique_lock lock(mutex_);
  const std::uint64_t file_size = file_size_;
  const std::size_t needed = std::max(held_.size(), refused_size_) + spare_room;
  lock.unlock();
  if (!check_intact(file_size) || !probe(file_size, needed)) return false;

  lock.lock();
  const Duration outage = clock_.now() - failed_at_;
  const std::string detail = fmt::format("the log was not writable for {}: {}", format_duration(outage), failure_);
  if (!write_held_locked(
          make_record("server", {{"event", "recovered"}, {"detail", detail}, {"outage_ms", outage.count()}}))) {
    return false;
  }
  refused_size_ = 0;
  writable_ = true;
  return true;
}

std::uint64_t Appender::write_held() {
  const std::lock_guard lock(mutex_);
  if (held_count_ > 0) write_held_locked({});
  return held_count_;
}

bool Appender::write_held_locked(const Batch& last) {
  if (!file_.truncate(file_size_)) return false;
  if (!file_.write_at(file_size_, held_)) {
    (void)file_.truncate(file_size_);
    return false;
  }
  if (file_size_ == 0) file_begun_ = clock_.now();
  file_size_ += held_.size();
  written_ += std::exchange(held_, {});
  held_count_ = 0;
  return append_locked(last);
}

}  // namespace hallpass::audit
