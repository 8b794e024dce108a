#include "proxy/wire/proxy_protocol.hpp"

#include <algorithm>

#include "base/text/lexical.hpp"

namespace hallpass::wire {
namespace {

using namespace std::string_view_literals;
using Parsed = std::expected<ProxyHeader, Reason>;

constexpr auto bad_header = std::unexpected(Reason::bad_request);
constexpr std::string_view text_start = "PROXY ";
constexpr std::string_view binary_start = "\r\n\r\n\0\r\nQUIT\n"sv;
constexpr std::size_t longest_text = 107;
constexpr std::size_t binary_head_size = 16;

std::string_view take_word(std::string_view& line) {
  const std::string_view word = line.substr(0, line.find(' '));
  line.remove_prefix(std::min(line.size(), word.size() + 1));
  return word;
}

Parsed parse_text(std::string_view input) {
  const std::size_t end = input.substr(0, longest_text).find("\r\n");
  if (end == std::string_view::npos) return input.size() < longest_text ? Parsed() : bad_header;
  std::string_view line = input.substr(text_start.size(), end - text_start.size());
  const std::string_view family = take_word(line);
  if (family == "UNKNOWN") return ProxyHeader{.size = end + 2};
  const auto source = Address::parse(take_word(line));
  const auto target = Address::parse(take_word(line));
  const auto port = lexical::parse_number(take_word(line), UINT16_MAX);
  if (!source || !target || !port || !lexical::parse_number(line, UINT16_MAX) ||
      family != (source->is_v4() ? "TCP4" : "TCP6"))
    return bad_header;
  return ProxyHeader{end + 2, Endpoint{source->unmapped(), static_cast<std::uint16_t>(*port)}};
}

Parsed parse_binary(std::string_view input) {
  if (input.size() < binary_head_size) return {};
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(input.data()), input.size());
  const auto number_at = [&](std::size_t at) { return static_cast<std::uint16_t>((bytes[at] << 8) | bytes[at + 1]); };
  constexpr std::uint8_t local = 0x20;
  constexpr std::uint8_t proxied = 0x21;
  constexpr std::uint8_t tcp4 = 0x11;
  constexpr std::uint8_t tcp6 = 0x21;
  if (bytes[12] != local && bytes[12] != proxied) return bad_header;
  const std::size_t size = binary_head_size + number_at(14);
  if (input.size() < size) return {};
  if (bytes[12] == local || (bytes[13] != tcp4 && bytes[13] != tcp6)) return ProxyHeader{.size = size};

  // The source address, the target address, then their ports.
  const std::size_t width = bytes[13] == tcp4 ? 4 : 16;
  if (size < binary_head_size + (2 * width) + 4) return bad_header;
  const auto field = bytes.subspan(binary_head_size);
  const Address source = width == 4 ? Address::v4(field.first<4>()) : Address::v6(field.first<16>());
  return ProxyHeader{size, Endpoint{source.unmapped(), number_at(binary_head_size + (2 * width))}};
}

}  // namespace

Parsed parse_proxy_header(std::string_view input) {
  if (input.starts_with(text_start)) return parse_text(input);
  if (input.starts_with(binary_start)) return parse_binary(input);
  return text_start.starts_with(input) || binary_start.starts_with(input) ? Parsed() : bad_header;
}

}  // namespace hallpass::wire
