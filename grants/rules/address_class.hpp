#pragma once

#include <cstdint>
#include <string_view>

#include "grants/rules/host.hpp"

namespace hallpass {

/// What kind of place an address leads to, after IANA's registries of special-purpose addresses.
enum class AddressClass : std::uint8_t {
  public_unicast,
  metadata,
  unspecified,
  loopback,
  private_use,
  shared,  ///< Carrier-grade NAT, RFC 6598.
  link_local,
  provider_internal,  ///< Looks public, but a cloud routes it to its own services.
  documentation,
  benchmarking,
  multicast,  ///< Also the broadcast address.
  tunnelled,  ///< 6to4, Teredo and IPv4-compatible: a relay would deliver it to an IPv4 address of the sender's choice.
  reserved,
};

/// The IPv4 address inside an IPv4-mapped or NAT64 (64:ff9b::/96) address; any other address unchanged.
Address effective_address(const Address& address);

/// The IPv4 address behind a NAT64 one.
std::optional<Host> translated(const Host& host);

/// The class of the effective address.
AddressClass classify(const Address& address);

/// Whether `policy.internal` can open addresses of this class.
bool can_be_opened(AddressClass kind);

/// Whether the host is the name or the address of a cloud's metadata endpoint.
bool is_metadata(const Host& host);

}  // namespace hallpass
