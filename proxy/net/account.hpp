#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "grants/reason.hpp"

// What tasks make the server hold. A holder keeps a Charge on its family's Account, which draws on the server's
// Capacity. All are counters that any thread may use, without a lock.
namespace hallpass::net {

inline constexpr std::size_t kibibyte = 1024;
inline constexpr std::size_t mebibyte = 1024 * kibibyte;

class Account;

struct Load {
  std::size_t memory = 0;  ///< Bytes of this process.
  std::size_t kernel = 0;  ///< Bytes in sockets and pipes.
  std::size_t descriptors = 0;
  std::size_t elsewhere = 0;  ///< Bytes that another holder is charged for, and that this one's end would free.

  friend Load operator+(const Load& a, const Load& b) {
    return {a.memory + b.memory, a.kernel + b.kernel, a.descriptors + b.descriptors, a.elsewhere + b.elsewhere};
  }
};

/// What a holder is asked to do while it adds up its load.
struct Weighing {
  bool frugal = false;   ///< Keep buffers small from now on.
  bool measure = false;  ///< Ask the kernel what it holds, which costs a system call for each socket.
  const std::shared_ptr<Account>* payer = nullptr;  ///< For what a socket still has to send when it is closed.
};

struct Totals {
  std::atomic<std::size_t> memory{0};
  std::atomic<std::size_t> kernel{0};
  std::atomic<std::size_t> descriptors{0};

  /// A socket costs the kernel about a page before it holds anything.
  std::size_t bytes() const { return memory + kernel + (descriptors * 4 * kibibyte); }
};

/// What the server has for all tasks together.
struct Capacity {
  std::size_t bytes = 0;
  std::size_t descriptors = 0;
  /// Has every worker look soon for what it can give back. It is cheap to repeat.
  std::function<void()> alert = [] {};
  Totals held = {};
  std::atomic<std::size_t> peak{0};  ///< Of `held.memory`, since memory last went back to the system.
};

/// The bound that keeps a request out.
struct Shortage {
  Reason reason;
  std::string_view limit;
};

/// What one family holds. Its bound is the lowest of its own for memory, four times that for the kernel's buffers, and
/// for both together twice what the server still has free. The last shrinks as the server fills, so those that hold
/// most give way first, and a newcomer finds room however many hoard (Choudhury and Hahne's dynamic thresholds).
class Account {
 public:
  // Parts of the bound.
  static constexpr double roomy = 0.4;      ///< Below it, windows may grow.
  static constexpr double tight = 0.5;      ///< Past it, buffers are kept small.
  static constexpr double full = 0.75;      ///< Past it, new requests wait, and idle connections are closed.
  static constexpr double brimming = 0.85;  ///< Past it, HTTP/2 origins wait for their replies to be taken.

  /// Must come before any other use, and may be repeated.
  void open(Capacity& server, std::size_t memory_limit);

  /// How much of its bound is used. Past 1, the connections that hold most are cut.
  /// `more` is memory that it does not hold yet.
  double fill(std::size_t more = 0) const;
  /// It holds some of the last eighth of the descriptors, and more than are free.
  bool is_short_of_descriptors() const { return crowds_last(8); }
  /// False in the last twelfth, which a burst of requests that were admitted together must not take.
  bool may_dial() const { return !crowds_last(12); }
  /// In the last sixteenth, a connection that has no permit is not kept.
  bool is_out_of_descriptors() const { return crowds_last(16); }
  /// Why no request may begin now.
  std::optional<Shortage> shortage() const;
  /// `rate_limited` if the family's own bound is the nearest, and `overloaded` if the server's is.
  Reason blame(std::size_t more = 0) const;

 private:
  friend class Charge;
  friend class Patience;
  double own_fill(std::size_t more) const;
  double server_fill(std::size_t more) const;
  bool crowds_last(std::size_t part) const;

  std::atomic<Capacity*> server_{nullptr};
  std::atomic<std::size_t> memory_limit_{0};
  Totals held_;
  std::atomic<std::size_t> freed_{0};  ///< All the memory that it has ever given back.
};

/// How long to wait for an account to have room: while its transfers move, within a bound.
class Patience {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// `standstill`: for how long nothing may move.
  Patience(const Account& account, Time now, std::chrono::milliseconds standstill);
  bool lasts(const Account& account, Time now);

 private:
  std::chrono::milliseconds standstill_;
  Time began_;
  Time moved_;
  std::size_t freed_;
};

/// One holder's part of an account, which goes back when it is destroyed. Without an account it counts nothing.
class Charge {
 public:
  Charge() = default;
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { set({}); }

  void move_to(std::shared_ptr<Account> account);
  /// Never fails: the bytes are there already. Callers keep to the bound by what `fill` says.
  void set(const Load& load);

  const std::shared_ptr<Account>& account() const { return account_; }
  double fill() const { return account_ ? account_->fill() : 0; }
  const Load& load() const { return load_; }

 private:
  std::shared_ptr<Account> account_;
  Load load_;
};

}  // namespace hallpass::net
