#include "grants/rules/host.hpp"

#include <algorithm>

#include "base/text/lexical.hpp"

namespace hallpass {
namespace {

using namespace lexical;

// RFC 1035 section 2.3.4
constexpr std::size_t longest_name = 253;
constexpr std::size_t longest_label = 63;

bool has_valid_labels(std::string_view name) {
  std::size_t length = 0;
  for (const char c : name) {
    if (c == '.') {
      if (length == 0) return false;
      length = 0;
    } else if (++length > longest_label || (!is_alphanumeric(c) && c != '-' && c != '_')) {
      return false;
    }
  }
  return length != 0;
}

// Browsers and inet_aton read such a name as an IPv4 address (WHATWG URL, "ends in a number").
bool ends_in_number(std::string_view lower_name) {
  const std::string_view label = lower_name.substr(lower_name.rfind('.') + 1);
  if (!label.starts_with("0x")) return std::ranges::all_of(label, is_digit);
  return label.find_first_not_of("0123456789abcdef", 2) == std::string_view::npos;
}

}  // namespace

std::expected<Host, Reason> Host::parse(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) {
    const auto address = Address::parse(text.substr(1, text.size() - 2));
    if (!address || address->is_v4()) return std::unexpected(Reason::bad_request);
    return of(*address);
  }
  const std::string_view name = text.ends_with('.') ? text.substr(0, text.size() - 1) : text;
  if (name.size() > longest_name || !has_valid_labels(name)) return std::unexpected(Reason::bad_request);
  Host host;
  host.text_ = lowered(name);
  if (ends_in_number(host.text_)) {
    host.address_ = Address::parse(text);
    if (!host.address_) return std::unexpected(Reason::bad_request);
  }
  return host;
}

Host Host::of(const Address& address) {
  Host host;
  host.address_ = address;
  if (!address.is_v4()) host.text_ += '[';
  address.append_to(host.text_);
  if (!address.is_v4()) host.text_ += ']';
  return host;
}

std::expected<Destination, Reason> Destination::parse(std::string_view authority,
                                                      std::optional<std::uint16_t> default_port) {
  const std::size_t colon = authority.ends_with(']') ? std::string_view::npos : authority.rfind(':');
  const std::uint64_t port = colon == std::string_view::npos
                                 ? default_port.value_or(0)
                                 : parse_number(authority.substr(colon + 1), 65535).value_or(0);
  if (port == 0) return std::unexpected(Reason::bad_request);
  auto host = Host::parse(authority.substr(0, colon));
  if (!host) return std::unexpected(host.error());
  return Destination{std::move(*host), static_cast<std::uint16_t>(port)};
}

std::string Destination::text() const {
  std::string out = host.text();
  if (port == 0) return out;  // A gateway's DNS query.
  out += ':';
  append_number(out, port);
  return out;
}

}  // namespace hallpass
