#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/signal.hpp"
#include "base/units.hpp"

struct pg_conn;
struct pg_result;

namespace hallpass::postgres {

/// The answer to one statement, as text. NULL reads as an empty text, and as 0.
class Rows {
 public:
  std::size_t size() const;
  bool empty() const { return size() == 0; }
  std::string_view text(std::size_t row, int column) const;
  std::int64_t number(std::size_t row, int column) const;
  std::uint64_t count(std::size_t row, int column) const { return static_cast<std::uint64_t>(number(row, column)); }
  bool is_null(std::size_t row, int column) const;

 private:
  friend class Connection;
  struct Release {
    void operator()(pg_result* result) const;
  };
  std::unique_ptr<pg_result, Release> result_;
};

/// For a statement whose answer is of no interest.
template <class T>
Result<void> outcome(const Result<T>& answer) {
  return answer ? Result<void>() : std::unexpected(answer.error());
}

/// The values of $1, $2, ..., in text form.
using Parameters = std::vector<std::string>;

/// The parameter for a text[], or for an array of anything else whose items are given as text.
std::string array_of(std::span<const std::string> items);

struct Options {
  /// How long the server may be silent while it is waited for. After that the call fails and the connection is closed.
  Duration patience = std::chrono::seconds(5);
  /// While it is raised, every call fails at once. It must outlive the connection.
  const Signal* stop = nullptr;
  std::string application = "hallpass";  ///< Shown in pg_stat_activity.
  std::string prologue;                  ///< Statements that begin every session.
};

/// A connection for one thread at a time. It connects at its first use, and again at the first use after a loss,
/// except inside `transaction`. Only the look-up of the server's name is outside `patience`.
/// No error shows a password.
class Connection {
 public:
  /// `address` is a URI or a string of keywords, as libpq takes them. Of several hosts, a silent one is passed over.
  explicit Connection(std::string address, Options options = {});

  /// Runs one statement.
  Result<Rows> query(const std::string& sql, const Parameters& parameters = {});
  /// Runs statements without parameters in one round trip, and gives the answer to the last.
  Result<Rows> execute(const std::string& script);
  /// Hands over each row as row 0 as it arrives, so that a large answer is never held whole.
  Result<void> stream(const std::string& sql, const Parameters& parameters,
                      const std::function<Result<void>(const Rows&)>& each);
  /// Runs a COPY ... FROM STDIN with `data` as its whole input.
  Result<void> copy_in(const std::string& sql, std::string_view data);
  /// Commits if `work` succeeds, and else rolls back. If the connection is lost, the commit may have happened.
  Result<void> transaction(const std::function<Result<void>()>& work, const std::string& begin = "BEGIN");

  /// After LISTEN: returns at a notification, when `wake` is raised, at a loss of the connection or after `longest`.
  void await_notification(Duration longest, const Signal& wake);
  /// The payloads, where there is one, of the notifications that have come since the last call.
  std::vector<std::string> take_payloads();

  bool is_open() const { return connection_ != nullptr; }
  /// How often it has connected. Each session may be with another server.
  std::uint64_t sessions() const { return sessions_; }
  void close() { connection_.reset(); }
  void set_patience(Duration patience) { options_.patience = patience; }
  /// The SQLSTATE of the last failure; empty if the server gave none.
  const std::string& error_code() const { return error_code_; }

 private:
  struct Release {
    void operator()(pg_conn* connection) const;
  };

  Result<void> connect();
  void collect_notifications();
  Result<void> send(const std::string& sql, const Parameters* parameters);
  Result<void> wait_for(int events) { return wait_for(events, options_.patience); }
  Result<void> wait_for(int events, Duration patience);
  Result<void> flush();
  Result<Rows> next_result();
  Result<Rows> last_result(const std::function<Result<void>(const Rows&)>& each_row = {});
  std::unexpected<std::string> lose(std::string_view why = {});
  std::unexpected<std::string> describe(std::string_view why) const;

  std::string address_;
  Options options_;
  std::unique_ptr<pg_conn, Release> connection_;
  std::string password_;
  std::string error_code_;
  std::vector<std::string> payloads_;
  bool notified_ = false;
  bool in_transaction_ = false;
  std::size_t first_host_ = 0;
  std::uint64_t sessions_ = 0;
};

}  // namespace hallpass::postgres
