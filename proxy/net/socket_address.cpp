#include "proxy/net/socket_address.hpp"

#include <ifaddrs.h>

#include <bit>
#include <cstring>

namespace hallpass::net {

SocketAddress::SocketAddress(const Endpoint& endpoint) {
  const auto bytes = endpoint.address.bytes();
  if (endpoint.address.is_v4()) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
    std::memcpy(&v4.sin_addr, bytes.data(), sizeof(v4.sin_addr));
    std::memcpy(&storage_, &v4, sizeof(v4));
    size_ = sizeof(v4);
  } else {
    storage_.sin6_family = AF_INET6;
    storage_.sin6_port = htons(endpoint.port);
    std::memcpy(&storage_.sin6_addr, bytes.data(), sizeof(storage_.sin6_addr));
  }
}

Endpoint SocketAddress::endpoint() const {
  if (family() == AF_INET6) return {Address::v6(storage_.sin6_addr.s6_addr).unmapped(), ntohs(storage_.sin6_port)};
  sockaddr_in v4{};
  std::memcpy(&v4, &storage_, sizeof(v4));
  return {Address::v4(std::bit_cast<std::array<std::uint8_t, 4>>(v4.sin_addr)), ntohs(v4.sin_port)};
}

std::optional<std::vector<Address>> interface_addresses() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return std::nullopt;
  std::vector<Address> addresses;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    SocketAddress address;
    std::memcpy(address.data(), entry->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    addresses.push_back(address.endpoint().address);
  }
  ::freeifaddrs(list);
  return addresses;
}

}  // namespace hallpass::net
