#pragma once

#include <cstdint>
#include <expected>
#include <optional>
#include <string>
#include <string_view>

#include "grants/reason.hpp"
#include "grants/rules/address.hpp"

namespace hallpass {

inline constexpr std::uint16_t http_port = 80;
inline constexpr std::uint16_t https_port = 443;

/// A host that is safe to match, log and resolve: lower case, no trailing dot, never a number in disguise.
class Host {
 public:
  /// A name, a dotted-decimal IPv4 address or a bracketed IPv6 address. Anything else is `bad_request`.
  static std::expected<Host, Reason> parse(std::string_view text);
  static Host of(const Address& address);

  /// The canonical spelling, which `parse` reads back. IPv6 has brackets.
  const std::string& text() const { return text_; }
  /// Set for a literal.
  const std::optional<Address>& address() const { return address_; }

  bool operator==(const Host& other) const { return text_ == other.text_; }

 private:
  Host() = default;

  std::string text_;
  std::optional<Address> address_;
};

struct Destination {
  Host host;
  std::uint16_t port;

  /// "host:port". Without `default_port` the port is required. No user part, no empty port, no port 0.
  static std::expected<Destination, Reason> parse(std::string_view authority,
                                                  std::optional<std::uint16_t> default_port = std::nullopt);
  std::string text() const;

  bool operator==(const Destination&) const = default;
};

}  // namespace hallpass
