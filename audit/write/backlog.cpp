#include "audit/write/backlog.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <boost/container/small_vector.hpp>

#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

constexpr std::size_t long_backlog = std::size_t{16} << 20;
constexpr Duration watch_interval = std::chrono::milliseconds(500);
constexpr Duration longest_hang = std::chrono::seconds(5);

}  // namespace

Backlog::Backlog(const End& end, const Clock& clock)
    : clock_(clock), acknowledged_(end.next_seq), numbering_(end.next_seq, end.time) {}

std::uint64_t Backlog::enter(const Batch& batch) {
  std::unique_lock lock(mutex_);
  const std::uint64_t first = enter_locked(batch);
  lock.unlock();
  has_lines_.notify_one();
  return first;
}

std::uint64_t Backlog::enter_locked(const Batch& batch) {
  const std::uint64_t first = numbering_.next();
  numbering_.append(lines_, batch.text, clock_.now());
  return first;
}

void Backlog::when_written(std::function<void()> done) {
  std::unique_lock lock(mutex_);
  waiters_.push_back({numbering_.next(), std::move(done)});
  release(lock, writable_ ? acknowledged_.load() : UINT64_MAX);
}

void Backlog::release(std::unique_lock<std::mutex>& lock, std::uint64_t below) {
  boost::container::small_vector<std::function<void()>, 4> released;
  for (; !waiters_.empty() && waiters_.front().below <= below; waiters_.pop_front()) {
    released.push_back(std::move(waiters_.front().done));
  }
  lock.unlock();
  for (const auto& done : released) done();
}

std::uint64_t Backlog::next() const {
  const std::lock_guard lock(mutex_);
  return numbering_.next();
}

std::size_t Backlog::size() const {
  const std::lock_guard lock(mutex_);
  return lines_.size();
}

bool Backlog::is_long() const { return size() >= long_backlog; }

std::string Backlog::front() const {
  const std::lock_guard lock(mutex_);
  return lines_.substr(0, head_size);
}

bool Backlog::await_lines() {
  std::unique_lock lock(mutex_);
  has_lines_.wait(lock, [&] { return closed_ || (writable_ && !lines_.empty()); });
  return !closed_;
}

std::uint64_t Backlog::take(std::string& lines) {
  const std::lock_guard lock(mutex_);
  lines.swap(lines_);
  return numbering_.next();
}

void Backlog::acknowledge(std::uint64_t below) {
  std::unique_lock lock(mutex_);
  acknowledged_ = std::max(acknowledged_.load(), below);
  release(lock, below);
}

void Backlog::fail(const std::string& cause) {
  std::unique_lock lock(mutex_);
  if (!writable_.exchange(false)) return;
  failure_ = cause;
  failed_at_ = clock_.now();
  release(lock, UINT64_MAX);
}

std::string Backlog::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Backlog::resume() {
  const std::lock_guard lock(mutex_);
  const Duration outage = clock_.now() - failed_at_;
  const std::string detail = fmt::format("the log was not writable for {}: {}", format_duration(outage), failure_);
  enter_locked(make_record("server", {{"event", "recovered"}, {"detail", detail}, {"outage_ms", outage.count()}}));
  writable_ = true;
  has_lines_.notify_one();
}

void Backlog::watch() {
  // Counted in rounds, so that a process which was stopped for a while does not blame its disk.
  Duration hang{};
  for (std::unique_lock lock(mutex_); !closed_;) {
    const std::uint64_t before = acknowledged_;
    const bool was_waiting = writable_ && before < numbering_.next();
    closing_.wait_for(lock, watch_interval, [&] { return closed_; });
    hang = was_waiting && writable_ && acknowledged_ == before ? hang + watch_interval : Duration();
    if (hang < (lines_.size() < long_backlog ? longest_hang : watch_interval)) continue;
    lock.unlock();
    fail("the disk does not keep up");
    spdlog::error("the audit log's disk has taken no record for {}", format_duration(hang));
    lock.lock();
  }
}

void Backlog::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  has_lines_.notify_all();
  closing_.notify_all();
}

}  // namespace hallpass::audit
