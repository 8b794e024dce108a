#pragma once

#include <boost/intrusive/list.hpp>

#include "proxy/gate/ruling.hpp"
#include "proxy/net/loop.hpp"

namespace hallpass {

/// One worker's records, written with one system call for each turn of its loop.
class Journal final : net::Waiter {
 public:
  /// Follows one record that something waits for.
  class Ticket : public boost::intrusive::list_base_hook<net::AutoUnlink> {
   public:
    explicit Ticket(net::Waiter& waiter) : waiter_(waiter) {}
    bool pending() const { return is_linked(); }
    bool written() const { return written_; }

   private:
    friend class Journal;
    net::Waiter& waiter_;
    bool written_ = false;
  };

  Journal(net::Loop& loop, audit::Log& log) : loop_(loop), log_(log) {}
  ~Journal() override;

  /// Writes the record in this turn or never, then wakes the ticket's waiter.
  void write(const Ruling& ruling, Ticket& ticket);

  /// Records of what has already happened. They go with the next write, and outlast a failed one.
  void note(const Ruling& ruling);
  void note(const audit::CloseRecord& record);

  void flush();
  /// Writes now if any record is being waited for.
  void settle() {
    if (!awaited_.empty()) flush();
  }

 private:
  void wake() override { flush(); }
  bool make_room();

  net::Loop& loop_;
  audit::Log& log_;
  audit::Batch noted_;
  audit::Batch awaited_;
  boost::intrusive::list<Ticket, boost::intrusive::constant_time_size<false>> tickets_;
  net::Timer timer_{*this};
  std::uint64_t dropped_ = 0;
};

}  // namespace hallpass
