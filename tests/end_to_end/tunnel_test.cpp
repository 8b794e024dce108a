#include <sys/socket.h>

#include <atomic>
#include <future>
#include <thread>

#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {
namespace {

constexpr std::size_t mib = std::size_t{1} << 20;

using Tunnels = EndToEnd;
using TunnelsOnWebPorts = Isolated;

/// Counts what arrives, and says nothing.
Origin::Script count_into(std::atomic<std::size_t>& received) {
  return [&received](Connection& client) { received += client.read_to_end().size(); };
}

TEST_F(Tunnels, CarryBytesAndAreRecordedFromDecisionToClose) {
  start();
  const Origin origin([](Connection& client) { client.send(client.read(3) + " and more").read_to_end(); });
  Connection client = send(connect_head(at(origin)));
  const HttpMessage reply = client.read_head();
  EXPECT_EQ(reply.status(), 200);
  EXPECT_FALSE(reply.field("Content-Length") || reply.field("Transfer-Encoding")) << reply.head;
  EXPECT_EQ(client.send("one").read(12), "one and more");
  client.close();

  const Fields decision = server.await_record({{"type", "decision"},
                                               {"v", "1"},
                                               {"task", "job"},
                                               {"grant", pass.id},
                                               {"via", "connect"},
                                               {"host", "site.test"},
                                               {"port", std::to_string(origin.port())},
                                               {"addresses", R"(["127.0.0.2"])"},
                                               {"verdict", "allow"},
                                               {"reason", "allowed"}});
  server.await_record({{"type", "close"},
                       {"decision", decision.at("id")},
                       {"peer", at(origin, origin_address)},
                       {"bytes_up", "3"},
                       {"bytes_down", "12"},
                       {"end", "done"}});
  expect_log_without_gaps();
}

TEST_F(Tunnels, OpenForEveryKindOfHeadThatClientsSend) {
  start();
  const Origin origin(echo);
  for (const std::string& first : {
           fmt::format("CONNECT {} HTTP/1.0\r\n", at(origin)),
           fmt::format("CONNECT {} HTTP/1.1\r\nhost: site.test\r\nconnection: close\r\n", at(origin)),
           fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n", at(origin, "WWW.Site.Test.")),
       }) {
    Connection client = send(first + credentials(pass) + "\r\n");
    ASSERT_EQ(verdict(client.read_head()), "200") << first;
    EXPECT_TRUE(echoes(client)) << first;
  }
}

TEST_F(Tunnels, OpenWhenTheHeadComesByteByByte) {
  start();
  const Origin origin(echo);
  Connection client = server.dial();
  for (const char byte : connect_head(at(origin))) {
    client.send({&byte, 1});
    std::this_thread::sleep_for(1ms);
  }
  ASSERT_EQ(verdict(client.read_head()), "200");
  EXPECT_TRUE(echoes(client));
}

TEST_F(Tunnels, OpenOnTheConnectionThatWasChallenged) {
  start();
  const Origin origin(echo);
  Connection client = send(fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\n", at(origin)));
  const HttpMessage challenge = client.read_message();
  EXPECT_EQ(verdict(challenge), "407 token_missing");
  EXPECT_EQ(challenge.field("Proxy-Authenticate"), R"(Basic realm="hallpass")");
  if (challenge.field("Connection") == "close") client = server.dial();
  ASSERT_EQ(verdict(client.send(connect_head(at(origin))).read_head()), "200");
  EXPECT_TRUE(echoes(client));
}

TEST_F(Tunnels, KeepBytesAndAHalfCloseThatCameWithTheHead) {
  start();
  const Origin origin([](Connection& client) { client.send(checksum(client.read_to_end())); });
  for (const std::size_t size : {1, 50'000}) {
    Connection client = send(connect_head(at(origin)) + noise(size));
    client.finish_sending();
    ASSERT_EQ(verdict(client.read_head()), "200");
    EXPECT_EQ(client.read_to_end(), checksum(noise(size)));
  }
}

TEST_F(Tunnels, LetTheServerSpeakFirst) {
  start();
  const Origin origin([](Connection& client) { echo(client.send("220 ready\r\n")); });
  Connection client = tunnel(at(origin));
  EXPECT_EQ(client.read_until("\r\n"), "220 ready\r\n");
  EXPECT_TRUE(echoes(client));
}

TEST_F(Tunnels, CarryTheAnswerAfterTheClientHasFinishedSending) {
  start();
  const Origin origin([](Connection& client) {
    client.read_to_end();
    pause_briefly();
    client.send(noise(2 * mib));
  });
  Connection client = tunnel(at(origin));
  client.send("that is all").finish_sending();
  EXPECT_EQ(checksum(client.read_to_end()), checksum(noise(2 * mib)));
  EXPECT_FALSE(client.ends_in_reset());
}

TEST_F(Tunnels, CarryAnUploadAfterTheServerHasFinishedSending) {
  start();
  std::promise<std::string> received;
  const Origin origin([&](Connection& client) {
    client.send("go on").finish_sending();
    received.set_value(checksum(client.read_to_end()));
  });
  Connection client = tunnel(at(origin));
  EXPECT_EQ(client.read_to_end(), "go on");
  client.send(noise(2 * mib)).finish_sending();
  ASSERT_TRUE(eventually([&] { return origin.finished() == 1; }));
  EXPECT_EQ(received.get_future().get(), checksum(noise(2 * mib)));
}

TEST_F(Tunnels, CarryBulkBothWaysAtOnceWithoutMixingStreams) {
  start();
  const Origin origin(echo);
  constexpr std::size_t size = 16 * mib + 7;
  std::vector<std::future<std::string>> streams;
  streams.reserve(4);
  for (unsigned seed = 0; seed < 4; ++seed) {
    streams.push_back(std::async(std::launch::async, [seed, client = tunnel(at(origin))]() mutable {
      auto sender = std::async(std::launch::async, [&] { client.send(noise(size, seed)).finish_sending(); });
      const std::string received = client.read_to_end();
      sender.get();
      return checksum(received);
    }));
  }
  for (unsigned seed = 0; seed < 4; ++seed) EXPECT_EQ(streams[seed].get(), checksum(noise(size, seed)));
  const std::string count = std::to_string(size);
  EXPECT_TRUE(eventually([&] { return server.records({{"bytes_up", count}, {"bytes_down", count}}).size() == 4; }));
}

TEST_F(Tunnels, PassMessagesUrgentDataAndTheEndOnAnyReadAfterBulk) {
  start();
  const Descriptor listener = bound_socket(origin_address, 0);
  ASSERT_EQ(::listen(listener.get(), 1), 0);
  const std::string bulk = noise(mib);
  for (int round = 0; round < 24; ++round) {
    SCOPED_TRACE(round);
    Connection client = tunnel(fmt::format("site.test:{}", local_port(listener)));
    const int accepted = ::accept(listener.get(), nullptr, nullptr);
    Connection origin{Descriptor(accepted)};
    auto sender = std::async(std::launch::async, [&] { origin.send(bulk); });
    ASSERT_EQ(checksum(client.read(bulk.size())), checksum(bulk));
    sender.get();
    // The relay goes back to copying after some of these.
    for (int message = 0; message < round / 2; ++message) {
      origin.send("x");
      ASSERT_EQ(client.read(1), "x");
    }
    const bool urgent = round % 2 == 1;
    if (urgent) {
      ASSERT_EQ(::send(accepted, "ab!", 3, MSG_OOB), 3);
      origin.send("cd");
    }
    origin.finish_sending();
    EXPECT_EQ(client.read_to_end(), urgent ? "abcd" : "");
    client.send("still heard").finish_sending();
    EXPECT_EQ(origin.read_to_end(), "still heard");
  }
}

TEST_F(Tunnels, HoldTheSenderBackWhileTheReaderPauses) {
  start();
  constexpr unsigned blocks = 96;
  std::atomic<unsigned> sent = 0;
  const Origin source([&](Connection& client) {
    for (; sent < blocks; ++sent) client.send(noise(mib, sent));
  });
  const Origin bystander(echo);
  Connection client = tunnel(at(source));
  for (unsigned before = blocks + 1; before != sent;) {
    before = sent;
    std::this_thread::sleep_for(200ms);
  }
  EXPECT_LT(sent, blocks) << "the proxy holds more than the kernel's buffers can";
  Connection other = tunnel(at(bystander));
  EXPECT_TRUE(echoes(other));
  for (unsigned block = 0; block < blocks; ++block) ASSERT_TRUE(client.read(mib) == noise(mib, block)) << block;
  EXPECT_FALSE(client.ends_in_reset());
}

TEST_F(Tunnels, LeaveNoBytesOfAnAbandonedDownloadForTheNext) {
  start();
  const Origin origin([](Connection& client) { client.send(noise(8 * mib, client.read(1)[0])); });
  for (int round = 0; round < 4; ++round) {
    Connection abandoned = tunnel(at(origin));
    abandoned.send("a").read(mib);
    pause_briefly();
    abandoned.reset();
    EXPECT_EQ(checksum(tunnel(at(origin)).send("b").read_to_end()), checksum(noise(8 * mib, 'b')));
  }
}

TEST_F(Tunnels, PassOnAResetByTheServer) {
  start();
  const Origin origin([](Connection& client) {
    client.read(1);
    client.reset();
  });
  EXPECT_TRUE(tunnel(at(origin)).send("x").ends_in_reset());
  server.await_record({{"type", "close"}, {"end", "upstream_reset"}});
}

TEST_F(Tunnels, PassOnAResetByTheClient) {
  start();
  std::atomic<bool> saw_reset = false;
  const Origin origin([&](Connection& client) { saw_reset = client.send(client.read(5)).ends_in_reset(); });
  Connection client = tunnel(at(origin));
  ASSERT_TRUE(echoes(client));
  client.reset();
  ASSERT_TRUE(eventually([&] { return origin.finished() == 1; }));
  EXPECT_TRUE(saw_reset);
  server.await_record({{"type", "close"}, {"end", "client_reset"}});
}

TEST_F(Tunnels, EndWhenIdleAndNotWhileInUse) {
  start({.timeouts = "drain: 100ms, idle: 1500ms"});
  const Origin origin(echo);
  Connection idle = tunnel(at(origin));
  Connection busy = tunnel(at(origin));
  ASSERT_TRUE(echoes(idle));
  ASSERT_TRUE(eventually([&] { return !echoes(busy) || !idle.stays_quiet(0ms); }));
  pause_briefly();
  EXPECT_TRUE(echoes(busy));
  server.await_record({{"type", "close"}, {"end", "idle_timeout"}});
}

TEST_F(Tunnels, ReachTheNextAddressWhenOneRefusesOrNeverAnswers) {
  start();
  dns->add("two.site.test", {spare_address, origin_address});
  for (const auto manner : {DeadPort::Manner::refuses, DeadPort::Manner::never_answers}) {
    const Origin origin(echo);
    const DeadPort dead(manner, {.address = spare_address, .port = origin.port()});
    Connection client = tunnel(at(origin, "two.site.test"));
    EXPECT_TRUE(echoes(client));
  }
}

TEST_F(Tunnels, SayWhyTheyCouldNotBeMade) {
  start({.timeouts = "drain: 100ms, dns: 1s, connect: 300ms"});
  const DeadPort refusing(DeadPort::Manner::refuses);
  const DeadPort mute(DeadPort::Manner::never_answers);
  dns->silence("mute.site.test");
  EXPECT_EQ(try_connect(at(refusing)), "502 connect_failed");
  EXPECT_EQ(try_connect(at(mute)), "504 connect_timeout");
  EXPECT_EQ(try_connect(at(refusing, "unknown.site.test")), "502 dns_failed");
  EXPECT_EQ(try_connect(at(refusing, "mute.site.test")), "504 dns_timeout");
  server.await_record({{"type", "close"}, {"end", "connect_failed"}, {"status", "502"}});
  server.await_record(
      {{"type", "decision"}, {"verdict", "error"}, {"reason", "dns_failed"}, {"facts.lookup", "dns_failed"}});
}

TEST_F(Tunnels, CarryAClientHelloHoweverItIsCut) {
  start();
  const Origin origin(echo);
  const std::string whole = openssl_client_hello("Site.Test", 4000);
  for (const std::string& hello : {whole, split_tls_record(whole, 90)}) {
    Connection client = tunnel(at(origin));
    std::size_t sent = 0;
    for (const std::size_t end : {1, 5, 7, 100, 1500}) {
      client.send(hello.substr(sent, end - sent));
      sent = end;
      EXPECT_TRUE(client.stays_quiet(20ms)) << "forwarded before the name was known: " << end;
    }
    EXPECT_EQ(checksum(client.send(hello.substr(sent)).read(hello.size())), checksum(hello));
  }
}

TEST_F(Tunnels, ForwardNothingOfAClientHelloForAnotherName) {
  start();
  std::atomic<std::size_t> received = 0;
  const Origin origin(count_into(received));
  for (const std::string& hello : {openssl_client_hello("other.test"), openssl_client_hello("www.site.test"),
                                   openssl_client_hello(""), split_tls_record(openssl_client_hello("other.test"), 3)}) {
    EXPECT_EQ(tunnel(at(origin)).send(hello).read_to_end(), "");
  }
  send(connect_head(at(origin)) + openssl_client_hello("other.test")).read_to_end();

  const Fields denial{{"type", "decision"}, {"verdict", "deny"}, {"reason", "sni_mismatch"}, {"host", "site.test"}};
  EXPECT_TRUE(eventually([&] { return server.records(denial).size() == 5; }));
  ASSERT_TRUE(eventually([&] { return origin.finished() == origin.connections(); }));
  EXPECT_EQ(received, 0U);
}

TEST_F(Tunnels, CheckTheClientHelloAlsoAfterTheServerSpokeFirst) {
  start();
  const Origin origin([](Connection& client) { echo(client.send("hi")); });
  Connection client = tunnel(at(origin));
  ASSERT_EQ(client.read(2), "hi");
  EXPECT_EQ(client.send(openssl_client_hello("other.test")).read_to_end().size(), 0U);
  server.await_record({{"type", "decision"}, {"reason", "sni_mismatch"}});
}

TEST_F(Tunnels, ToAnAddressHoldTheSniToTheDenyRulesOnly) {
  start({.policy = "deny: [other.test]"});
  const Origin origin(echo);
  const std::string target = at(origin, origin_address);
  const Pass literal = allow(target);
  const std::string hello = openssl_client_hello("anything.test");
  EXPECT_EQ(checksum(tunnel(target, literal).send(hello).read(hello.size())), checksum(hello));
  EXPECT_EQ(tunnel(target, literal).send(openssl_client_hello("other.test")).read_to_end().size(), 0U);
  EXPECT_THAT(dns->queries(), testing::IsEmpty());
}

TEST_F(TunnelsOnWebPorts, CarryOnlyTlsOn443) {
  start();
  std::atomic<std::size_t> received = 0;
  const Origin origin(count_into(received), {.port = 443});
  for (const char* opening : {"GET / HTTP/1.1\r\nHost: site.test\r\n\r\n", "SSH-2.0-client\r\n"}) {
    EXPECT_EQ(tunnel("site.test:443").send(opening).read_to_end(), "");
  }
  server.await_record({{"type", "decision"}, {"verdict", "deny"}, {"reason", "protocol_mismatch"}});

  const std::string hello = openssl_client_hello("site.test");
  tunnel("site.test:443").send(hello).finish_sending();
  ASSERT_TRUE(eventually([&] { return origin.finished() == 3; }));
  EXPECT_EQ(received, hello.size());
}

TEST_F(TunnelsOnWebPorts, CarryAnythingOn443UnderATcpRule) {
  start();
  const Origin origin(echo, {.port = 443});
  Connection client = tunnel("site.test:443", allow("tcp://site.test:443"));
  EXPECT_TRUE(echoes(client));
}

TEST_F(TunnelsOnWebPorts, EndWhenAClientHelloIsNeverFinished) {
  start({.timeouts = "drain: 100ms, request: 1s"});
  const Origin origin(echo, {.port = 443});
  EXPECT_EQ(tunnel("site.test:443").send(openssl_client_hello("site.test").substr(0, 40)).read_to_end().size(), 0U);
}

TEST_F(TunnelsOnWebPorts, HoldEveryRequestOn80ToTheHostOfTheTunnel) {
  start();
  const Website site({.port = 80});
  Connection client = tunnel("site.test:80");
  EXPECT_EQ(client.send("GET /1 HTTP/1.1\r\nHost: site.test\r\n\r\n").read_message().body, "/1");
  EXPECT_EQ(client.send("GET /2 HTTP/1.1\r\nHost: SITE.test:80\r\n\r\n").read_message().body, "/2");
  EXPECT_EQ(verdict(client.send("GET /3 HTTP/1.1\r\nHost: other.test\r\n\r\n").read_message()), "403 host_mismatch");
  const char* absolute = "GET http://other.test/4 HTTP/1.1\r\nHost: site.test\r\n\r\n";
  EXPECT_EQ(verdict(tunnel("site.test:80").send(absolute).read_message()), "403 host_mismatch");
  EXPECT_EQ(site.requests().size(), 2U);
  server.await_record(
      {{"type", "decision"}, {"verdict", "deny"}, {"reason", "host_mismatch"}, {"facts.objection", "host_mismatch"}});
}

TEST_F(TunnelsOnWebPorts, ServeARequestOn80ThatCameWithTheHead) {
  start();
  const Website site({.port = 80});
  Connection client = send(connect_head("site.test:80") + "GET /early HTTP/1.1\r\nHost: site.test\r\n\r\n");
  ASSERT_EQ(verdict(client.read_head()), "200");
  EXPECT_EQ(client.read_message().body, "/early");
}

TEST_F(TunnelsOnWebPorts, EndOn80WithTheirGrantEvenBetweenRequests) {
  start();
  const Website site({.port = 80});
  Connection client = tunnel("site.test:80");
  EXPECT_EQ(client.send("GET / HTTP/1.1\r\nHost: site.test\r\n\r\n").read_message().status(), 200);
  ASSERT_LT(server.admin("DELETE", "/v1/grants/" + pass.id).status(), 300);
  EXPECT_TRUE(client.ends_in_reset());
}

TEST_F(TunnelsOnWebPorts, ReachIpv6Origins) {
  start({.internal = "{networks: ['::1/128']}"});
  std::optional<Origin> origin;
  try {
    origin.emplace(echo, OriginOptions{.address = "::1"});
  } catch (const ConnectionError& error) {
    GTEST_SKIP() << "this kernel has no IPv6: " << error.what();
  }
  dns->add("six.site.test", {"::1"});
  Connection named = tunnel(at(*origin, "six.site.test"));
  EXPECT_TRUE(echoes(named));
  Connection literal = tunnel(at(*origin, "[::1]"), allow(at(*origin, "[::1]")));
  EXPECT_TRUE(echoes(literal));
}

}  // namespace
}  // namespace hallpass::test
