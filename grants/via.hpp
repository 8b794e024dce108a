#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace hallpass {

/// The way by which a request came in.
enum class Via : std::uint8_t { http, connect, socks5, inspect, gateway, dns };

struct ViaInfo {
  Via via;
  std::string_view name;    ///< As records have it. It is public and never changes.
  std::string_view phrase;  ///< Completes "The request came ...".
};

inline constexpr auto vias = std::to_array<ViaInfo>({
    {Via::http, "http", "as plain HTTP"},
    {Via::connect, "connect", "through an HTTP tunnel"},
    {Via::socks5, "socks5", "through SOCKS5"},
    {Via::inspect, "inspect", "inside an inspected tunnel"},
    {Via::gateway, "gateway", "through the gateway"},
    {Via::dns, "dns", "as a DNS query"},
});

constexpr const ViaInfo& info(Via via) { return vias.at(static_cast<std::size_t>(via)); }
constexpr std::string_view name(Via via) { return info(via).name; }

constexpr std::optional<Via> parse_via(std::string_view text) {
  for (const ViaInfo& row : vias) {
    if (row.name == text) return row.via;
  }
  return std::nullopt;
}

static_assert([] {
  for (std::size_t i = 0; i < vias.size(); ++i) {
    if (static_cast<std::size_t>(vias[i].via) != i) return false;
  }
  return true;
}());

}  // namespace hallpass
