#include "audit/log.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "audit/appender.hpp"
#include "audit/diagnostics.hpp"
#include "audit/echo.hpp"
#include "audit/quiet_thread.hpp"
#include "audit/records.hpp"

namespace hallpass::audit {
namespace {

constexpr Duration usual_round = std::chrono::milliseconds(100);
constexpr Duration longest_round = std::chrono::milliseconds(500);
constexpr std::size_t backlog_that_wakes = std::size_t{4} << 20;

Result<File> lock_directory(const std::filesystem::path& directory) {
  if (const auto made = make_directory(directory); !made) return std::unexpected(made.error());
  auto lock = File::open(directory, O_RDONLY | O_DIRECTORY);
  if (lock && ::flock(lock->descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return file_error("lock", directory);
    return std::unexpected(
        fmt::format("another hallpass is writing to {}; stop it, or use another state directory", directory.native()));
  }
  return lock;
}

}  // namespace

struct Log::State {
  State(File locked, const End& end, const Clock& time)
      : directory(std::move(locked)), clock(time), appender(directory.path(), end, time) {}

  void run();
  void wake();
  bool round();
  void pass_on(const LogOptions& current);
  LogOptions current_options();

  const File directory;
  const Clock& clock;
  Appender appender;
  std::atomic<bool> sync_always{false};
  std::atomic<std::uint64_t> file_size{0};
  std::atomic<bool> woken{false};

  std::mutex mutex;
  std::condition_variable changed;
  LogOptions options;
  bool stopping = false;

  std::mutex round_mutex;
  std::string lines;
  std::optional<Echo> echo;
  Complaint outage;
  Complaint rotation;

  std::thread thread;
};

LogOptions Log::State::current_options() {
  const std::lock_guard lock(mutex);
  return options;
}

void Log::State::wake() {
  if (woken.exchange(true)) return;
  const std::lock_guard lock(mutex);
  changed.notify_all();
}

void Log::State::run() {
  std::unique_lock lock(mutex);
  while (true) {
    const Duration period = appender.writable() ? options.sync.value_or(usual_round) : usual_round;
    changed.wait_for(lock, std::clamp(period, Duration(1), longest_round), [&] { return stopping || woken; });
    if (stopping) return;
    lock.unlock();
    round();
    woken = false;
    lock.lock();
  }
}

bool Log::State::round() {
  const std::lock_guard lock(round_mutex);
  const LogOptions current = current_options();
  if (!appender.writable()) {
    outage.raise("requests are refused until the audit log is writable: " + appender.failure());
    if (appender.recover()) outage.settle("the audit log is writable again");
  }
  const bool synced = appender.sync();
  rotation.follow(appender.rotate_if(current.file_size, Instant::min()));
  pass_on(current);
  return synced && appender.writable();
}

void Log::State::pass_on(const LogOptions& current) {
  appender.take_synced(lines);
  if (!current.to_stdout) return;
  if (!echo) echo.emplace(STDOUT_FILENO);
  echo->offer(lines);
  if (const std::uint64_t dropped = echo->take_dropped(); dropped > 0) {
    const std::string detail = fmt::format("{} records were not printed, because stdout was not read", dropped);
    appender.enter(server_record("stdout_dropped", detail));
  }
}

Result<std::unique_ptr<Log>> Log::open(const std::filesystem::path& directory, const LogOptions& options,
                                       const Clock& clock) {
  auto lock = lock_directory(directory);
  if (!lock) return std::unexpected(lock.error());
  const auto end = find_end(directory);
  if (!end) return std::unexpected(end.error());
  auto state = std::make_unique<State>(std::move(*lock), *end, clock);
  const auto torn = state->appender.open();
  if (!torn) return std::unexpected(torn.error());
  if (*torn > 0) {
    state->appender.enter(server_record("torn_line_cut", fmt::format("cut {} bytes of an unfinished line", *torn)));
  }
  std::unique_ptr<Log> log(new Log(std::move(state)));
  log->reconfigure(options);
  log->state_->thread = quiet_thread("audit", [running = log->state_.get()] { running->run(); });
  return log;
}

Log::Log(std::unique_ptr<State> state) : state_(std::move(state)) {}

Log::~Log() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopping = true;
    state_->changed.notify_all();
  }
  if (state_->thread.joinable()) state_->thread.join();
  if (const std::uint64_t lost = state_->appender.write_held(); lost > 0) {
    Complaint().raise(fmt::format("{} audit records are lost: {}", lost, state_->appender.failure()));
  }
  flush();
}

bool Log::write(const Batch& batch) {
  if (batch.empty()) return writable();
  const auto written = state_->appender.append(batch);
  if (!written) return false;
  // Only the write that crosses the size wakes the thread, so a rotation that keeps failing does not spin.
  const std::uint64_t limit = state_->file_size;
  const bool filled = written->file_size >= limit && written->file_size - written->size < limit;
  if (filled || written->backlog >= backlog_that_wakes) state_->wake();
  return !state_->sync_always || state_->appender.sync(written->next_seq);
}

std::uint64_t Log::enter(const Batch& batch) {
  const std::uint64_t first = state_->appender.enter(batch);
  if (state_->sync_always && writable()) state_->appender.sync(first + batch.count);
  return first;
}

bool Log::writable() const { return state_->appender.writable(); }

void Log::reconfigure(const LogOptions& options) {
  const std::lock_guard lock(state_->mutex);
  state_->options = options;
  state_->sync_always = !options.sync;
  state_->file_size = options.file_size;
}

bool Log::flush() { return state_->round(); }

}  // namespace hallpass::audit
