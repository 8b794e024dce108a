// What is decided at one node holds at all.
#include <boost/json/parse.hpp>
#include <set>

#include "tests/end_to_end/fleet_fixture.hpp"

namespace hallpass::test {
namespace {

constexpr std::string_view child_body = R"({"task": "child", "allow": ["site.test:1-65535"]})";
constexpr std::string_view wish_body = R"({"allow": ["other.test:1-65535"], "why": "docs"})";

TEST_F(Fleet, AFreshTokenWorksAtOnceAndItsTaskCanBeRevokedAtOnce) {
  start_nodes();
  for (int i = 0; i < 20; ++i) {
    const std::string task = fmt::format("job-{}", i);
    const Pass fresh = issue(task);
    Connection open = tunnel_at(second, fresh);
    const Pass later = issue(task);
    const HttpMessage revoked = third.admin("DELETE", "/v1/tasks/" + task);
    ASSERT_EQ(revoked.status(), 200);
    EXPECT_THAT(revoked.body, testing::AllOf(HasSubstr(fresh.id), HasSubstr(later.id)));
    EXPECT_TRUE(open.ends_in_reset());
    EXPECT_EQ(shown(server, later, "state"), "revoked");
  }
  EXPECT_EQ(third.admin("DELETE", "/v1/tasks/mistyped").status(), 404);
  EXPECT_EQ(third.admin("DELETE", path_of(issue("by-id"))).status(), 200);
}

TEST_F(Fleet, EveryKindOfChangeReachesEveryNode) {
  start_nodes();
  ASSERT_EQ(second.admin("POST", path_of(pass, "/rules"), R"({"allow": ["other.test:1-65535"]})").status(), 200);
  EXPECT_TRUE(everywhere(pass, "200", "other.test"));

  Connection open = tunnel_at(third, pass);
  ASSERT_EQ(server.admin("POST", path_of(pass, "/suspend")).status(), 200);
  EXPECT_TRUE(open.ends_in_reset());
  ASSERT_EQ(second.admin("POST", path_of(pass, "/resume")).status(), 200);
  EXPECT_TRUE(everywhere(pass, "200"));

  const Pass rotated = pass_in(third.admin("POST", path_of(pass, "/rotate")));
  EXPECT_EQ(try_at(server, rotated), "200");
  EXPECT_TRUE(everywhere(pass, "407 token_invalid"));

  open = tunnel_at(second, rotated);
  ASSERT_EQ(server.admin("POST", "/v1/lockdown").status(), 200);
  EXPECT_TRUE(open.ends_in_reset());
  EXPECT_TRUE(everywhere(rotated, "403 lockdown"));
  ASSERT_EQ(third.admin("DELETE", "/v1/lockdown").status(), 200);
  EXPECT_TRUE(everywhere(rotated, "200"));
}

TEST_F(Fleet, ANodesReceiptAndLogStandAlone) {
  start_nodes();
  const Pass parent = issue("parent", R"("delegation_depth": 1)");
  const Pass delegated = pass_in(task_call(second, parent, "POST", "/v1/delegations", child_body));
  Connection open = tunnel_at(third, delegated);
  ASSERT_EQ(server.admin("DELETE", path_of(parent)).status(), 200);
  EXPECT_TRUE(open.ends_in_reset());

  EXPECT_EQ(third.await_record({{"type", "grant"}, {"grant", delegated.id}, {"event", "revoked"}}).at("made_at"), "n1");
  EXPECT_THAT(third.records({{"grant", pass.id}}), testing::IsEmpty());
  const std::string decision = third.await_record({{"type", "decision"}, {"grant", delegated.id}}).at("id");
  Outcome receipt;
  ASSERT_TRUE(eventually([&] { return (receipt = third.command({"audit", "prove", decision})).status == 0; }))
      << receipt.err;
  EXPECT_THAT(receipt.out, testing::AllOf(HasSubstr(parent.id), HasSubstr(delegated.id)));
}

TEST_F(Fleet, RacingAmendmentsAreAllKept) {
  start_nodes();
  std::atomic<int> next = 0;
  const Counts answers = race(
      [&](std::size_t i) {
        return verdict(
            nodes[i]->admin("POST", path_of(pass, "/rules"), fmt::format(R"({{"allow": ["h{}.test"]}})", next++)));
      },
      24);
  EXPECT_EQ(answers, (Counts{{"200", 24}}));
  for (ServerProcess* node : nodes) {
    const std::string body = node->admin("GET", path_of(pass)).body;
    for (int i = 0; i < 24; ++i) EXPECT_THAT(body, HasSubstr(fmt::format("h{}.test", i)));
  }
}

TEST_F(Fleet, NoRaceRevivesAGrantOrLeavesItsChildAlive) {
  start_nodes();
  for (int i = 0; i < 25; ++i) {
    const Pass parent = issue("parent", R"("delegation_depth": 1)");
    race([&](std::size_t node) {
      if (node == 0) return verdict(server.admin("POST", path_of(parent, "/extend"), R"({"ttl": "2h"})"));
      if (node == 1) return verdict(task_call(second, parent, "POST", "/v1/delegations", child_body));
      return verdict(third.admin("DELETE", path_of(parent)));
    });
    ASSERT_TRUE(everywhere(parent, "403 grant_revoked"));
  }
  EXPECT_EQ(database->sql("SELECT DISTINCT state FROM hallpass_entries WHERE body ~ '\"task\":\"(parent|child)\"'"),
            "revoked");
  for (ServerProcess* node : nodes) EXPECT_THAT(node->records({{"type", "alert"}}), testing::IsEmpty());
}

TEST_F(Fleet, OneSandboxAddressGoesToOneGrant) {
  start_nodes();
  for (int i = 1; i <= 10; ++i) {
    const std::string body = fmt::format(R"({{"task": "box", "sandbox_address": "10.200.0.{}"}})", i);
    const Counts answers =
        race([&](std::size_t node) { return verdict(nodes[node]->admin("POST", "/v1/grants", body)); });
    EXPECT_EQ(answers, (Counts{{"201", 1}, {"409 address_in_use", 2}}));
  }
}

TEST_F(Fleet, AnAddressThatWasFreedAtOneNodeIsFreeAtTheNext) {
  start_nodes();
  for (std::size_t i = 0; i < 30; ++i) {
    const HttpMessage created =
        nodes[i % 2]->admin("POST", "/v1/grants", R"({"task": "box", "sandbox_address": "10.200.0.5"})");
    ASSERT_EQ(verdict(created), "201");
    ASSERT_EQ(nodes[i % 2]->admin("DELETE", path_of(pass_in(created))).status(), 200);
  }
}

TEST_F(Fleet, EachPageOfAListMayComeFromAnotherNode) {
  constexpr std::size_t callers = 9;
  constexpr std::size_t each = 10;
  start_nodes();
  race(
      [&](std::size_t node) {
        for (std::size_t i = 0; i < each; ++i) {
          const Pass asking = nodes[node]->issue(R"({"task": "listed"})");
          EXPECT_EQ(task_call(*nodes[node], asking, "POST", "/v1/approvals", wish_body).status(), 202);
        }
        return std::string();
      },
      callers);
  for (const char* list : {"grants", "approvals"}) {
    std::vector<std::string> ids;
    for (std::string after; ids.size() <= callers * each;) {
      const std::string target = fmt::format("/v1/{}?task=listed&limit=1&after={}", list, after);
      const boost::json::value page = boost::json::parse(nodes[ids.size() % nodes.size()]->admin("GET", target).body);
      ids.emplace_back(page.at("items").at(0).at("id").as_string());
      if (page.at("next").is_null()) break;
      after = page.at("next").as_string();
    }
    EXPECT_EQ(ids.size(), callers * each) << list;
    EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), callers * each) << list;
  }
}

TEST_F(Fleet, ARequestForApprovalIsAnsweredOnce) {
  start_nodes();
  for (int i = 0; i < 10; ++i) {
    const Pass asking = issue("asking");
    const std::string id = parse_fields(task_call(second, asking, "POST", "/v1/approvals", wish_body).body).at("id");
    const std::string path = "/v1/approvals/" + id;
    EXPECT_EQ(task_call(third, asking, "GET", path).status(), 200);
    const Counts answers = race([&](std::size_t node) {
      return verdict(nodes[node]->admin("POST", path + (node == 2 ? "/reject" : "/approve")));
    });
    EXPECT_EQ(answers, (Counts{{"200", 1}, {"409 not_pending", 2}}));
    const std::string state = parse_fields(server.admin("GET", path).body).at("state");
    for (ServerProcess* node : nodes) EXPECT_EQ(parse_fields(node->admin("GET", path).body).at("state"), state);
    EXPECT_TRUE(everywhere(asking, state == "approved" ? "200" : "403 host_not_allowed", "other.test"));
  }
}

TEST_F(Fleet, AFloodOfUnknownTokensCostsTheDatabaseAFixedRate) {
  database->sql("ALTER SYSTEM SET track_functions = 'pl'");
  database->sql("SELECT pg_reload_conf()");
  configure(0);
  server.start();
  server.port();
  const auto began = std::chrono::steady_clock::now();
  for (int round = 0; round < 10; ++round) {
    std::vector<Connection> clients;
    clients.reserve(50);
    for (int i = 0; i < 50; ++i)
      clients.push_back(send(connect_head(at(*origin), Pass{.token = fmt::format("hp_{}x{}", round, i)})));
    for (Connection& client : clients) ASSERT_EQ(verdict(client.read_head()), "407 token_invalid");
  }
  const auto rounds = (std::chrono::steady_clock::now() - began) / 10ms;
  server.stop(SIGTERM);
  ASSERT_TRUE(eventually([&] {
    return database->sql("SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'hallpass%'") == "0";
  }));
  const int calls =
      std::stoi(database->sql("SELECT calls FROM pg_stat_user_functions WHERE funcname = 'hallpass_follow'"));
  EXPECT_GE(calls, 10);
  EXPECT_LE(calls, std::min<std::int64_t>(rounds + 20, 400));
}

TEST_F(Fleet, GrantsExpireAndArePrunedEverywhere) {
  start_nodes("max_staleness: 30s, keep_ended: 1s");
  const Pass brief = issue("brief", R"("ttl": "2s")");
  Connection open = tunnel_at(second, brief);
  EXPECT_TRUE(open.ends_in_reset());
  EXPECT_TRUE(everywhere(brief, "407 token_invalid"));
  EXPECT_TRUE(eventually(
      [&] { return database->sql("SELECT body = '' FROM hallpass_entries WHERE key = '" + brief.id + "'") == "t"; }));
}

TEST_F(Fleet, MigrationKeepsTokensSpendingAndDocuments) {
  start();
  const Pass budgeted = issue("budgeted", R"("limits": {"max_requests": 3})");
  const Pass revoked = issue("revoked");
  for (int i = 0; i < 2; ++i) ASSERT_EQ(try_at(server, budgeted), "200");
  server.admin("DELETE", path_of(revoked));
  const std::string id = parse_fields(task_call(server, pass, "POST", "/v1/approvals", wish_body).body).at("id");
  configure(0);
  EXPECT_THAT(server.command({"store", "migrate"}).err, HasSubstr("already running"));
  server.stop(SIGTERM);
  const Outcome moved = server.command({"store", "migrate"});
  ASSERT_EQ(moved.status, 0) << moved.err;
  EXPECT_THAT(moved.out, HasSubstr("moved 3 grants"));
  EXPECT_THAT(server.command({"config", "check"}).out, testing::Not(HasSubstr("hunter2")));

  configure(1);
  second.start();
  EXPECT_EQ(shown(second, budgeted, "used.requests"), "2");
  EXPECT_EQ(try_at(second, budgeted), "200");
  EXPECT_EQ(try_at(second, budgeted), "403 quota_exceeded");
  EXPECT_EQ(try_at(second, revoked), "403 grant_revoked");
  EXPECT_EQ(second.admin("POST", "/v1/approvals/" + id + "/approve").status(), 200);

  std::filesystem::rename(server.state_dir() / "grants.db.migrated", server.state_dir() / "grants.db");
  EXPECT_THAT(server.command({"store", "migrate"}).err, HasSubstr("in use by a fleet"));
}

}  // namespace
}  // namespace hallpass::test
