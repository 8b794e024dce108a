#include <fmt/core.h>
#include <gmock/gmock.h>

#include <array>
#include <map>

#include "tests/config/fixture.hpp"

namespace hallpass::config {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using GatewaySection = BareEnvironment;
using Keys = std::map<std::string, std::string>;

/// A good section, but for `keys`. An empty value leaves its key out.
std::string section(Keys keys) {
  keys.insert({{"listen", "10.200.0.1:3130"}, {"dns", "10.200.0.1:5300"}, {"subnets", "[10.200.0.0/24]"}});
  std::string text = "gateway:\n";
  for (const auto& [key, value] : keys) {
    if (!value.empty()) text += fmt::format("  {}: {}\n", key, value);
  }
  return text;
}

TEST_F(GatewaySection, ReadsAnEndpointForEachFamily) {
  EXPECT_FALSE(good("").gateway);
  const Settings settings = good(section({{"listen", "[10.200.0.1:3130, '[fd00::1]:3130']"},
                                          {"dns", "[10.200.0.1:53, '[fd00::1]:53']"},
                                          {"subnets", "[10.200.0.0/24, 10.201.0.0/24, 'fd00::/64']"},
                                          {"interfaces", "['sbx*', br-1.2]"},
                                          {"synthetic", "100.80.0.0/16"}}));
  const GatewaySettings gateway = settings.gateway.value_or(GatewaySettings());
  EXPECT_THAT(gateway.listen, ElementsAre(Endpoint::parse("10.200.0.1:3130"), Endpoint::parse("[fd00::1]:3130")));
  EXPECT_THAT(gateway.dns, ElementsAre(Endpoint::parse("10.200.0.1:53"), Endpoint::parse("[fd00::1]:53")));
  EXPECT_EQ(gateway.subnets.size(), 3U);
  EXPECT_THAT(gateway.interfaces, ElementsAre("sbx*", "br-1.2"));
  EXPECT_EQ(gateway.synthetic.text(), "100.80.0.0/16");
}

TEST_F(GatewaySection, RefusesWhatTheRulesCouldNotEnforce) {
  const std::vector<std::array<std::string, 3>> cases{
      {"listen", "", "needs three keys"},
      {"dns", "", "needs three keys"},
      {"subnets", "", "needs three keys"},
      {"listen", "0.0.0.0:3130", "cannot be turned to"},
      {"listen", "127.0.0.1:3130", "cannot be turned to"},
      {"dns", "10.200.0.1:0", "cannot be turned to"},
      {"dns", "10.200.0.1:3130", "has two uses"},
      {"listen", "[]", "exactly one IPv4 address"},
      {"listen", "[10.200.0.1:1, 10.200.0.1:2]", "exactly one IPv4 address"},
      {"dns", "[10.200.0.1:53, '[fd00::1]:53']", "no IPv6 address"},
      {"subnets", "[10.200.0.0/24, 'fd00::/64']", "exactly one IPv6 address"},
      {"subnets", "[]", "the list is empty"},
      {"subnets", "[0.0.0.0/0]", "no network of sandboxes"},
      {"subnets", "[10.200.0.0/24, 10.0.0.0/8]", "overlaps 10.200.0.0/24"},
      {"interfaces", "[]", "the list is empty"},
      {"interfaces", "['*']", "not a link of sandboxes"},
      {"interfaces", "[lo]", "not a link of sandboxes"},
      {"interfaces", "['a\" accept']", "not a link of sandboxes"},
      {"interfaces", "[sixteen-letters-]", "not a link of sandboxes"},
      {"synthetic", "198.18.0.0/17", "cannot stand for names"},
      {"synthetic", "'fd00::/16'", "cannot stand for names"},
      {"synthetic", "169.254.0.0/16", "cannot stand for names"},
      {"synthetic", "10.0.0.0/8", "overlaps the synthetic addresses"}};
  for (const auto& [key, value, message] : cases) {
    EXPECT_THAT(fault(section({{key, value}})), HasSubstr(message)) << key << ": " << value;
  }
  EXPECT_THAT(fault("listen: 10.200.0.1:3130\n" + section({})), HasSubstr("has two uses"));
}

}  // namespace
}  // namespace hallpass::config
