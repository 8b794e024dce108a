#include "proxy/wire/proxy_protocol.hpp"

#include <gtest/gtest.h>

#include <string>

namespace hallpass::wire {
namespace {

using namespace std::string_literals;

std::string binary(const std::string& rest) { return "\r\n\r\n\0\r\nQUIT\n"s + rest; }

TEST(ProxyHeader, NamesTheClientOnlyOnceItIsWhole) {
  const std::string v6_address = "\x20\x01\x0d\xb8"s + std::string(11, '\0') + '\1';
  const std::vector<std::pair<std::string, std::string>> headers{
      {"PROXY TCP4 192.0.2.1 192.0.2.2 5000 3128\r\n", "192.0.2.1:5000"},
      {"PROXY TCP6 2001:db8::1 ::1 5000 3128\r\n", "[2001:db8::1]:5000"},
      {"PROXY UNKNOWN\r\n", "none"},
      {binary("\x21\x11\x00\x0f\xc0\x00\x02\x01\xc0\x00\x02\x02\x13\x88\x0c\x38\x04\x00\x00"s), "192.0.2.1:5000"},
      {binary("\x21\x21\x00\x24"s + v6_address + v6_address + "\x13\x88\x0c\x38"), "[2001:db8::1]:5000"},
      {binary("\x20\x00\x00\x00"s), "none"}};
  for (const auto& [header, client] : headers) {
    for (std::size_t size = 0; size < header.size(); ++size) {
      ASSERT_EQ(parse_proxy_header(header.substr(0, size)).value().size, 0U) << client << " at " << size;
    }
    const ProxyHeader parsed = parse_proxy_header(header + "CONNECT").value();
    EXPECT_EQ(parsed.size, header.size());
    EXPECT_EQ(parsed.client ? parsed.client->text() : "none", client);
  }
}

TEST(ProxyHeader, IsRefusedWhenMalformed) {
  for (const std::string& header :
       {"CONNECT a.test:443"s, "PROXY TCP4 ::1 ::1 1 2\r\n"s, "PROXY TCP4 192.0.2.1 192.0.2.2 70000 2\r\n"s,
        "PROXY TCP4 192.0.2.1 192.0.2.2 1 2 3\r\n"s, "PROXY \r\n"s, "PROXY " + std::string(200, 'x'),
        binary("\x31\x11\x00\x00"s), binary("\x21\x11\x00\x04\x01\x02\x03\x04"s)}) {
    EXPECT_FALSE(parse_proxy_header(header)) << header;
  }
}

}  // namespace
}  // namespace hallpass::wire
