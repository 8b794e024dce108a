#include "proxy/gate/journal.hpp"

#include <utility>

namespace hallpass {
namespace {

constexpr Duration note_delay{5};
constexpr Duration retry_delay{100};
constexpr std::size_t write_early_at = std::size_t{256} * 1024;
constexpr std::size_t max_backlog = std::size_t{16} * 1024 * 1024;

}  // namespace

Journal::~Journal() { flush(); }

void Journal::write(const Ruling& ruling, Ticket& ticket) {
  add_record(awaited_, ruling, log_);
  tickets_.push_back(ticket);
  loop_.wake_last(*this);
}

void Journal::note(const Ruling& ruling) {
  if (make_room()) add_record(noted_, ruling, log_);
}

void Journal::note(const audit::CloseRecord& record) {
  if (make_room()) audit::add(noted_, record);
}

bool Journal::make_room() {
  if (noted_.text.size() >= write_early_at && log_.writable()) flush();
  if (!timer_.running()) timer_.start(loop_, note_delay);
  if (noted_.text.size() < max_backlog) return true;
  ++dropped_;
  return false;
}

void Journal::flush() {
  if (noted_.empty() && awaited_.empty()) return;
  const std::size_t noted_size = noted_.text.size();
  noted_.text += awaited_.text;
  noted_.count += awaited_.count;
  const bool written = log_.write(noted_);
  if (written) {
    noted_.clear();
    if (dropped_ > 0) {
      log_.enter(audit::server_record("records_dropped", std::to_string(std::exchange(dropped_, 0)) +
                                                             " records of ended connections did not fit in memory"));
    }
  } else {
    // The requests that waited are refused, so their records must never appear.
    noted_.text.resize(noted_size);
    noted_.count -= awaited_.count;
    timer_.start(loop_, retry_delay);
  }
  awaited_.clear();
  tickets_.clear_and_dispose([&](Ticket* ticket) {
    ticket->written_ = written;
    loop_.wake(ticket->waiter_);
  });
}

}  // namespace hallpass
