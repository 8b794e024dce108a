#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/support/connection.hpp"
#include "tests/support/tls.hpp"

namespace hallpass::test {

inline constexpr const char* origin_address = "127.0.0.2";

struct OriginOptions {
  std::string address = origin_address;
  std::uint16_t port = 0;
  const TlsIdentity* tls = nullptr;
};

/// A server that plays a script for each connection, on a thread of its own, and then closes it.
/// A ConnectionError ends the script quietly. What a script refers to must be declared before its Origin.
class Origin {
 public:
  using Script = std::function<void(Connection&)>;

  explicit Origin(Script script, const OriginOptions& options = {});
  ~Origin();
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;

  std::uint16_t port() const { return port_; }
  int connections() const { return connections_; }
  /// How many scripts have ended.
  int finished() const { return finished_; }

 private:
  void accept_all();
  void play(Descriptor socket);

  Script script_;
  const TlsIdentity* tls_;
  Descriptor listener_;
  Descriptor stop_;
  std::uint16_t port_;
  std::atomic<int> connections_ = 0;
  std::atomic<int> finished_ = 0;
  std::thread acceptor_;
};

/// A script that sends back what it gets.
void echo(Connection& peer);

/// A 200 reply with a Content-Length. `fields` are whole lines.
std::string ok_reply(std::string_view body, std::string_view fields = {});

/// Keeps connections alive, and answers each request with its target as the body
/// and the number of its connection in the field X-Connection.
class Website {
 public:
  explicit Website(const OriginOptions& options = {});

  std::uint16_t port() const { return origin_.port(); }
  int connections() const { return origin_.connections(); }
  std::vector<HttpMessage> requests() const;

 private:
  void serve(Connection& client);

  mutable std::mutex mutex_;
  std::vector<HttpMessage> requests_;
  std::atomic<int> numbers_ = 0;
  Origin origin_;
};

/// A port that the test holds, and on which no connection comes about.
class DeadPort {
 public:
  enum class Manner : std::uint8_t { refuses, never_answers };

  explicit DeadPort(Manner manner, const OriginOptions& options = {});
  std::uint16_t port() const { return local_port(socket_); }

 private:
  Descriptor socket_;
  std::optional<Connection> filler_;
};

}  // namespace hallpass::test
