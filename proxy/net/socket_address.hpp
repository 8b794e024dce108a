#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <optional>
#include <vector>

#include "grants/rules/address.hpp"

namespace hallpass::net {

/// An endpoint as the kernel takes and gives it.
class SocketAddress {
 public:
  SocketAddress() = default;
  explicit SocketAddress(const Endpoint& endpoint);

  sockaddr* data() { return reinterpret_cast<sockaddr*>(&storage_); }
  socklen_t& size() { return size_; }
  int family() const { return storage_.sin6_family; }

  /// With an IPv4-mapped address as IPv4.
  Endpoint endpoint() const;

 private:
  sockaddr_in6 storage_{};
  socklen_t size_ = sizeof(storage_);
};

/// The addresses of this machine's interfaces, or nothing if they cannot be read just now.
std::optional<std::vector<Address>> interface_addresses();

}  // namespace hallpass::net
