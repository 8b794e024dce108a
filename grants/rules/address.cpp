#include "grants/rules/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

#include "base/text/lexical.hpp"

namespace hallpass {
namespace {

using lexical::quote;

constexpr std::array<std::uint8_t, 12> mapped_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr unsigned mapped_bits = 96;

unsigned bits_of(const Address& address) { return address.is_v4() ? 32 : 128; }

/// The first `bits` bits of a byte, for 0 to 8.
std::uint8_t leading(unsigned bits) { return static_cast<std::uint8_t>(0xff00U >> bits); }

void append_v4(std::string& out, std::span<const std::uint8_t> bytes) {
  std::array<char, 16> text{};
  char* end = text.data();
  for (const std::uint8_t byte : bytes) {
    end = std::to_chars(end, end + 3, byte).ptr;
    *end++ = '.';
  }
  out.append(text.data(), static_cast<std::size_t>(end - text.data() - 1));
}

// RFC 5952 section 4: lower case, no leading zeros, and "::" for the first longest run of two or more zero groups.
void append_v6(std::string& out, std::span<const std::uint8_t> bytes) {
  std::array<unsigned, 8> groups{};
  std::size_t gap = groups.size();
  std::size_t gap_size = 1;
  for (std::size_t i = 0, run = 0; i < groups.size(); ++i) {
    groups[i] = bytes[2 * i] * 256U + bytes[2 * i + 1];
    run = groups[i] == 0 ? run + 1 : 0;
    if (run > gap_size) {
      gap_size = run;
      gap = i + 1 - run;
    }
  }
  std::array<char, 40> text{};
  char* end = text.data();
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (i == gap) {
      end = std::fill_n(end, 2, ':');
      i += gap_size - 1;
      continue;
    }
    if (i != 0 && i != gap + gap_size) *end++ = ':';
    end = std::to_chars(end, end + 4, groups[i], 16).ptr;
  }
  out.append(text.data(), static_cast<std::size_t>(end - text.data()));
}

bool is_bracketed(std::string_view text) { return text.starts_with('[') && text.ends_with(']'); }

/// An address, which may stand in brackets if it is IPv6.
std::optional<Address> parse_maybe_bracketed(std::string_view text) {
  if (!is_bracketed(text)) return Address::parse(text);
  const auto address = Address::parse(text.substr(1, text.size() - 2));
  return address && !address->is_v4() ? address : std::nullopt;
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
  std::array<char, INET6_ADDRSTRLEN> terminated{};
  // inet_pton would stop at a NUL and accept what came before it.
  if (text.size() >= terminated.size() || text.contains('\0')) return std::nullopt;
  std::ranges::copy(text, terminated.begin());
  Address address;
  address.v6_ = text.contains(':');
  if (inet_pton(address.v6_ ? AF_INET6 : AF_INET, terminated.data(), address.bytes_.data()) != 1) return std::nullopt;
  return address;
}

Address Address::v4(std::span<const std::uint8_t, 4> bytes) {
  Address address;
  std::ranges::copy(bytes, address.bytes_.begin());
  return address;
}

Address Address::v6(std::span<const std::uint8_t, 16> bytes) {
  Address address;
  address.v6_ = true;
  std::ranges::copy(bytes, address.bytes_.begin());
  return address;
}

Address Address::unmapped() const {
  if (!v6_ || !std::equal(mapped_prefix.begin(), mapped_prefix.end(), bytes_.begin())) return *this;
  return v4(std::span(bytes_).last<4>());
}

bool Address::is_unspecified() const { return bytes_ == decltype(bytes_){}; }

void Address::append_to(std::string& out) const {
  const Address inner = unmapped();
  if (!inner.is_v4()) {
    append_v6(out, bytes());
    return;
  }
  if (v6_) out += "::ffff:";
  append_v4(out, inner.bytes());
}

std::string Address::text() const {
  std::string out;
  append_to(out);
  return out;
}

std::optional<Endpoint> Endpoint::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const std::string_view host = text.substr(0, colon);
  const auto address = parse_maybe_bracketed(host);
  const auto port = lexical::parse_number(text.substr(colon + 1), 65535);
  if (!address || !port || address->is_v4() == is_bracketed(host)) return std::nullopt;
  return Endpoint{*address, static_cast<std::uint16_t>(*port)};
}

void Endpoint::append_to(std::string& out) const {
  if (!address.is_v4()) out += '[';
  address.append_to(out);
  if (!address.is_v4()) out += ']';
  out += ':';
  lexical::append_number(out, port);
}

std::string Endpoint::text() const {
  std::string out;
  append_to(out);
  return out;
}

Result<Network> Network::parse(std::string_view text) {
  text = lexical::trimmed(text);
  const std::size_t slash = text.find('/');
  const auto address = parse_maybe_bracketed(text.substr(0, slash));
  if (!address) {
    return std::unexpected(quote(text) + " is not an address or a network: write it as in 10.0.0.0/8 or fd00::/8");
  }
  const unsigned bits = bits_of(*address);
  const std::optional<std::uint64_t> length =
      slash == std::string_view::npos ? bits : lexical::parse_number(text.substr(slash + 1), bits);
  if (!length) {
    return std::unexpected(quote(text) + " has a bad prefix length: write a number from 0 to " + std::to_string(bits));
  }
  const Network network = around(*address, static_cast<unsigned>(*length));
  if (network.base_ != *address) {
    return std::unexpected(quote(text) + " has host bits set: write " + network.text() + " for the network, or " +
                           address->text() + " for the one address");
  }
  // Addresses are compared unmapped, so a network of mapped addresses would otherwise match nothing.
  if (const Address inner = address->unmapped(); inner != *address) return around(inner, network.prefix_ - mapped_bits);
  return network;
}

Network Network::around(const Address& address, unsigned prefix) {
  prefix = std::min(prefix, bits_of(address));
  std::array<std::uint8_t, 16> bytes{};
  for (unsigned i = 0; i * 8 < prefix; ++i) bytes[i] = address.bytes()[i] & leading(std::min(prefix - i * 8, 8U));
  Network network;
  network.base_ = address.is_v4() ? Address::v4(std::span(bytes).first<4>()) : Address::v6(bytes);
  network.prefix_ = static_cast<std::uint8_t>(prefix);
  return network;
}

bool Network::contains(const Address& address) const {
  if (address.is_v4() != base_.is_v4()) return false;
  const auto ours = base_.bytes();
  const auto theirs = address.bytes();
  for (unsigned i = 0; i * 8 < prefix(); ++i) {
    if ((theirs[i] & leading(std::min(prefix() - i * 8, 8U))) != ours[i]) return false;
  }
  return true;
}

bool Network::contains(const Network& other) const { return prefix_ <= other.prefix_ && contains(other.base_); }

std::string Network::text() const {
  std::string out = base_.text();
  out += '/';
  lexical::append_number(out, prefix_);
  return out;
}

}  // namespace hallpass
