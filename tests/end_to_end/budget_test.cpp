#include <array>
#include <atomic>
#include <csignal>
#include <thread>
#include <vector>

#include "tests/end_to_end/inspection_fixture.hpp"

namespace hallpass::test {
namespace {

/// Far enough into a transfer for the relay to have changed to `splice`, and no multiple of any buffer.
constexpr std::size_t bulk_size = 3'000'001;
/// More than a budget and every buffer on the way.
constexpr std::size_t flood_size = std::size_t{64} << 20;

std::string limit(std::string_view key, std::size_t amount) {
  return fmt::format(R"("delegation_depth":1,"limits":{{"{}":{}}})", key, amount);
}

/// Counts every byte that reaches it, over all connections.
struct Sink {
  std::atomic<std::size_t> bytes = 0;
  const Origin origin{[this](Connection& peer) {
    for (std::string got = peer.read_some(); !got.empty(); got = peer.read_some()) bytes += got.size();
  }};

  std::uint16_t port() const { return origin.port(); }
  /// Once that many connections have come and gone.
  std::size_t total(int connections = 1) const {
    EXPECT_TRUE(eventually([&] { return origin.finished() >= connections; }));
    return bytes;
  }
};

void flood(Connection& peer) {
  const std::string piece(std::size_t{1} << 20, 'x');
  for (std::size_t sent = 0; sent < flood_size && peer.try_send(piece);) sent += piece.size();
}

class Budgets : public Inspecting {
 protected:
  Pass child_of(const Pass& parent, std::string_view members = {}) {
    const std::string body = fmt::format(R"({{"task":"sub","allow":["site.test:1-65535"]{}}})", members);
    const std::string length = fmt::format("Content-Length: {}\r\n", body.size());
    const Fields child = parse_fields(
        send(head("POST", "http://hallpass.internal/v1/delegations", length, parent).append(body)).read_message().body);
    return {.id = child.at("id"), .token = child.at("token"), .proxy_url = child.at("proxy_url")};
  }

  std::size_t used(const Pass& grant, const std::string& counter) {
    return std::stoull(parse_fields(server.admin("GET", "/v1/grants/" + grant.id).body).at("used." + counter));
  }

  Fields cut() { return server.await_record({{"type", "close"}, {"end", "quota_exceeded"}}); }

  /// Sends bytes that fit the budget, and waits until the sink has them.
  void deliver(Connection& client, std::size_t count) {
    const std::size_t before = sink.bytes;
    client.send(std::string(count, 'x'));
    EXPECT_TRUE(eventually([&] { return sink.bytes >= before + count; }));
  }

  Sink sink;
};

TEST_F(Budgets, ATunnelCarriesItsLastByteAndNotTheNext) {
  start();
  int connections = 0;
  for (const std::size_t budget : {std::size_t{1}, std::size_t{1000}, bulk_size}) {
    sink.bytes = 0;
    const Pass capped = issue("capped", limit("max_bytes_up", budget));
    Connection client = tunnel(at(sink), capped);
    deliver(client, budget);
    EXPECT_TRUE(client.stays_quiet(30ms));
    EXPECT_TRUE(client.send("x").ends_in_reset());
    EXPECT_EQ(sink.total(++connections), budget);
    EXPECT_EQ(try_connect(at(sink), capped), "403 quota_exceeded");
  }
}

TEST_F(Budgets, AFloodStopsAtTheByteInEitherDirection) {
  start();
  const Pass sender = issue("sender", limit("max_bytes_up", bulk_size));
  Connection up = tunnel(at(sink), sender);
  flood(up);
  EXPECT_LE(sink.total(), bulk_size);
  EXPECT_EQ(cut().at("bytes_up"), std::to_string(bulk_size));
  EXPECT_EQ(used(sender, "bytes_up"), bulk_size);

  const Origin source{flood};
  const Pass receiver = issue("receiver", limit("max_bytes_down", bulk_size));
  Connection down = tunnel(at(source), receiver);
  EXPECT_LE(down.read_to_end().size(), bulk_size);
  EXPECT_TRUE(down.ends_in_reset());
  EXPECT_EQ(used(receiver, "bytes_down"), bulk_size);
  EXPECT_EQ(try_connect(at(source), receiver), "403 quota_exceeded");
}

TEST_F(Budgets, AnOverrunIsADenialThatTheTaskAndTheOperatorSee) {
  start();
  const Origin source{flood};
  tunnel(at(source), issue("receiver", limit("max_bytes_down", 10))).read_to_end();
  const Pass sender = issue("sender", limit("max_bytes_up", 10));
  EXPECT_EQ(verdict(get(url(sink), sender)), "403 quota_exceeded");
  server.await_record({{"task", "receiver"}, {"reason", "quota_exceeded"}, {"facts.limit", "max_bytes_down"}});
  server.await_record({{"task", "sender"}, {"reason", "quota_exceeded"}, {"facts.limit", "max_bytes_up"}});
  EXPECT_THAT(get("http://hallpass.internal/", sender).body, HasSubstr(at(sink) + " quota_exceeded (1 time"));
  EXPECT_EQ(parse_fields(server.command({"audit", "summary", "--json"}).out).at("totals.denied"), "2");
}

TEST_F(Budgets, BytesBehindTheConnectHeadCount) {
  start();
  int connections = 0;
  for (const char* scheme : {"", "tcp://"}) {
    const Pass capped = server.issue(
        fmt::format(R"({{"task":"capped","allow":["{}{}"],{}}})", scheme, at(sink), limit("max_bytes_up", 10)));
    send(connect_head(at(sink), capped) + std::string(11, 'x')).read_to_end();
    EXPECT_LE(sink.total(++connections), 10U) << scheme;
    sink.bytes = 0;
  }
}

TEST_F(Budgets, APlainRequestPaysForItsHeadAndItsFraming) {
  start();
  const Pass tiny = issue("tiny", limit("max_bytes_up", 100));
  EXPECT_EQ(verdict(get(url(sink, "/" + std::string(100, 'x')), tiny)), "403 quota_exceeded");
  EXPECT_EQ(sink.total(), 0U);

  const Pass sized = issue("sized", limit("max_bytes_up", bulk_size));
  Connection client = send(head("PUT", url(sink), "Content-Length: 999999999\r\n", sized));
  flood(client);
  EXPECT_LE(sink.total(2), bulk_size);
  EXPECT_EQ(used(sized, "bytes_up"), bulk_size);

  sink.bytes = 0;
  const Pass chunked = issue("chunked", limit("max_bytes_up", 10'000));
  client = send(head("PUT", url(sink), "Transfer-Encoding: chunked\r\n", chunked));
  for (int i = 0; i < 10'000 && client.try_send(chunk("x"));) ++i;
  EXPECT_EQ(verdict(client.read_head()), "403 quota_exceeded");
  EXPECT_LE(sink.total(3), used(chunked, "bytes_up"));
  EXPECT_LE(used(chunked, "bytes_up"), 10'000U);
}

TEST_F(Budgets, ACutReplyNeverLooksComplete) {
  start();
  for (const std::string framing : {"Content-Length: 999999999\r\n\r\n",
                                    "Transfer-Encoding: chunked\r\n\r\nfffffff\r\n", "Connection: close\r\n\r\n"}) {
    const Origin source{[&](Connection& peer) {
      peer.read_head();
      flood(peer.send("HTTP/1.1 200 OK\r\n" + framing));
    }};
    const Pass capped = issue("capped", limit("max_bytes_down", bulk_size));
    EXPECT_THROW(get(url(source), capped), ConnectionError) << framing;
    EXPECT_LE(used(capped, "bytes_down"), bulk_size);
    EXPECT_EQ(verdict(get(url(source), capped)), "403 quota_exceeded");
  }
}

TEST_F(Budgets, HoldInsideAnInspectedTunnel) {
  start(options());
  const Website site(secure());
  const Pass capped = issue("capped", R"("secrets":["api"],)" + limit("max_bytes_up", 10'000));
  Connection client = inside(at(site), capped);
  EXPECT_EQ(verdict(client.send(post(at(site), std::string(6000, 'x'))).read_message()), "200");
  EXPECT_EQ(used(capped, "bytes_up"), site.requests().at(0).head.size() + 6000);
  client.try_send(post(at(site), std::string(6000, 'x')));
  cut();
  EXPECT_EQ(site.requests().size(), 1U);
  EXPECT_LE(used(capped, "bytes_up"), 10'000U);
}

TEST_F(Budgets, ChildrenThatRaceShareTheirParentsBytes) {
  start();
  const Pass parent = issue("lead", limit("max_bytes_up", bulk_size));
  const std::array children{child_of(parent), child_of(parent)};
  constexpr int tunnels = 8;
  std::vector<Connection> clients;
  clients.reserve(tunnels);
  for (std::size_t i = 0; i < tunnels; ++i) clients.push_back(tunnel(at(sink), children.at(i % 2)));
  {
    std::vector<std::jthread> senders;
    senders.reserve(tunnels);
    for (Connection& client : clients) senders.emplace_back([&client] { flood(client); });
  }
  EXPECT_LE(sink.total(tunnels), used(parent, "bytes_up"));
  EXPECT_LE(used(parent, "bytes_up"), bulk_size);
  EXPECT_EQ(used(children[0], "bytes_up") + used(children[1], "bytes_up"), used(parent, "bytes_up"));
  EXPECT_EQ(try_connect(at(sink), child_of(parent)), "403 quota_exceeded");
}

TEST_F(Budgets, AChildThatRunsOutLeavesItsParentWorking) {
  start();
  const Pass parent = issue("lead", limit("max_bytes_up", 1000));
  Connection own = tunnel(at(sink), parent);
  Connection child = tunnel(at(sink), child_of(parent, R"(,"limits":{"max_bytes_up":100})"));
  deliver(child, 100);
  EXPECT_TRUE(child.send("x").ends_in_reset());
  deliver(own, 900);
  EXPECT_TRUE(own.send("x").ends_in_reset());
  EXPECT_EQ(sink.total(2), 1000U);
}

TEST_F(Budgets, GoOnFromTheSameByteAfterAStopAndAfterACrash) {
  start();
  const Pass parent = issue("lead", limit("max_bytes_up", 1000));
  const Pass child = child_of(parent);
  Connection client = tunnel(at(sink), child);
  deliver(client, 300);
  server.stop(SIGTERM);
  server.start();

  client = tunnel(at(sink), child);
  deliver(client, 300);
  // A lease that lies unused for a second goes back, also that of a tunnel which is still open.
  std::this_thread::sleep_for(3s);
  server.stop(SIGKILL);
  server.start();

  client = tunnel(at(sink), parent);
  deliver(client, 400);
  EXPECT_TRUE(client.send("x").ends_in_reset());
  EXPECT_EQ(sink.total(3), 1000U);
}

TEST_F(Budgets, ACrashRefundsNoUseAndNoRequest) {
  start();
  const Pass once = server.issue(R"({"task":"once","allow":[{"rule":"site.test:1-65535","max_uses":1}]})");
  const Pass twice = issue("twice", limit("max_requests", 2));
  std::map<std::string, int> admitted;
  for (int crashes = 0; crashes < 4; ++crashes) {
    for (const Pass& one : {once, twice}) admitted[one.id] += try_connect(at(sink), one) == "200" ? 1 : 0;
    server.stop(SIGKILL);
    server.start();
  }
  EXPECT_EQ(admitted[once.id], 1);
  EXPECT_EQ(admitted[twice.id], 2);
}

TEST_F(Budgets, ACrashRefundsNoBytesAlsoWhereOnePieceIsMoreThanTheLeaseHasLeft) {
  constexpr std::size_t piece = 50'000;
  start();
  const Pass capped = issue("capped", limit("max_bytes_up", 4 * piece));
  for (int crashes = 0; crashes < 4; ++crashes) {
    std::vector<Connection> clients;
    // Each is a tunnel's opening, which is read whole. Two are more than one lease.
    for (int i = 0; i < 2; ++i) {
      const std::size_t before = sink.bytes;
      Connection& client = clients.emplace_back(server.dial());
      if (client.send(head("CONNECT", at(sink), "", capped)).read_head().status() != 200) break;
      client.try_send(std::string(piece, 'x'));
      EXPECT_TRUE(eventually([&] { return sink.bytes >= before + piece || !client.stays_quiet(1ms); }));
    }
    server.stop(SIGKILL);
    server.start();
  }
  EXPECT_GE(sink.bytes, 2 * piece);
  EXPECT_LE(sink.bytes, 4 * piece);
}

}  // namespace
}  // namespace hallpass::test
