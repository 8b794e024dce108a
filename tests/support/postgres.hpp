#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace hallpass::test {

/// A real PostgreSQL with an empty database, on a free port of loopback. It trusts every role, and does not sync.
/// Its superuser is "hallpass". Every call throws if it fails.
class Postgres {
 public:
  /// Whether Debian's package is there. A test that finds it missing says that it is skipped.
  static bool installed();

  /// Answers when it returns. `addresses` is what it listens on, with commas between.
  explicit Postgres(std::string addresses = "127.0.0.1");
  ~Postgres();
  Postgres(const Postgres&) = delete;
  Postgres& operator=(const Postgres&) = delete;

  std::uint16_t port() const { return port_; }
  std::string uri(const std::string& role = "hallpass", const std::string& host = "127.0.0.1") const;
  /// What psql prints for the statements: a line for each row, with "|" between columns and no newline at the end.
  std::string sql(const std::string& statements) const;

  /// Ends it as a crash would.
  void kill();
  void start();
  /// These two leave it running. `restore` takes the data back to the time of `back_up`.
  void back_up();
  void restore();

 private:
  void end(int signal);

  TempDir folder_;
  std::string addresses_;
  std::uint16_t port_;
  std::optional<Process> process_;
};

}  // namespace hallpass::test
