#include "proxy/gate/journal.hpp"

#include <utility>

namespace hallpass {
namespace {

constexpr Duration note_delay{5};
constexpr Duration progress_interval = std::chrono::seconds(1);
constexpr std::chrono::microseconds longest_gathering{500};

}  // namespace

Journal::~Journal() { flush(); }

void Journal::write(const Ruling& ruling, Ticket& ticket) {
  if (!log_.writable()) return;
  add_record(batch_, ruling, log_);
  ticket.needs_close_ = ruling.reason == Reason::allowed;
  if (gathering_.empty()) gathering_since_ = loop_.now();
  gathering_.push_back(ticket);
  has_gathered_ = true;
  loop_.wake_last(*this);
}

void Journal::close(Ticket& ticket, const Account& account) {
  if (!std::exchange(ticket.needs_close_, false)) return;
  audit::CloseRecord record = account.so_far();
  if (!ticket.pending() && !ticket.written()) record.end = Reason::audit_unavailable;
  audit::add(batch_, record);
  flush_soon();
}

void Journal::note(const Ruling& ruling) {
  if (log_.is_overflowing()) {
    ++dropped_;
  } else {
    add_record(batch_, ruling, log_);
  }
  flush_soon();
}

void Journal::flush_soon() {
  if (!flush_timer_.running()) flush_timer_.start(loop_, note_delay);
}

void Journal::wake() {
  if (!moved_.empty() && !progress_timer_.running()) note_progress();
  // A batch costs two wake-ups of threads, so it waits a little while each turn brings more requests.
  if (std::exchange(has_gathered_, false) && loop_.now() - gathering_since_ < longest_gathering) {
    loop_.wake_next_turn(*this);
  } else {
    flush();
  }
}

void Journal::flush() {
  if (dropped_ > 0 && log_.is_overflowing()) {
    flush_soon();
  } else if (dropped_ > 0) {
    log_.enter(audit::server_record(
        "records_dropped", std::to_string(std::exchange(dropped_, 0)) + " records of denials did not fit in memory"));
  }
  if (batch_.empty()) return;
  const std::uint64_t end = log_.enter(batch_) + batch_.count;
  batch_.clear();
  if (gathering_.empty()) return;
  for (Ticket& ticket : gathering_) ticket.batch_end_ = end;
  entered_.splice(entered_.end(), gathering_);
  if (log_.is_written(end)) return answer(end);
  // A worker's loop runs no post after its journal is gone.
  log_.when_written([this, end, post = loop_.poster()] { post([this, end] { answer(end); }); });
}

void Journal::answer(std::uint64_t batch_end) {
  while (!entered_.empty() && entered_.front().batch_end_ <= batch_end) {
    Ticket& ticket = entered_.front();
    ticket.unlink();
    ticket.written_ = log_.is_written(ticket.batch_end_);
    loop_.wake(ticket.waiter_);
  }
}

void Journal::follow(Account& account) {
  if (moved_.empty() && !progress_timer_.running()) progress_timer_.start(loop_, progress_interval);
  moved_.push_back(account);
}

void Journal::note_progress() {
  std::vector<audit::CloseRecord> progress;
  moved_.clear_and_dispose([&](const Account* account) { progress.push_back(account->so_far()); });
  log_.note_progress(progress);
}

}  // namespace hallpass
