#include <cctype>
#include <csignal>
#include <future>

#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {
namespace {

using Decisions = EndToEnd;
using Limits = EndToEnd;

TEST_F(Decisions, NeverLookUpANameThatIsDenied) {
  start({.policy = "deny: [banned.site.test]"});
  const Origin origin(echo);
  const Pass picky = issue("picky", R"("deny": ["www.site.test"])");
  for (const char* host : {"data.other.test", "notsite.test", "site.test.other.test"}) {
    EXPECT_EQ(try_connect(at(origin, host)), "403 host_not_allowed") << host;
    EXPECT_EQ(verdict(get("http://" + at(origin, host) + "/")), "403 host_not_allowed") << host;
  }
  EXPECT_EQ(try_connect(at(origin, "Banned.site.test.")), "403 denied_by_rule");
  EXPECT_EQ(try_connect(at(origin, "www.site.test"), picky), "403 denied_by_rule");
  EXPECT_EQ(try_connect(at(origin), allow("site.test")), "403 port_not_allowed");
  EXPECT_EQ(try_connect(at(origin), server.issue(R"({"task": "empty"})")), "403 host_not_allowed");
  EXPECT_EQ(try_connect(at(origin), Pass{.token = "hp_" + std::string(43, 'Z')}), "407 token_invalid");
  EXPECT_THAT(dns->queries(), testing::IsEmpty());
  EXPECT_EQ(origin.connections(), 0);
}

TEST_F(Decisions, RefuseTargetsThatCouldBeReadAsAnotherHost) {
  start();
  const Origin origin(echo);
  for (const char* host : {"other.test@site.test", "other.test#.site.test", "other.test%00.site.test", "[site.test]",
                           "www..site.test", "127.2", "0177.0.0.2", "2130706434", ""}) {
    EXPECT_EQ(try_connect(at(origin, host)), "400 bad_request") << host;
  }
  EXPECT_EQ(try_connect(fmt::format("site.test:{}", origin.port() + 65536)), "400 bad_request");
  EXPECT_EQ(try_connect("site.test"), "400 bad_request");
  EXPECT_THAT(dns->queries(), testing::IsEmpty());
  EXPECT_EQ(origin.connections(), 0);
}

TEST_F(Decisions, ExplainARefusalAndNameItsRecord) {
  start();
  const Website site;
  const HttpMessage reply = get("http://" + at(site, "other.test") + "/page");
  EXPECT_EQ(reply.line(), fmt::format("HTTP/1.1 403 hallpass: host_not_allowed {} (see http://hallpass.internal/)",
                                      at(site, "other.test")));
  EXPECT_EQ(reply.field("Proxy-Status"), "hallpass; error=http_request_denied");
  const Fields problem = parse_fields(reply.body);
  EXPECT_EQ(problem.at("reason"), "host_not_allowed");
  EXPECT_NE(problem.at("error"), "");
  server.await_record({{"id", reply.field("Hallpass-Decision").value_or("none")},
                       {"verdict", "deny"},
                       {"task", "job"},
                       {"host", "other.test"},
                       {"path", "/page"}});
}

TEST_F(Decisions, AreMadeAnewForEachRequestOnAConnection) {
  start();
  const Website site;
  Connection client = server.dial();
  const auto ask = [&](const std::string& fields) {
    client.send(fmt::format("GET {} HTTP/1.1\r\nHost: {}\r\n{}\r\n", url(site), at(site), fields));
    return verdict(client.read_message());
  };
  EXPECT_EQ(ask(credentials(pass)), "200");
  EXPECT_EQ(ask(""), "407 token_missing");
  EXPECT_EQ(ask(credentials(allow("other.test"))), "403 host_not_allowed");
  EXPECT_EQ(ask("Proxy-Authorization: Bearer " + pass.token + "\r\n"), "200");
  ASSERT_LT(server.admin("DELETE", "/v1/grants/" + pass.id).status(), 300);
  EXPECT_EQ(ask(credentials(pass)), "403 grant_revoked");
  EXPECT_EQ(site.requests().size(), 2U);
}

TEST_F(Decisions, KeepTasksApartUnderLoad) {
  start({.policy = "default_limits: {requests_per_second: 0}"});
  const Website site;
  const Pass stranger = allow("other.test");
  const auto count_right = [&] {
    int right = 0;
    for (int i = 0; i < 40; ++i) {
      right += get(url(site), pass).status() == 200 && get(url(site), stranger).status() == 403 ? 1 : 0;
    }
    return right;
  };
  std::vector<std::future<int>> clients(6);
  for (auto& client : clients) client = std::async(std::launch::async, count_right);
  for (auto& client : clients) EXPECT_EQ(client.get(), 40);
  EXPECT_EQ(server.records({{"type", "decision"}, {"verdict", "allow"}, {"task", "job"}}).size(), 240U);
  expect_log_without_gaps();
}

TEST_F(Decisions, BlockAddressesThatThePolicyDoesNotOpen) {
  start();
  const Origin origin(echo);
  const Origin canary(echo, {.address = canary_address, .port = origin.port()});
  dns->add("inner.site.test", {canary_address});
  dns->add("mapped.site.test", {std::string("::ffff:") + canary_address});
  dns->alias("alias.site.test", "inner.site.test");
  for (const char* host : {"inner.site.test", "mapped.site.test", "alias.site.test"}) {
    EXPECT_EQ(try_connect(at(canary, host)), "403 address_blocked") << host;
    EXPECT_EQ(verdict(get("http://" + at(canary, host) + "/")), "403 address_blocked") << host;
  }
  EXPECT_EQ(try_connect(at(canary, canary_address), allow(at(canary, canary_address))), "403 address_blocked");

  dns->add("mixed.site.test", {canary_address, origin_address});
  Connection client = tunnel(at(origin, "mixed.site.test"));
  EXPECT_TRUE(echoes(client));
  const Fields record = server.await_record({{"host", "mixed.site.test"}, {"verdict", "allow"}});
  EXPECT_THAT(record.at("addresses"), testing::AllOf(HasSubstr(canary_address), HasSubstr(origin_address)));
  EXPECT_EQ(canary.connections(), 0);
}

TEST_F(Decisions, OpenAnInternalNetworkOnlyForItsHosts) {
  start({.internal = "{hosts: [www.site.test], networks: [127.0.0.2/32]}"});
  const Origin origin(echo);
  EXPECT_EQ(try_connect(at(origin, "www.site.test")), "200");
  EXPECT_EQ(try_connect(at(origin, "site.test")), "403 address_blocked");
  EXPECT_EQ(try_connect(at(origin, origin_address), allow(at(origin, origin_address))), "403 address_blocked");
}

TEST_F(Decisions, ApplyADeniedNetworkToNamesThatResolveIntoIt) {
  start();
  const Origin origin(echo);
  EXPECT_EQ(try_connect(at(origin), issue("wary", R"("deny": ["127.0.0.2/32"])")), "403 denied_by_rule");
  EXPECT_EQ(origin.connections(), 0);
}

TEST_F(Decisions, DialTheAnswerThatWasCheckedAndCheckEachNewOne) {
  start();
  const Origin origin(echo);
  const Origin canary(echo, {.address = canary_address, .port = origin.port()});
  Connection client = tunnel(at(origin));
  EXPECT_TRUE(echoes(client));
  EXPECT_LE(queries_for("site.test"), 2) << "one look-up is an A and an AAAA query";
  dns->add("site.test", {canary_address});
  EXPECT_TRUE(eventually([&] { return try_connect(at(origin)) == "403 address_blocked"; }));
  EXPECT_EQ(canary.connections(), 0);
}

TEST_F(Decisions, UseAnAnswerForAsLongAsItLives) {
  start();
  const Origin origin(echo);
  dns->add("site.test", {origin_address}, 300);
  for (int i = 0; i < 10; ++i) EXPECT_EQ(try_connect(at(origin)), "200");
  EXPECT_LE(queries_for("site.test"), 4) << "one look-up for each of two workers";
}

TEST_F(Decisions, NeverLeadBackIntoTheProxy) {
  start({.internal = "{networks: [127.0.0.0/8]}"});
  dns->add("self.site.test", {"127.0.0.1"});
  const std::string literal = at(server, "127.0.0.1");
  EXPECT_EQ(try_connect(fmt::format("self.site.test:{}", server.port())), "403 address_blocked");
  EXPECT_EQ(try_connect(literal, allow(literal)), "403 address_blocked");
  const Origin neighbour(echo, {.address = "127.0.0.1"});
  EXPECT_EQ(try_connect(at(neighbour, "self.site.test")), "200");
}

TEST_F(Decisions, HoldATokenToItsSources) {
  start();
  const Origin origin(echo);
  const std::string request = connect_head(at(origin), issue("bound", R"("sources": ["127.0.0.8/31"])"));
  EXPECT_EQ(verdict(server.dial("127.0.0.9").send(request).read_head()), "200");
  EXPECT_EQ(verdict(server.dial("127.0.0.10").send(request).read_head()), "403 source_not_allowed");
}

TEST_F(Decisions, WriteNoTokenQueryOrFieldValueAnywhere) {
  start();
  const Website site;
  for (const std::string& target :
       {url(site, "/a?key=SECRET"), url(site, "/" + pass.token), "http://" + at(site, "other.test") + "/\xfe?SECRET",
        "http://agent:SECRET@" + at(site) + "/", "http://" + at(site, pass.token + ".other.test") + "/"}) {
    send(head("GET", target, "Cookie: SECRET\r\n")).read_message();
  }
  const Outcome end = server.stop(SIGTERM);
  EXPECT_EQ(end.status, 0) << end.err;
  EXPECT_GE(server.records({{"type", "decision"}}).size(), 5U);

  std::string written = end.out + end.err;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(server.state_dir())) {
    if (entry.is_regular_file()) written += read_file(entry.path());
  }
  const auto lower = [](std::string text) {
    for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return text;
  };
  EXPECT_FALSE(written.contains("SECRET"));
  EXPECT_FALSE(lower(written).contains(lower(pass.token)));
}

TEST_F(Limits, CapOpenConnectionsOfAGrantAcrossWorkers) {
  start();
  const Origin origin(echo);
  const DeadPort dead(DeadPort::Manner::refuses);
  const Pass capped = issue("capped", R"("limits": {"max_connections": 2})");
  EXPECT_EQ(try_connect(at(dead), capped), "502 connect_failed");
  server.await_record({{"type", "close"}});
  Connection first = tunnel(at(origin), capped);
  const Connection second = tunnel(at(origin), capped);
  for (int i = 0; i < 6; ++i) EXPECT_EQ(try_connect(at(origin), capped), "429 rate_limited");
  EXPECT_EQ(try_connect(at(origin)), "200");
  first.close();
  EXPECT_TRUE(eventually([&] { return try_connect(at(origin), capped) == "200"; }));
}

TEST_F(Limits, SlowDownRequestsAndLetThemResume) {
  start({.policy = "default_limits: {requests_per_second: 2}"});
  const Website site;
  HttpMessage reply;
  int served = 0;
  while ((reply = get(url(site))).status() == 200 && served < 100) ++served;
  ASSERT_EQ(verdict(reply), "429 rate_limited");
  EXPECT_TRUE(reply.field("Retry-After"));
  EXPECT_GE(served, 2);
  EXPECT_EQ(verdict(get(url(site), issue("neighbour"))), "200");
  EXPECT_TRUE(eventually([&] { return get(url(site)).status() == 200; }));
}

TEST_F(Limits, EndAHeadThatTricklesIn) {
  start({.timeouts = "drain: 100ms, request: 1s"});
  const Website site;
  Connection slow = send("GET " + url(site) + " HTTP/1.1\r\nX-Slow: ");
  Connection mute = server.dial();
  EXPECT_EQ(verdict(get(url(site))), "200");
  ASSERT_TRUE(eventually([&] { return !slow.stays_quiet(50ms) || !slow.try_send("z"); }));
  EXPECT_EQ(verdict(slow.read_message()), "408 request_timeout");
  EXPECT_EQ(slow.read_to_end(), "");
  EXPECT_THAT(mute.read_to_end(), testing::AnyOf("", HasSubstr(" 408 ")));
}

TEST_F(Limits, TakeHeadsUpTo32KiB) {
  start();
  const Website site;
  const auto of_size = [&](std::size_t size) {
    const std::size_t bare = head("GET", url(site), "X-Pad: \r\n").size();
    return head("GET", url(site), "X-Pad: " + std::string(size - bare, 'p') + "\r\n");
  };
  EXPECT_EQ(verdict(send(of_size(32768)).read_message()), "200");
  for (const std::size_t size : {32769, 100'000}) {
    Connection client = send(of_size(size));
    EXPECT_EQ(verdict(client.read_message()), "431 head_too_large") << size;
    EXPECT_EQ(client.read_to_end(), "");
  }
}

TEST_F(Limits, KeepBytesThatAreNotHttpFromHarmingOthers) {
  start();
  const Origin origin(echo);
  Connection bystander = tunnel(at(origin));
  for (unsigned seed = 0; seed < 20; ++seed) {
    Connection client = send("\x01" + noise(500, seed) + "\r\n\r\n");
    EXPECT_EQ(verdict(client.read_message()), "400 bad_request") << seed;
    send(connect_head(at(origin)).substr(0, seed * 9)).reset();
  }
  EXPECT_TRUE(echoes(bystander));
}

TEST_F(Limits, OnDescriptorsAreRaisedAtStart) {
  start({.soft_descriptor_limit = 64});
  const Origin origin(echo);
  std::vector<Connection> clients;
  while (clients.size() < 100) clients.push_back(tunnel(at(origin)));
  for (Connection& client : clients) ASSERT_TRUE(echoes(client));
}

TEST_F(Limits, OnDescriptorsAreSurvivedWhenReached) {
  start({.hard_descriptor_limit = 128});
  const Origin origin(echo);
  Connection bystander = tunnel(at(origin));
  std::vector<Connection> crowd;
  while (crowd.size() < 200) {
    crowd.push_back(server.dial());
    crowd.back().try_send(connect_head(at(origin)));
  }
  int served = 0;
  for (Connection& client : crowd) served += !client.stays_quiet(5ms) && client.read_some().contains(" 200 ") ? 1 : 0;
  EXPECT_LT(served, 64);

  // With no descriptor left for a pipe, bulk has to be copied.
  const std::string bulk = noise(4'000'000);
  auto sender = std::async(std::launch::async, [&] { bystander.send(bulk); });
  EXPECT_EQ(checksum(bystander.read(bulk.size())), checksum(bulk));
  sender.get();

  crowd.clear();
  EXPECT_TRUE(eventually([&] {
    Connection client = server.dial();
    return client.try_send(connect_head(at(origin))) && client.read_some().contains(" 200 ");
  }));
}

TEST_F(Limits, CountAFloodOfDenialsInsteadOfWritingEach) {
  start({.audit = "denials_per_second: 5"});
  const Website site;
  constexpr std::size_t flood = 400;
  Connection client = server.dial();
  for (std::size_t i = 0; i < flood; ++i) {
    client.send(head("GET", "http://" + at(site, "other.test") + "/"));
    ASSERT_EQ(verdict(client.read_message()), "403 host_not_allowed");
  }
  EXPECT_EQ(verdict(get(url(site), allow("other.test"))), "403 host_not_allowed");
  server.await_record({{"verdict", "deny"}, {"task", "narrow"}, {"host", "site.test"}});

  const Fields denial{{"type", "decision"}, {"verdict", "deny"}, {"task", "job"}};
  const auto accounted_for = [&] {
    std::size_t total = 0;
    for (const Fields& record : server.records(denial)) {
      total += record.contains("count") ? std::stoul(record.at("count")) : 1;
    }
    return total;
  };
  EXPECT_TRUE(eventually([&] { return accounted_for() == flood; })) << accounted_for();
  EXPECT_LT(server.records(denial).size(), flood / 2);
}

}  // namespace
}  // namespace hallpass::test
