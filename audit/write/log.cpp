#include "audit/write/log.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "audit/record/records.hpp"
#include "audit/write/appender.hpp"
#include "audit/write/echo.hpp"
#include "audit/write/retention.hpp"
#include "audit/write/sealer.hpp"
#include "audit/write/unfinished.hpp"
#include "base/diagnostics.hpp"
#include "base/quiet_thread.hpp"
#include "base/system.hpp"

namespace hallpass::audit {
namespace {

using Steady = std::chrono::steady_clock;

constexpr Duration usual_round = std::chrono::milliseconds(100);
constexpr Duration longest_round = std::chrono::milliseconds(500);
constexpr Duration checkpoint_interval = std::chrono::seconds(1);
constexpr Duration tidy_interval = std::chrono::minutes(1);
constexpr Duration longest_file_age = std::chrono::days(1);
constexpr std::size_t unsealed_that_wakes = std::size_t{4} << 20;
constexpr std::size_t most_unsealed = std::size_t{64} << 20;

Result<File> lock_directory(const std::filesystem::path& directory) {
  if (const auto made = make_directory(directory); !made) return std::unexpected(made.error());
  auto lock = File::open(directory, O_RDONLY | O_DIRECTORY);
  if (lock && ::flock(lock->descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return system_fault("lock", directory);
    return std::unexpected(
        fmt::format("another hallpass is writing to {}; stop it, or use another state directory", directory.native()));
  }
  return lock;
}

std::unexpected<std::string> cannot_continue(const std::filesystem::path& directory, const std::string& fault) {
  if (!file_exists(directory / "checkpoint") && list_segments(directory).value_or(std::vector<Segment>()).empty()) {
    return std::unexpected("cannot begin the audit log: " + fault);
  }
  return std::unexpected(
      fmt::format("cannot continue the audit log: {}\n`hallpass audit verify` tells more. Restore what is missing from "
                  "a backup, or move {} aside, as evidence, to begin a new log.",
                  fault, directory.native()));
}

}  // namespace

struct Log::State {
  State(File locked, const End& end, const Clock& time)
      : directory(std::move(locked)),
        clock(time),
        run_start(end.next_seq),
        backlog(end, time),
        appender(directory.path(), backlog),
        sealer(directory.path()),
        unfinished(directory.path()) {}

  Result<void> record_start();
  void write();
  void run();
  void tidy(Log& log);
  void wake();
  void want_tidying();
  bool round(bool must_seal);
  void follow_key(const LogOptions& current);
  void rotate(const LogOptions& current);
  void pass_on(const LogOptions& current);
  bool seal();

  const File directory;
  const Clock& clock;
  const std::uint64_t run_start;
  Backlog backlog;
  Appender appender;
  Sealer sealer;
  Unfinished unfinished;
  std::atomic<bool> sync_always{false};
  std::atomic<std::uint64_t> file_size{0};
  std::atomic<bool> woken{false};
  std::atomic<std::uint64_t> shipped{UINT64_MAX};

  std::mutex mutex;  ///< Never held across I/O.
  std::condition_variable passed_on;
  std::condition_variable round_due;
  std::condition_variable tidying_due;
  LogOptions options;
  std::map<decltype(DecisionId::characters), CloseRecord> progress;
  std::vector<std::string> unsettled;
  bool reconfigured = false;
  bool tidying_wanted = false;
  std::stop_source stop;

  std::mutex round_mutex;
  std::string lines;
  std::optional<Echo> echo;
  Steady::time_point sealed_at;
  bool key_may_differ = false;
  Complaint outage;
  Complaint rotation;
  Complaint key_change;
  Complaint saving;

  std::vector<std::thread> threads;
};

Result<void> Log::State::record_start() {
  const auto torn = appender.open();
  if (!torn) return std::unexpected(torn.error());
  if (*torn > 0) {
    backlog.enter(server_record("torn_line_cut", fmt::format("cut {} bytes of an unfinished line", *torn)));
  }
  // They lay unprotected while no server ran, which an auditor must be able to see.
  if (const std::uint64_t count = sealer.unsigned_count(); count > 0) {
    backlog.enter(server_record(
        "signed_late",
        fmt::format("records {} to {} were not signed by the run that wrote them", run_start - count, run_start - 1)));
  }
  auto left = unfinished.recover(run_start);
  if (!left) return cannot_continue(directory.path(), left.error());
  unsettled = std::move(left->unsettled);
  if (!left->closes.empty()) backlog.enter(left->closes);
  appender.write(false);
  return {};
}

void Log::State::wake() {
  if (woken.exchange(true)) return;
  const std::lock_guard lock(mutex);
  round_due.notify_all();
}

void Log::State::want_tidying() {
  const std::lock_guard lock(mutex);
  tidying_wanted = true;
  tidying_due.notify_all();
}

/// Whatever is entered during one write goes with the next.
void Log::State::write() {
  for (std::uint64_t size = 0; backlog.await_lines();) {
    const std::uint64_t before = std::exchange(size, appender.write(sync_always));
    // A rotation that keeps failing must not make the other thread spin.
    const bool filled = size >= file_size && (before < file_size || before > size);
    if (!filled && appender.unsealed_size() < unsealed_that_wakes) continue;
    wake();
    std::unique_lock lock(mutex);
    passed_on.wait(lock, [&] { return stop.stop_requested() || appender.unsealed_size() < most_unsealed; });
  }
}

void Log::State::run() {
  std::unique_lock lock(mutex);
  while (true) {
    const Duration period = backlog.writable() ? options.sync.value_or(usual_round) : usual_round;
    round_due.wait_for(lock, std::clamp(period, Duration(1), longest_round),
                       [&] { return stop.stop_requested() || woken.exchange(false); });
    if (stop.stop_requested()) return;
    lock.unlock();
    round(false);
    lock.lock();
  }
}

/// Has a thread of its own, because compressing a file takes longer than a record may wait for its checkpoint.
void Log::State::tidy(Log& log) {
  Retention retention(log, unfinished, directory.path(), clock, run_start);
  Complaint complaint;
  std::unique_lock lock(mutex);
  while (true) {
    tidying_due.wait_for(lock, tidy_interval, [&] { return stop.stop_requested() || tidying_wanted; });
    if (stop.stop_requested()) return;
    tidying_wanted = false;
    const LogOptions current = options;
    lock.unlock();
    complaint.follow(retention.tidy(current, stop.get_token()));
    lock.lock();
  }
}

bool Log::State::round(bool must_seal) {
  const std::lock_guard round_lock(round_mutex);
  std::unique_lock lock(mutex);
  const LogOptions current = options;
  if (std::exchange(reconfigured, false)) key_may_differ = true;
  // Taken before the sync, so that their decisions are among what is passed on.
  const auto moved = std::exchange(progress, {});
  lock.unlock();
  if (!backlog.writable()) {
    outage.raise("requests are refused until the audit log is writable: " + backlog.failure());
    if (seal() && appender.recover()) outage.settle("the audit log is writable again");
  }
  follow_key(current);
  if (must_seal) appender.write(sync_always);
  const bool synced = appender.sync();
  rotate(current);
  pass_on(current);
  for (const auto& [id, connection] : moved) unfinished.note(connection);
  backlog.writable() ? saving.follow(unfinished.save()) : unfinished.start_afresh();
  const bool changing_key = sealer.is_changing_key();
  if (must_seal || changing_key || Steady::now() - sealed_at >= checkpoint_interval) seal();
  if (changing_key) follow_key(current);
  return synced && backlog.writable();
}

void Log::State::follow_key(const LogOptions& current) {
  const KeyPaths keys(directory.path(), current.key_file);
  if (!backlog.writable() || sealer.is_changing_key()) return;
  if (!std::exchange(key_may_differ, false) && !(keys.wanted == keys.own && file_exists(keys.next))) return;
  const auto followed = sealer.follow_key(keys, [&](const Batch& record) { return backlog.enter(record); });
  followed ? key_change.settle() : key_change.raise("the audit log keeps its present key: " + followed.error());
}

void Log::State::rotate(const LogOptions& current) {
  // Only closed files are pruned, so a quiet log has to close them by age.
  const Instant oldest = current.keep ? clock.now() - std::min(*current.keep, longest_file_age) : Instant::min();
  const auto rotated = appender.rotate_if(current.file_size, oldest);
  rotated ? rotation.settle() : rotation.raise(rotated.error());
  if (!rotated.value_or(false)) return;
  unfinished.start_afresh();
  want_tidying();
}

void Log::State::pass_on(const LogOptions& current) {
  appender.take_synced(lines);
  {
    const std::lock_guard lock(mutex);
    passed_on.notify_all();
  }
  sealer.add(lines);
  unfinished.follow(lines);
  if (!current.to_stdout) return;
  if (!echo) echo.emplace(STDOUT_FILENO);
  echo->offer(lines);
  if (const std::uint64_t dropped = echo->take_dropped(); dropped > 0) {
    const std::string detail = fmt::format("{} records were not printed, because stdout was not read", dropped);
    backlog.enter(server_record("stdout_dropped", detail));
  }
}

/// A log that cannot be signed stops as one that cannot be written does.
bool Log::State::seal() {
  if (sealer.unsigned_count() == 0) return true;
  sealed_at = Steady::now();
  const auto sealed = sealer.seal();
  if (!sealed) backlog.fail(sealed.error());
  return sealed.has_value();
}

Result<std::unique_ptr<Log>> Log::open(const std::filesystem::path& directory, const LogOptions& options,
                                       const Clock& clock) {
  auto lock = lock_directory(directory);
  if (!lock) return std::unexpected(lock.error());
  if (!options.key_file.empty()) {
    if (const auto key = SigningKey::load(options.key_file); !key) return std::unexpected(key.error());
  }
  const auto end = find_end(directory);
  if (!end) return cannot_continue(directory, end.error());
  auto state = std::make_unique<State>(std::move(*lock), *end, clock);
  if (const auto opened = state->sealer.open(KeyPaths(directory, options.key_file), *end); !opened) {
    return cannot_continue(directory, opened.error());
  }
  if (const auto started = state->record_start(); !started) return std::unexpected(started.error());
  if (options.is_shipped) state->shipped = 0;
  std::unique_ptr<Log> log(new Log(std::move(state)));
  log->reconfigure(options);
  State* self = log->state_.get();
  self->threads.push_back(quiet_thread("audit-write", [self] { self->write(); }));
  self->threads.push_back(quiet_thread("audit-watch", [self] { self->backlog.watch(); }));
  self->threads.push_back(quiet_thread("audit", [self] { self->run(); }));
  self->threads.push_back(quiet_thread("audit-tidy", [self, whole = log.get()] { self->tidy(*whole); }));
  return log;
}

Log::Log(std::unique_ptr<State> state) : state_(std::move(state)) {}

Log::~Log() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->stop.request_stop();
    state_->round_due.notify_all();
    state_->tidying_due.notify_all();
    state_->passed_on.notify_all();
  }
  state_->backlog.close();
  for (std::thread& thread : state_->threads) thread.join();
  flush();
  // The first round can leave records: those held for a disk without room to spare, and its own about stdout.
  const std::uint64_t lost = state_->appender.write_held();
  state_->unfinished.start_afresh();
  flush();
  if (lost > 0) Complaint().raise(fmt::format("{} audit records are lost: {}", lost, state_->backlog.failure()));
}

std::uint64_t Log::enter(const Batch& batch) { return state_->backlog.enter(batch); }

void Log::when_written(std::function<void()> done) { state_->backlog.when_written(std::move(done)); }

bool Log::is_written(std::uint64_t seq) const { return state_->backlog.acknowledged() >= seq; }

void Log::note_progress(std::span<const CloseRecord> connections) {
  const std::lock_guard lock(state_->mutex);
  for (const CloseRecord& connection : connections) state_->progress[connection.decision.characters] = connection;
}

void Log::set_unsettled(bool unsettled) {
  unsettled ? state_->unfinished.unsettle_from(state_->backlog.next()) : state_->unfinished.settle();
}

std::vector<std::string> Log::take_unsettled() {
  const std::lock_guard lock(state_->mutex);
  return std::exchange(state_->unsettled, {});
}

bool Log::writable() const { return state_->backlog.writable(); }

bool Log::is_overflowing() const { return !writable() && state_->backlog.is_long(); }

Progress Log::progress() const {
  const std::uint64_t signed_count = state_->sealer.signed_count();
  return state_->appender.progress(signed_count, state_->clock.now());
}

void Log::reconfigure(const LogOptions& options) {
  {
    const std::lock_guard lock(state_->mutex);
    state_->options = options;
    state_->sync_always = !options.sync;
    state_->file_size = options.file_size;
    state_->reconfigured = true;
  }
  state_->want_tidying();
}

bool Log::flush() { return state_->round(true); }

Seal Log::seal() const { return state_->sealer.latest(); }

void Log::set_shipped(std::uint64_t seq) { state_->shipped = seq; }

std::uint64_t Log::shipped() const { return state_->shipped; }

Result<std::vector<std::string>> Log::consistency_proof(std::uint64_t from, std::uint64_t to) const {
  const auto proof = state_->sealer.consistency_proof(from, to);
  if (!proof) return std::unexpected(proof.error());
  std::vector<std::string> texts;
  for (const Hash& hash : *proof) texts.push_back(to_base64(hash));
  return texts;
}

}  // namespace hallpass::audit
