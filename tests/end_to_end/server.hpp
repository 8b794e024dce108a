#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/connection.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace hallpass::test {

/// A JSON object by paths such as "task" and "items.0.id". A string stands without quotes, all else as JSON.
using Fields = std::map<std::string, std::string>;
Fields parse_fields(std::string_view json);
std::vector<Fields> parse_lines(std::string_view json_lines);

/// An issued grant.
struct Pass {
  std::string id;
  std::string token;
  std::string proxy_url;
};

/// Each string is the inside of a YAML flow mapping or list.
struct ServerOptions {
  std::string listen = "127.0.0.1:0";
  std::string internal = "{networks: [127.0.0.2/32, 127.0.0.4/32]}";
  std::string policy;
  std::string timeouts = "drain: 100ms";
  std::string audit;
  std::string profiles;
  std::string more;  ///< Further top-level keys, as whole lines.
  std::optional<unsigned> soft_descriptor_limit;
  std::optional<unsigned> hard_descriptor_limit;
  Environment environment;
};

/// `hallpass serve` on a free port, with a configuration file and a state directory that outlast a restart.
class ServerProcess {
 public:
  std::filesystem::path folder() const { return folder_.path(); }
  std::filesystem::path config_file() const { return folder_ / "hallpass.yaml"; }
  std::filesystem::path state_dir() const { return folder_ / "state"; }

  void configure(const ServerOptions& options, std::uint16_t dns_port);
  /// Returns when the admin API answers.
  void start();
  bool started() const { return process_.has_value(); }
  Process& process() { return *process_; }
  /// Sends the signal, and waits for the end.
  Outcome stop(int signal);
  Outcome wait();

  HttpMessage admin(std::string_view method, std::string_view path, std::string_view body = {}) const;
  /// Throws if the grant is refused.
  Pass issue(std::string_view json);
  /// Runs a command with this server's configuration.
  Outcome command(std::vector<std::string> arguments) const;
  /// A new connection to the proxy's port.
  Connection dial(const std::string& from = {});
  std::uint16_t port();

  std::vector<std::filesystem::path> audit_files() const;
  /// The whole lines of the log that have all of the wanted fields.
  std::vector<Fields> records(const Fields& wanted = {}) const;
  /// Waits for such a record, and returns the last. Throws if none comes.
  Fields await_record(const Fields& wanted) const;

 private:
  std::string audit_text() const;
  bool answers() const;

  TempDir folder_;
  ServerOptions options_;
  std::optional<Process> process_;
  std::uint16_t port_ = 0;
};

}  // namespace hallpass::test
