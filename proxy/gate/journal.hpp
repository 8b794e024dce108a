#pragma once

#include <boost/intrusive/list.hpp>

#include "proxy/gate/ruling.hpp"
#include "proxy/net/loop.hpp"

namespace hallpass {

/// One worker's records, handed to the log in batches and in the order in which they were made. It never waits.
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
    std::uint64_t batch_end_ = 0;
    bool written_ = false;
    bool needs_close_ = false;
  };

  /// What an allow has led to.
  class Account : public boost::intrusive::list_base_hook<net::AutoUnlink> {
   public:
    virtual audit::CloseRecord so_far() const = 0;

   protected:
    ~Account() = default;
  };

  Journal(net::Loop& loop, audit::Log& log) : loop_(loop), log_(log) {}
  ~Journal() override;

  /// Wakes the ticket's waiter once the record is written, or the log has failed. Then the record may still appear.
  void write(const Ruling& ruling, Ticket& ticket);
  /// Records the end of an allow that has a place in the log, whether or not it was written in time; else nothing.
  void close(Ticket& ticket, const Account& account);
  /// Tells the log within a second how far the account has come, in case of a crash.
  void moved(Account& account) {
    if (!account.is_linked()) follow(account);
  }

  /// Records a denial that nothing waits for.
  void note(const Ruling& ruling);
  void flush();

 private:
  template <class T>
  using List = boost::intrusive::list<T, boost::intrusive::constant_time_size<false>>;

  void wake() override;
  void flush_soon();
  void answer(std::uint64_t batch_end);
  void follow(Account& account);
  void note_progress();

  net::Loop& loop_;
  audit::Log& log_;
  audit::Batch batch_;
  List<Ticket> gathering_;  ///< Those of `batch_`.
  List<Ticket> entered_;
  net::SteadyTime gathering_since_;
  bool has_gathered_ = false;  ///< A ticket has come since the last `wake`.
  net::Timer flush_timer_{*this};
  std::uint64_t dropped_ = 0;
  List<Account> moved_;
  net::Timer progress_timer_{*this};
};

}  // namespace hallpass
