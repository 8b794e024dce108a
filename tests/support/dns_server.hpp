#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace hallpass::test {

/// A DNS server on a port of 127.0.0.1, for UDP and TCP, with its own thread. It answers NXDOMAIN for names that it
/// was not given, and truncates a UDP reply that is over 512 bytes. Any thread may call it.
class DnsServer {
 public:
  enum class Type : std::uint8_t { a = 1, aaaa = 28 };

  DnsServer();
  ~DnsServer();
  DnsServer(const DnsServer&) = delete;
  DnsServer& operator=(const DnsServer&) = delete;

  std::uint16_t port() const;

  /// Gives the name these IPv4 and IPv6 addresses, in place of all that was set for it before.
  void add(std::string name, std::vector<std::string> addresses, std::uint32_t ttl = 0);
  /// Makes the name a CNAME, in place of all that was set for it before.
  void alias(std::string name, std::string target, std::uint32_t ttl = 0);
  /// Queries for the name get no reply: all of them, those of one type, or only the next `count`.
  void silence(std::string name);
  void silence(std::string name, Type type);
  void lose(std::string name, int count);
  /// Queries for the name get SERVFAIL.
  void fail(std::string name);

  /// The name of every query so far, in lower case and without the final dot. A look-up is an A and an AAAA query.
  std::vector<std::string> queries() const;
  /// How many of them came over TCP.
  std::size_t tcp_queries() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace hallpass::test
