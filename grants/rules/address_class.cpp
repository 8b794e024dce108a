#include "grants/rules/address_class.hpp"

#include <algorithm>
#include <array>

namespace hallpass {
namespace {

using enum AddressClass;

/// A network as two 64-bit halves, so that the tables are constants and a test is two comparisons.
/// An IPv4 address fills the top of the first half.
struct Block {
  std::uint64_t high;
  std::uint64_t low;
  unsigned prefix;
  AddressClass kind;

  bool holds(const Block& address) const {
    if (prefix <= 64) return (address.high ^ high) >> (64 - prefix) == 0;
    return address.high == high && (address.low ^ low) >> (128 - prefix) == 0;
  }
};

constexpr Block v4(std::array<std::uint64_t, 4> bytes, unsigned prefix, AddressClass kind) {
  return {bytes[0] << 56 | bytes[1] << 48 | bytes[2] << 40 | bytes[3] << 32, 0, prefix, kind};
}

constexpr Block v6(std::array<std::uint64_t, 8> groups, unsigned prefix, AddressClass kind) {
  const auto half = [&](std::size_t i) {
    return groups[i] << 48 | groups[i + 1] << 32 | groups[i + 2] << 16 | groups[i + 3];
  };
  return {half(0), half(4), prefix, kind};
}

// In both tables the first block that holds an address decides.
constexpr std::array v4_blocks{
    v4({169, 254}, 16, metadata),  // Clouds put credential services all over the link-local range.
    v4({168, 63, 129, 16}, 32, metadata),
    v4({100, 100, 100, 200}, 32, metadata),
    v4({100, 96, 0, 96}, 32, metadata),
    v4({192, 0, 0, 192}, 32, metadata),
    v4({0}, 32, unspecified),
    v4({0}, 8, reserved),
    v4({10}, 8, private_use),
    v4({100, 64}, 10, shared),
    v4({127}, 8, loopback),
    v4({161, 26}, 16, provider_internal),  // IBM Cloud
    v4({166, 8}, 14, provider_internal),   // IBM Cloud
    v4({172, 16}, 12, private_use),
    v4({192, 0, 0}, 24, reserved),  // Its two anycast addresses lead to the nearest NAT, so they are not let through.
    v4({192, 0, 2}, 24, documentation),
    v4({192, 88, 99}, 24, reserved),
    v4({192, 168}, 16, private_use),
    v4({198, 18}, 15, benchmarking),
    v4({198, 51, 100}, 24, documentation),
    v4({203, 0, 113}, 24, documentation),
    v4({224}, 4, multicast),
    v4({255, 255, 255, 255}, 32, multicast),
    v4({240}, 4, reserved),
};

constexpr std::array v6_blocks{
    v6({0xfd00, 0xec2}, 32, metadata),
    v6({0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254}, 128, metadata),
    v6({0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe}, 128, metadata),
    v6({0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42}, 128, metadata),
    v6({0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1}, 128, metadata),
    v6({0xfd00, 0x100, 0, 0, 0, 0, 0x100, 0x200}, 128, metadata),
    v6({0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe}, 128, metadata),
    v6({0}, 128, unspecified),
    v6({0, 0, 0, 0, 0, 0, 0, 1}, 128, loopback),
    v6({0}, 96, tunnelled),       // IPv4-compatible
    v6({0x2001}, 32, tunnelled),  // Teredo
    v6({0x2002}, 16, tunnelled),  // 6to4
    v6({0x2001, 2}, 48, benchmarking),
    v6({0x2001, 3}, 32, public_unicast),         // AMT
    v6({0x2001, 4, 0x112}, 48, public_unicast),  // AS112
    v6({0x2001}, 23, reserved),                  // Also anycast to the nearest NAT, and identifiers that name no host.
    v6({0x2001, 0xdb8}, 32, documentation),
    v6({0x3fff}, 20, documentation),
    v6({0x2000}, 3, public_unicast),
    v6({0xfc00}, 7, private_use),
    v6({0xfe80}, 10, link_local),
    v6({0xff00}, 8, multicast),
};

constexpr Block nat64 = v6({0x64, 0xff9b}, 96, reserved);           // RFC 6052
constexpr Block local_nat64 = v6({0x64, 0xff9b, 1}, 48, reserved);  // RFC 8215

constexpr auto metadata_names = std::to_array<std::string_view>({
    "metadata",
    "metadata.google.internal",
    "metadata.goog",
    "instance-data",
    "instance-data.ec2.internal",
    "api.metadata.cloud.ibm.com",
    "metadata.tencentyun.com",
    "metadata.platformequinix.com",
    "metadata.packet.net",
});

Block block_of(const Address& address) {
  const auto bytes = address.bytes();
  Block block{0, 0, 128, reserved};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    (i < 8 ? block.high : block.low) |= std::uint64_t{bytes[i]} << (56 - i % 8 * 8);
  }
  return block;
}

AddressClass look_up(std::span<const Block> blocks, const Address& address, AddressClass otherwise) {
  const Block wanted = block_of(address);
  for (const Block& block : blocks) {
    if (block.holds(wanted)) return block.kind;
  }
  return otherwise;
}

Address last_four_bytes(const Address& address) { return Address::v4(address.bytes().last<4>()); }

}  // namespace

Address effective_address(const Address& address) {
  if (address.is_v4()) return address;
  return nat64.holds(block_of(address)) ? last_four_bytes(address) : address.unmapped();
}

std::optional<Host> translated(const Host& host) {
  const auto& address = host.address();
  if (!address || effective_address(*address) == address->unmapped()) return std::nullopt;
  return Host::of(effective_address(*address));
}

AddressClass classify(const Address& address) {
  const Address effective = effective_address(address);
  if (effective.is_v4()) return look_up(v4_blocks, effective, public_unicast);
  // An operator may open a site's own translator, but that must not open metadata behind it.
  if (local_nat64.holds(block_of(address)) && look_up(v4_blocks, last_four_bytes(address), reserved) == metadata) {
    return metadata;
  }
  return look_up(v6_blocks, address, reserved);
}

bool can_be_opened(AddressClass kind) {
  return kind != metadata && kind != unspecified && kind != multicast && kind != tunnelled;
}

bool is_metadata(const Host& host) {
  if (const auto& address = host.address()) return classify(*address) == metadata;
  return std::ranges::find(metadata_names, host.text()) != metadata_names.end();
}

}  // namespace hallpass
