#include <algorithm>
#include <boost/json/parse.hpp>

#include "grants/rules/address_class.hpp"
#include "tests/grants/fixtures.hpp"
#include "tests/support/files.hpp"

namespace hallpass::test {
namespace {

std::vector<Lines> csv_rows(std::string_view text) {
  std::vector<Lines> rows{{""}};
  bool quoted = false;
  for (const char c : text) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == ',' && !quoted) {
      rows.back().emplace_back();
    } else if (c == '\n' && !quoted) {
      rows.push_back({""});
    } else {
      rows.back().back() += c;
    }
  }
  return rows;
}

struct Registered {
  Network network;
  bool reachable;
};

void read_registry(const std::filesystem::path& path, std::vector<Registered>& out) {
  constexpr std::size_t globally_reachable = 8;
  for (const Lines& row : csv_rows(read_file(path))) {
    if (row.size() <= globally_reachable || !row[0].contains('/')) continue;
    // A cell may hold several blocks, and a footnote in brackets.
    const std::vector<Lines> blocks = csv_rows(row[0].substr(0, row[0].find('[')));
    for (const std::string& block : blocks.front()) out.push_back({net(block), row[globally_reachable] == "True"});
  }
}

Address last_of(const Network& network) {
  std::array<std::uint8_t, 16> bytes{};
  std::ranges::copy(network.base().bytes(), bytes.begin());
  for (unsigned bit = network.prefix(); bit < 128; ++bit) bytes[bit / 8] |= static_cast<std::uint8_t>(0x80U >> bit % 8);
  return network.base().is_v4() ? Address::v4(std::span(bytes).first<4>()) : Address::v6(bytes);
}

TEST(PublicData, TheClassifierFollowsIanasRegistries) {
  const auto folder = test_data("iana");
  if (!folder) GTEST_SKIP() << "no test data";
  std::vector<Registered> registry;
  read_registry(*folder / "iana-ipv4-special-registry-1.csv", registry);
  read_registry(*folder / "iana-ipv6-special-registry-1.csv", registry);
  ASSERT_GT(registry.size(), 45U);

  // Reachable to IANA, but anycast to the nearest NAT, or identifiers that name no host.
  const std::vector stricter{net("192.0.0.8/30"), net("2001:1::/126"), net("2001:20::/27")};
  for (const auto& [network, reachable] : registry) {
    // The mapped block reads as all of IPv4, and NAT64 is judged by the address inside.
    if (network.prefix() == 0 || network == net("64:ff9b::/96")) continue;
    const bool held_back = std::ranges::any_of(stricter, [&n = network](const Network& s) { return s.contains(n); });
    for (const Address& address : {network.base(), last_of(network)}) {
      EXPECT_EQ(classify(address) == AddressClass::public_unicast, reachable && !held_back) << address;
    }
  }
}

/// What stands between the scheme and the path of an http or https URL.
std::optional<std::string> plain_authority(std::string_view url) {
  if (!url.starts_with("http://") && !url.starts_with("https://")) return std::nullopt;
  url.remove_prefix(url.find("://") + 3);
  return std::string(url.substr(0, url.find_first_of("/\\?#")));
}

TEST(PublicData, EveryHostThatWeAcceptIsTheSameHostToABrowser) {
  const auto file = test_data("wpt/urltestdata.json");
  if (!file) GTEST_SKIP() << "no test data";
  // Some cases have lone surrogates, which no JSON parser need accept and no host of ours can hold.
  std::string text = read_file(*file);
  for (const char* escape : {"\\uD", "\\ud"}) {
    for (std::size_t at = text.find(escape); at != std::string::npos; at = text.find(escape, at + 1))
      text[at + 2] = 'E';
  }
  const boost::json::value cases = boost::json::parse(text);

  int accepted = 0;
  int refused = 0;
  for (const auto& item : cases.as_array()) {
    if (!item.is_object()) continue;
    const std::string_view url = item.at("input").as_string();
    const auto authority = plain_authority(url);
    if (!authority) continue;
    const auto ours = Destination::parse(*authority, 80);
    ++(ours ? accepted : refused);
    if (!ours) continue;
    if (item.as_object().contains("failure")) {
      // Punycode is not decoded here: such a name goes to DNS as it is.
      EXPECT_TRUE(ours->host.text().contains("xn--")) << url;
      continue;
    }
    const Host theirs = host(item.at("hostname").as_string());
    EXPECT_EQ(ours->host.text(), theirs.text()) << url;
    EXPECT_EQ(ours->host.address(), theirs.address()) << url;
  }
  EXPECT_GT(accepted, 50);
  EXPECT_GT(refused, 50);
}

}  // namespace
}  // namespace hallpass::test
