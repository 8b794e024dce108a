#include "audit/write/appender.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "base/system.hpp"

namespace hallpass::audit {
namespace {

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

}  // namespace

Appender::Appender(std::filesystem::path directory, Backlog& backlog)
    : directory_(std::move(directory)), backlog_(backlog), synced_seq_(backlog.next()), written_seq_(synced_seq_) {}

Result<std::uint64_t> Appender::open() {
  const auto segments = list_segments(directory_);
  if (!segments) return std::unexpected(segments.error());
  const bool continues = !segments->empty() && !segments->back().compressed;
  auto file = File::open(continues ? segments->back().path : segment_path(directory_, written_seq_), O_RDWR | O_CREAT);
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
  std::array<char, head_size> first{};
  file_begun_ = time_of({first.data(), file_.read_at(0, first).value_or(0)});
  return *size - *whole;
}

std::uint64_t Appender::write(bool durably) {
  std::unique_lock write_lock(write_mutex_);
  const bool written = backlog_.writable() && write_all();
  const std::uint64_t seq = written_seq_;
  const std::uint64_t size = file_size_;
  write_lock.unlock();
  if (written && durably) sync();
  if (written && !durably) backlog_.acknowledge(seq);
  return size;
}

/// What has failed before goes first and alone, so that the backlog keeps showing how much waits behind it.
bool Appender::write_all() {
  if (!write_taken()) return false;
  std::unique_lock lock(mutex_);
  taken_seq_ = backlog_.take(taken_);
  lock.unlock();
  return write_taken();
}

bool Appender::write_taken() {
  if (taken_.empty()) return true;
  Result<void> put = is_torn_ ? file_.truncate(file_size_) : Result<void>();
  if (put) put = file_.write_at(file_size_, taken_);
  is_torn_ = !put && !file_.truncate(file_size_);
  if (!put) {
    backlog_.fail(put.error());
    return false;
  }
  const std::lock_guard lock(mutex_);
  if (file_size_ == 0) file_begun_ = time_of(taken_);
  file_size_ += taken_.size();
  written_seq_ = taken_seq_;
  written_ += taken_;
  taken_.clear();
  return true;
}

bool Appender::sync() {
  const std::lock_guard sync_lock(sync_mutex_);
  std::unique_lock lock(mutex_);
  const std::uint64_t written_seq = written_seq_;
  if (synced_seq_ == written_seq) return true;
  const std::size_t written_size = written_.size();
  const std::uint64_t file_size = file_size_;
  // Linux marks pages clean when their write-back fails, so only writing them again makes a second sync mean anything.
  const std::string again = sync_failed_ ? written_.substr(synced_size_) : std::string();
  lock.unlock();

  Result<void> done = check_intact(file_size);
  if (done) done = file_.write_at(file_size - again.size(), again);
  if (done) done = file_.sync();
  if (done && !is_name_synced_) done = sync_directory(directory_);
  sync_failed_ = !done;
  if (!done) {
    backlog_.fail(done.error());
    return false;
  }
  is_name_synced_ = true;
  synced_seq_ = written_seq;
  lock.lock();
  synced_size_ = written_size;
  lock.unlock();
  backlog_.acknowledge(written_seq);
  return true;
}

/// Records that go to a file which was removed or emptied under the server are as good as unwritten.
Result<void> Appender::check_intact(std::uint64_t size) const {
  struct stat status{};
  if (::fstat(file_.descriptor(), &status) != 0) return system_fault("examine", file_.path());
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
}

std::size_t Appender::unsealed_size() const {
  const std::lock_guard lock(mutex_);
  return written_.size();
}

Result<bool> Appender::rotate_if(std::uint64_t size, Instant oldest) {
  std::unique_lock lock(mutex_);
  if (!backlog_.writable() || file_size_ == 0 || (file_size_ < size && file_begun_ >= oldest)) return false;
  lock.unlock();
  const std::lock_guard write_lock(write_mutex_);
  // A power cut must not leave a new file behind an incomplete one. Little is left to sync: the caller just has.
  if (!backlog_.writable() || !sync()) return false;
  const std::lock_guard sync_lock(sync_mutex_);
  auto file = File::open(segment_path(directory_, written_seq_), O_RDWR | O_CREAT | O_EXCL);
  if (!file) return std::unexpected(file.error());
  file_ = std::move(*file);
  is_name_synced_ = false;
  const std::lock_guard size_lock(mutex_);
  file_size_ = 0;
  return true;
}

Progress Appender::progress(std::uint64_t signed_count, Instant now) const {
  const std::lock_guard lock(mutex_);
  const Instant oldest =
      std::min({time_of(std::string_view(written_).substr(synced_size_)), time_of(taken_), time_of(backlog_.front())});
  return {
      .written = written_seq_, .unsigned_count = backlog_.next() - signed_count, .lag = now - std::min(now, oldest)};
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
  const std::lock_guard write_lock(write_mutex_);
  const std::size_t needed = taken_.size() + backlog_.size() + spare_room;
  if (!check_intact(file_size_) || !probe(file_size_, needed) || !write_all()) return false;
  backlog_.resume();
  return true;
}

std::uint64_t Appender::write_held() {
  const std::lock_guard write_lock(write_mutex_);
  write_all();
  return backlog_.next() - written_seq_;
}

}  // namespace hallpass::audit
