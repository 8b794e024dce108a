#include "config/sections/upstream.hpp"

#include <gmock/gmock.h>

#include "tests/config/fixture.hpp"

namespace hallpass::config {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using Upstream = BareEnvironment;

UpstreamProxy present(const std::optional<UpstreamProxy>& upstream) {
  if (!upstream) throw std::runtime_error("there is no upstream proxy");
  return *upstream;
}

bool holds(const RuleSet& rules, std::string_view destination) {
  const Destination parsed = Destination::parse(destination, 443).value();
  return rules.find(parsed.host, parsed.port).rule != nullptr;
}

TEST_F(Upstream, IsAUrlOrASection) {
  EXPECT_FALSE(good("").upstream);
  const UpstreamProxy plain = present(good("upstream_proxy: HTTP://Proxy.Test:8080/").upstream);
  EXPECT_EQ(plain.proxy.text(), "proxy.test:8080");
  EXPECT_EQ(plain.authorization, "");
  EXPECT_FALSE(plain.send_name);

  const UpstreamProxy full = present(
      good("upstream_proxy: {url: 'http://[2001:db8::1]', except: [.corp.test, preset:pypi], send: name}").upstream);
  EXPECT_EQ(full.proxy.text(), "[2001:db8::1]:80");
  EXPECT_TRUE(full.send_name);
  EXPECT_TRUE(holds(full.except, "git.corp.test:22"));
  EXPECT_TRUE(holds(full.except, "pypi.org"));
  EXPECT_FALSE(holds(full.except, "other.test"));
}

TEST_F(Upstream, CredentialsArePercentDecoded) {
  EXPECT_EQ(parse_proxy_url("corp:word@p.test:1").value().authorization, "Basic Y29ycDp3b3Jk");
  EXPECT_EQ(parse_proxy_url("http://A%5cb:p%40:%2F@p.test:1").value().authorization, "Basic QVxiOnBAOi8=");
  EXPECT_EQ(parse_proxy_url("http://A\\b:p@:%2f@p.test:1").value().authorization, "Basic QVxiOnBAOi8=");
  EXPECT_EQ(parse_proxy_url("http://corp@p.test:1").value().authorization, "Basic Y29ycDo=");
}

TEST_F(Upstream, NoErrorShowsThePassword) {
  for (const std::string url : {"https://u:hunter2@p.test", "socks5://u:hunter2@p.test", "http://u:hunter2/@p.test",
                                "http://u:1?hunter2@p.test", "http://u:hunter2%@p.test", "http://u:hunter2%zz@p.test",
                                "http://u%3a:hunter2@p.test", "http://u:hunter2", "http://u:hunter2@p.test:0",
                                "http://u:hunter2@", "u:hunter2://@p.test"}) {
    for (const std::string& text : {"upstream_proxy: '" + url + "'", "upstream_proxy: {url: '" + url + "'}"}) {
      EXPECT_THAT(fault(text), AllOf(HasSubstr(":1: upstream_proxy"), Not(HasSubstr("hunter2")))) << text;
    }
    set("HTTPS_PROXY", url);
    const auto upstream = upstream_from_environment();
    ASSERT_FALSE(upstream) << url;
    EXPECT_THAT(upstream.error(), AllOf(HasSubstr("HTTPS_PROXY: "), Not(HasSubstr("hunter2"))));
  }
  for (const char* text :
       {"upstream_proxy: {http://u:hunter2@p.test:1}", "upstream_proxy:\n  url:http://u:hunter2@p.test",
        "upstream_proxy:http://u:hunter2@p.test", "upstream_proxy: [http://u:hunter2@p.test]"}) {
    EXPECT_THAT(fault(text), AllOf(HasSubstr("hallpass.yaml:"), Not(HasSubstr("hunter2")))) << text;
  }
}

TEST_F(Upstream, ASectionNeedsAUrlAndAKnownWayToSend) {
  EXPECT_THAT(fault("upstream_proxy: {send: name}"), HasSubstr("has no URL"));
  EXPECT_THAT(fault("upstream_proxy:"), HasSubstr("the value is missing"));
  EXPECT_THAT(fault("upstream_proxy: {url: p.test:1, send: host}"), HasSubstr("write address or name"));
}

TEST_F(Upstream, TheMostSpecificVariableWins) {
  EXPECT_FALSE(upstream_from_environment().value());
  std::uint16_t port = 0;
  for (const char* name : {"ALL_PROXY", "all_proxy", "HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"}) {
    set(name, "p.test:" + std::to_string(++port));
    EXPECT_EQ(present(upstream_from_environment().value()).proxy.port, port) << name;
  }
  set("https_proxy", "");
  set("NO_PROXY", "corp.test");
  const UpstreamProxy upstream = present(upstream_from_environment().value());
  EXPECT_EQ(upstream.proxy.port, port - 1);
  EXPECT_FALSE(upstream.send_name);
  EXPECT_TRUE(holds(upstream.except, "corp.test"));
  set("no_proxy", "*");
  EXPECT_FALSE(upstream_from_environment().value());
}

TEST_F(Upstream, NoProxyIsReadInItsUsualSpellings) {
  const RuleSet rules = parse_no_proxy(
      "localhost, A.test,.b.test *.c.test;d.test:8443,,<local>,192.0.2.7,198.51.100.0/24,::1,[2001:db8::1]:22,"
      "2001:db8:1::/48,https://e.test/,.internal");
  for (const char* in :
       {"localhost:1", "a.test", "x.a.test:22", "b.test", "x.y.b.test", "x.c.test", "d.test:8443", "192.0.2.7:22",
        "198.51.100.9", "[::1]", "[2001:db8::1]:22", "[2001:db8:1::5]", "e.test", "x.internal"}) {
    EXPECT_TRUE(holds(rules, in)) << in;
  }
  for (const char* out : {"xa.test", "c.test", "d.test", "192.0.2.8", "[2001:db8::1]", "test"}) {
    EXPECT_FALSE(holds(rules, out)) << out;
  }
}

}  // namespace
}  // namespace hallpass::config
