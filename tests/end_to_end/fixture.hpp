#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tests/end_to_end/server.hpp"
#include "tests/support/connection.hpp"
#include "tests/support/dns_server.hpp"
#include "tests/support/origin.hpp"

namespace hallpass::test {

using namespace std::chrono_literals;
using testing::HasSubstr;

/// Not opened by policy.internal, so whatever listens here must see no connection.
inline constexpr const char* canary_address = "127.0.0.3";
/// Opened, like `origin_address`.
inline constexpr const char* spare_address = "127.0.0.4";

/// Long enough for the proxy to act on bytes that were sent apart. A test passes whether it did or not.
void pause_briefly();

/// "403 host_not_allowed" for a refusal, and the status alone for any other reply.
std::string verdict(const HttpMessage& reply);

/// Whether bytes come back through a tunnel to `echo`.
bool echoes(Connection& tunnel);

/// The field Proxy-Authorization, as a whole line.
std::string credentials(const Pass& pass);

/// "site.test:PORT" for anything that has a port.
std::string at(auto& origin, std::string_view host = "site.test") { return fmt::format("{}:{}", host, origin.port()); }

std::string url(auto& origin, std::string_view path = "/") { return fmt::format("http://{}{}", at(origin), path); }

/// Runs the real program with a DNS server in which site.test, www.site.test and other.test are `origin_address`.
/// The server must exit with 0 at the end, so a sanitizer's finding fails the test.
class EndToEnd : public testing::Test {
 protected:
  /// Starts the server, and issues `pass` to the task "job" for site.test and its subdomains on every port.
  void start(const ServerOptions& options = {});
  void reload(const ServerOptions& options);
  void TearDown() override;

  /// A grant like `pass` with further JSON members.
  Pass issue(std::string_view task, std::string_view members = {});
  /// A grant with that one rule.
  Pass allow(std::string_view rule);

  // Without `as`, these use `pass`.
  std::string connect_head(std::string_view target, const std::optional<Pass>& as = {}) const;
  /// `fields` are whole lines.
  std::string head(std::string_view method, std::string_view url, std::string_view fields = {},
                   const std::optional<Pass>& as = {}) const;
  /// The verdict on a CONNECT, or else why there was none: a change that arrives during its dial resets it.
  std::string try_connect(std::string_view target, const std::optional<Pass>& as = {});
  std::string try_connect(ServerProcess& node, std::string_view target, const std::optional<Pass>& as);
  /// Throws unless the CONNECT succeeds.
  Connection tunnel(std::string_view target, const std::optional<Pass>& as = {});
  /// A new connection to the proxy on which the bytes are sent.
  Connection send(std::string_view bytes);
  HttpMessage get(std::string_view url, const std::optional<Pass>& as = {});

  int queries_for(std::string_view name);
  void expect_log_without_gaps() const;

  std::optional<DnsServer> dns;
  ServerProcess server;
  Pass pass;
};

/// For the SetUp of tests that need ports 80 and 443, or a file system of their own.
void isolate_or_skip();

class Isolated : public EndToEnd {
 protected:
  void SetUp() override { isolate_or_skip(); }
};

}  // namespace hallpass::test
