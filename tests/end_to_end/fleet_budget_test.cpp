// Budgets across nodes.
#include "tests/end_to_end/fleet_fixture.hpp"

namespace hallpass::test {
namespace {

using FleetBudget = Fleet;

TEST_F(FleetBudget, UsesAreExact) {
  start_nodes();
  for (const int uses : {1, 5}) {
    const Pass counted = server.issue(
        fmt::format(R"({{"task": "counted", "allow": [{{"rule": "site.test:1-65535", "max_uses": {}}}]}})", uses));
    const Counts answers = race([&](std::size_t node) { return try_at(*nodes[node], counted); }, 18);
    EXPECT_EQ(answers, (Counts{{"200", uses}, {"403 quota_exceeded", 18 - uses}}));
  }
}

TEST_F(FleetBudget, AUseThatMadeNoConnectionGoesBackToTheFleet) {
  start_nodes();
  const DeadPort dead(DeadPort::Manner::refuses);
  const Pass once = server.issue(R"({"task": "once", "allow": [{"rule": "site.test:1-65535", "max_uses": 1}]})");
  ASSERT_EQ(try_connect(at(dead), once), "502 connect_failed");
  EXPECT_TRUE(eventually([&] { return try_at(second, once) == "200"; }));
  EXPECT_EQ(try_at(server, once), "403 quota_exceeded");
}

TEST_F(FleetBudget, AUseOutlastsTheDeathOfItsNode) {
  start_nodes();
  const Pass once = server.issue(R"({"task": "once", "allow": [{"rule": "site.test:1-65535", "max_uses": 1}]})");
  ASSERT_EQ(try_at(second, once), "200");
  second.stop(SIGKILL);
  second.start();
  EXPECT_EQ(try_at(second, once), "403 quota_exceeded");
}

TEST_F(FleetBudget, AUseOutlastsADatabaseThatLostNothingElse) {
  start_nodes();
  const Pass once = server.issue(R"({"task": "once", "allow": [{"rule": "site.test:1-65535", "max_uses": 1}]})");
  const auto is_stored = [&] { return database->sql("SELECT sum(spent) FROM hallpass_leases") == "1"; };
  database->back_up();
  ASSERT_TRUE(eventually([&] { return try_at(second, once) == "200"; }));
  ASSERT_TRUE(
      eventually([&] { return is_stored() && database->sql("SELECT count(*) FROM hallpass_spending") == "1"; }));
  database->restore();
  ASSERT_TRUE(eventually(is_stored));
  EXPECT_EQ(try_at(third, once), "403 quota_exceeded");
}

TEST_F(FleetBudget, AUseWhoseLeaseWasAnsweredTooLateGoesBackToTheFleet) {
  start_nodes("max_staleness: 6s");
  const Pass once = server.issue(R"({"task": "once", "allow": [{"rule": "site.test:1-65535", "max_uses": 1}]})");
  database->sql(
      "CREATE SEQUENCE calls; CREATE FUNCTION first_is_slow() RETURNS trigger LANGUAGE plpgsql AS "
      "$$ BEGIN IF nextval('calls') = 1 THEN PERFORM pg_sleep(4); END IF; RETURN NEW; END $$; "
      "CREATE TRIGGER slow BEFORE INSERT ON hallpass_leases FOR EACH ROW EXECUTE FUNCTION first_is_slow()");
  ASSERT_EQ(try_at(second, once), "503 store_unavailable");
  EXPECT_TRUE(eventually([&] { return try_at(third, once) == "200"; }));
}

TEST_F(FleetBudget, RequestsOfAFamilyAreSpentToTheLastAndNoFurther) {
  start_nodes();
  const Pass parent = issue("parent", R"("delegation_depth": 1, "limits": {"max_requests": 100})");
  const Pass child = pass_in(
      task_call(second, parent, "POST", "/v1/delegations", R"({"task": "child", "allow": ["site.test:1-65535"]})"));
  // This node leases more than it uses, and must give the rest back.
  std::atomic<int> served = try_at(third, parent) == "200" ? 1 : 0;
  const Counts last = race(
      [&](std::size_t node) {
        for (;; ++served) {
          if (std::string answer = try_at(*nodes[node % 2], node == 0 ? parent : child); answer != "200") return answer;
        }
      },
      6);
  EXPECT_EQ(last, (Counts{{"403 quota_exceeded", 6}}));
  EXPECT_EQ(served, 100);
  EXPECT_TRUE(eventually([&] { return shown(third, parent, "used.requests") == "100"; }));
}

TEST_F(FleetBudget, DownloadsAtAllNodesShareOneByteBudget) {
  constexpr std::size_t budget = 20'000'000;
  start_nodes();
  origin.emplace([](Connection& peer) {
    for (const std::string piece(100'000, 'x');;) peer.send(piece);
  });
  const Pass metered = issue("metered", fmt::format(R"("limits": {{"max_bytes_down": {}}})", budget));
  race([&](std::size_t node) {
    return nodes[node]->dial().send(connect_head(at(*origin), metered)).read_to_end().substr(0, 12);
  });
  std::size_t relayed = 0;
  for (ServerProcess* node : nodes) {
    node->await_record({{"type", "decision"}, {"task", "metered"}});
    if (node->records({{"task", "metered"}, {"verdict", "allow"}}).empty()) continue;
    const Fields close = node->await_record({{"type", "close"}, {"task", "metered"}});
    EXPECT_EQ(close.at("end"), "quota_exceeded");
    relayed += std::stoul(close.at("bytes_down"));
  }
  EXPECT_EQ(relayed, budget);
  EXPECT_TRUE(everywhere(metered, "403 quota_exceeded"));
}

TEST_F(FleetBudget, AReplyWaitsForLeasesAndArrivesWhole) {
  start_nodes();
  const std::string body(3'000'000, 'x');
  const Origin site([&](Connection& peer) {
    peer.read_message();
    peer.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").send(chunk(body)).send(chunk({}));
  });
  const Pass metered = issue("metered", R"("limits": {"max_bytes_up": "3100KB", "max_bytes_down": "3100KB"})");
  Connection client = second.dial();
  client.send(head("POST", url(site), "Transfer-Encoding: chunked\r\n", metered)).send(chunk(body)).send(chunk({}));
  EXPECT_EQ(client.read_message().body.size(), body.size());
}

TEST_F(FleetBudget, ConnectionsAreCountedAtEachNode) {
  start_nodes();
  const Pass capped = issue("capped", R"("limits": {"max_connections": 1})");
  const Connection one = tunnel_at(server, capped);
  const Connection two = tunnel_at(second, capped);
  EXPECT_EQ(try_at(second, capped), "429 rate_limited");
}

}  // namespace
}  // namespace hallpass::test
