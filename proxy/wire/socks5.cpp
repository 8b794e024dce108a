#include "proxy/wire/socks5.hpp"

namespace hallpass::wire::socks5 {
namespace {

enum AddressType : std::uint8_t { ipv4 = 1, domain = 3, ipv6 = 4 };

std::size_t byte_at(std::string_view input, std::size_t index) { return static_cast<std::uint8_t>(input[index]); }

std::optional<Host> host_of(std::size_t type, std::string_view field) {
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(field.data()), field.size());
  if (type == ipv4) return Host::of(Address::v4(bytes.first<4>()));
  if (type == ipv6) return Host::of(Address::v6(bytes.first<16>()));
  field.remove_prefix(1);
  // Clients pass on whatever they were given as a name, which may be an IPv6 address without brackets.
  if (const auto address = Address::parse(field)) return Host::of(*address);
  auto host = Host::parse(field);
  if (!host) return std::nullopt;
  return std::move(*host);
}

std::string reply_with(char code) { return {version, code, 0, ipv4, 0, 0, 0, 0, 0, 0}; }

}  // namespace

Parsed<Greeting> parse_greeting(std::string_view input) {
  if (!input.empty() && input[0] != version) return {.size = input.size()};
  if (input.size() < 2 || input.size() < 2 + byte_at(input, 1)) return {};
  const std::string_view methods = input.substr(2, byte_at(input, 1));
  return {2 + methods.size(), Greeting{methods.contains('\0'), methods.contains('\2')}};
}

Parsed<std::string> parse_login(std::string_view input) {
  if (!input.empty() && input[0] != 1) return {.size = input.size()};
  if (input.size() < 2) return {};
  const std::size_t length_at = 2 + byte_at(input, 1);
  if (input.size() <= length_at || input.size() <= length_at + byte_at(input, length_at)) return {};
  const std::string_view password = input.substr(length_at + 1, byte_at(input, length_at));
  return {length_at + 1 + password.size(), std::string(password)};
}

Parsed<Request> parse_request(std::string_view input) {
  if (!input.empty() && input[0] != version) return {.size = input.size()};
  if (input.size() < 5) return {};
  const std::size_t type = byte_at(input, 3);
  if (input[2] != 0 || (type != ipv4 && type != ipv6 && type != domain)) return {.size = input.size()};
  std::size_t host_size = type == ipv4 ? 4 : 16;
  if (type == domain) host_size = 1 + byte_at(input, 4);
  const std::size_t size = 4 + host_size + 2;
  if (input.size() < size) return {};

  Request request{.is_connect = input[1] == 1};
  const auto port = static_cast<std::uint16_t>((byte_at(input, size - 2) << 8) | byte_at(input, size - 1));
  if (auto host = host_of(type, input.substr(4, host_size)); host && port != 0) {
    request.destination = Destination{std::move(*host), port};
  }
  return {size, std::move(request)};
}

std::string reply(Reason reason) {
  if (reason == Reason::allowed) return reply_with(0);
  if (reason == Reason::connect_failed) return reply_with(5);  // Connection refused
  const int status = info(reason).status;
  if (status == 502 || status == 504) return reply_with(4);                   // Host unreachable
  if (status == 403 || status == 407 || status == 429) return reply_with(2);  // Not allowed by ruleset
  return reply_with(1);                                                       // General failure
}

std::string unsupported_command_reply() { return reply_with(7); }

}  // namespace hallpass::wire::socks5
