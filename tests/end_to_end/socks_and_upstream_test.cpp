#include <mutex>

#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {
namespace {

using namespace std::string_literals;

std::string counted(std::string_view text) { return static_cast<char>(text.size()) + std::string(text); }

std::string socks_request(std::string_view address, std::uint16_t port, char command = 1) {
  return "\x05"s + command + '\0' + std::string(address) + static_cast<char>(port >> 8) + static_cast<char>(port);
}

std::string by_name(std::string_view host) { return '\x03' + counted(host); }

class Socks : public EndToEnd {
 protected:
  void SetUp() override { start(); }
  std::string login() const { return "\x05\x02\x00\x02\x01"s + counted("any") + counted(pass.token); }
  int code_for(const std::string& request) { return send(login() + request).read(14).at(5); }

  Origin origin{echo};
};

TEST_F(Socks, CarriesATunnelWhenEverythingComesAtOnce) {
  Connection client = send(login() + socks_request(by_name("Site.Test."), origin.port()) + "early");
  EXPECT_EQ(client.read(6), "\x05\x02\x01\x00\x05\x00"s);
  client.read(8);
  EXPECT_EQ(client.read(5), "early");
  EXPECT_EQ(server.await_record({{"via", "socks5"}}).at("host"), "site.test");
}

TEST_F(Socks, CarriesATunnelWhenEveryByteComesAlone) {
  Connection client = server.dial();
  for (const char byte : login() + socks_request(by_name("site.test"), origin.port())) client.send({&byte, 1});
  EXPECT_EQ(client.read(14).at(5), 0);
  EXPECT_TRUE(echoes(client));
}

TEST_F(Socks, DecidesNamesAndAddressesAsConnectDoes) {
  EXPECT_EQ(code_for(socks_request(by_name("other.test"), origin.port())), 2);
  EXPECT_EQ(queries_for("other.test"), 0);
  EXPECT_EQ(code_for(socks_request("\x01\x7f\x00\x00\x02"s, origin.port())), 2);
  EXPECT_EQ(code_for(socks_request(by_name("other.test\0.site.test"s), origin.port())), 1);
  EXPECT_EQ(code_for(socks_request(by_name("site.test"), 0)), 1);
  EXPECT_EQ(code_for(socks_request(by_name("site.test"), origin.port(), 3)), 7);
  EXPECT_EQ(code_for(socks_request(by_name("missing.site.test"), origin.port())), 4);
  EXPECT_EQ(origin.connections(), 0);
}

TEST_F(Socks, NeedsAKnownToken) {
  EXPECT_EQ(send("\x05\x01\x00"s).read_to_end(), "\x05\xff");
  EXPECT_EQ(send("\x05\x01\x02\x01"s + counted("job") + counted("hp_wrong")).read_to_end(), "\x05\x02\x01\x01");
  EXPECT_EQ(server.records({{"via", "socks5"}, {"verdict", "deny"}}).size(), 2U);
}

/// Plays the other proxy, and the origin behind it.
class Upstream : public EndToEnd {
 protected:
  void start_behind(std::string_view members = {}) {
    start({.more = fmt::format("upstream_proxy: {{url: 'http://corp:p%40ss@other.test:{}', {}}}\n", corporate.port(),
                               members)});
  }

  void serve(Connection& client) {
    for (;;) {
      const HttpMessage request = client.read_message();
      {
        const std::lock_guard lock(mutex);
        seen.push_back(request);
      }
      if (request.method() != "CONNECT") {
        client.send(ok_reply(request.target()));
      } else if (request.target().ends_with(":22")) {
        echo(client.send("HTTP/1.0 200 OK\r\nContent-Length: 3\r\n\r\nbanner"));
        return;
      } else if (request.target().ends_with(":8000")) {
        client.send("HTTP/1.1 200 OK\r\n\r\n");
      } else {
        client.send("HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n");
      }
    }
  }

  HttpMessage request_number(std::size_t index) {
    const std::lock_guard lock(mutex);
    return seen.at(index);
  }

  std::mutex mutex;
  std::vector<HttpMessage> seen;
  Origin corporate{[this](Connection& client) { serve(client); }};
};

TEST_F(Upstream, IsSentTheCheckedAddressAndOurOwnCredentials) {
  start_behind();
  Connection client = tunnel("site.test:22");
  EXPECT_EQ(client.read(6), "banner");
  EXPECT_TRUE(echoes(client));
  EXPECT_EQ(request_number(0).target(), "127.0.0.2:22");
  EXPECT_EQ(request_number(0).field("Proxy-Authorization"), "Basic Y29ycDpwQHNz");
  EXPECT_EQ(server.await_record({{"type", "decision"}}).at("facts.upstream"), "address");
  EXPECT_EQ(try_connect("site.test:23"), "502 connect_failed");
}

TEST_F(Upstream, NeverPutsItsOwnAnswerIntoATunnel) {
  start_behind();
  for (int i = 0; i < 100; ++i) ASSERT_EQ(tunnel("site.test:22").read(6), "banner") << i;
}

TEST_F(Upstream, DoesNotLiftTheGuard) {
  start_behind();
  dns->add("inner.site.test", {canary_address});
  EXPECT_EQ(try_connect("inner.site.test:22"), "403 address_blocked");
  EXPECT_EQ(corporate.connections(), 0);
}

TEST_F(Upstream, CarriesAPlainRequestInATunnelOrElseByItsAddress) {
  start_behind();
  EXPECT_EQ(get("http://site.test:8000/a?b").body, "/a?b");
  EXPECT_FALSE(request_number(1).field("Proxy-Authorization"));
  EXPECT_EQ(get("http://site.test:8001/c").body, "http://127.0.0.2:8001/c");
  EXPECT_EQ(request_number(3).field("Host"), "site.test:8001");
  EXPECT_EQ(request_number(3).field("Proxy-Authorization"), "Basic Y29ycDpwQHNz");
}

TEST_F(Upstream, IsSentTheNameWithoutALookUpIfSoConfigured) {
  start_behind("send: name");
  EXPECT_EQ(tunnel("site.test:22").read(6), "banner");
  EXPECT_EQ(request_number(0).target(), "site.test:22");
  EXPECT_EQ(get("http://site.test:8000/a").body, "http://site.test:8000/a");
  EXPECT_EQ(queries_for("site.test"), 0);
  EXPECT_EQ(server.await_record({{"type", "decision"}}).at("facts.upstream"), "name");
  EXPECT_EQ(server.command({"audit", "replay"}).status, 0);
}

TEST_F(Upstream, IsPassedByForExceptions) {
  start_behind("except: [site.test]");
  Origin origin(echo);
  Connection client = tunnel(at(origin));
  EXPECT_TRUE(echoes(client));
  EXPECT_EQ(corporate.connections(), 0);
}

}  // namespace
}  // namespace hallpass::test
