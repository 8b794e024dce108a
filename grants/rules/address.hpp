#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/units.hpp"

namespace hallpass {

/// An IPv4 or IPv6 address. The default is 0.0.0.0.
class Address {
 public:
  /// Dotted decimal without leading zeros, or IPv6 without brackets or zone.
  static std::optional<Address> parse(std::string_view text);
  static Address v4(std::span<const std::uint8_t, 4> bytes);
  static Address v6(std::span<const std::uint8_t, 16> bytes);

  bool is_v4() const { return !v6_; }
  /// 4 or 16 bytes, in network order.
  std::span<const std::uint8_t> bytes() const { return {bytes_.data(), v6_ ? 16U : 4U}; }
  /// The IPv4 address inside an IPv4-mapped address; any other address unchanged.
  Address unmapped() const;
  bool is_unspecified() const;

  void append_to(std::string& out) const;
  std::string text() const;

  auto operator<=>(const Address&) const = default;

 private:
  bool v6_ = false;
  std::array<std::uint8_t, 16> bytes_{};
};

struct Endpoint {
  Address address;
  std::uint16_t port = 0;

  /// "127.0.0.1:3128" or "[::1]:3128". Port 0 is accepted, for listeners.
  static std::optional<Endpoint> parse(std::string_view text);
  void append_to(std::string& out) const;
  std::string text() const;

  auto operator<=>(const Endpoint&) const = default;
};

class Network {
 public:
  /// "10.0.0.0/8", "fd00::/8", "[fd00::]/8", or one address.
  static Result<Network> parse(std::string_view text);
  /// The network of `prefix` bits that holds `address`.
  static Network around(const Address& address, unsigned prefix);

  const Address& base() const { return base_; }
  unsigned prefix() const { return prefix_; }
  bool contains(const Address& address) const;
  bool contains(const Network& other) const;
  std::string text() const;

  auto operator<=>(const Network&) const = default;

 private:
  Address base_;
  std::uint8_t prefix_ = 0;
};

}  // namespace hallpass
