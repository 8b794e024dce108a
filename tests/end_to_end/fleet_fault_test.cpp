// Nodes that die or are cut off, and a database that dies or goes back in time.
#include <thread>

#include "tests/end_to_end/fleet_fixture.hpp"

namespace hallpass::test {
namespace {

using Steady = std::chrono::steady_clock;
using FleetFault = Fleet;

/// In a network of its own, where nftables can drop all that passes between a node and the database.
class FleetPartition : public Fleet {
 protected:
  void SetUp() override {
    isolate_or_skip();
    if (!std::filesystem::exists(nft)) GTEST_SKIP() << "nftables is not installed";
    if (!IsSkipped()) Fleet::SetUp();
  }

  static void apply(const std::string& rules) {
    const Outcome applied = run({.arguments = {nft, "-f", "-"}, .input = rules});
    ASSERT_EQ(applied.status, 0) << applied.err;
  }
  static void cut_off_third() {
    apply(
        "table ip cut {\n chain in {\n type filter hook input priority 0\n"
        " ip daddr 127.0.1.3 drop\n ip saddr 127.0.1.3 drop\n }\n}\n");
  }
  static void mend() { apply("delete table ip cut\n"); }

  static constexpr const char* nft = "/usr/sbin/nft";
};

/// Asks a node again and again, and notes when each request began that was served.
class Load {
 public:
  explicit Load(std::function<std::string()> request)
      : thread_([this, request = std::move(request)](const std::stop_token& stop) {
          while (!stop.stop_requested()) {
            const Steady::time_point began = Steady::now();
            try {
              if (request() == "200") last_served_ = began;
              last_answered_ = began;
            } catch (const std::runtime_error&) {
              last_answered_ = began;  // Its node is down.
            }
            std::this_thread::sleep_for(5ms);
          }
        }) {}

  Steady::time_point last_served() const { return last_served_; }
  bool has_passed(Steady::time_point time) const { return last_answered_.load() > time; }

 private:
  std::atomic<Steady::time_point> last_served_{};
  std::atomic<Steady::time_point> last_answered_{};
  std::jthread thread_;
};

TEST_F(FleetPartition, NoRevokedTokenIsServedPastTheBoundWhateverFails) {
  constexpr auto bound = 3s;
  start_nodes("max_staleness: 3s");
  const auto under_load = [&](const std::function<void()>& fault, const std::function<void()>& recover) {
    const Pass doomed = issue("doomed");
    std::array<std::optional<Load>, 3> loads;
    for (std::size_t i = 0; i < loads.size(); ++i) {
      loads[i].emplace([&doomed, this, port = nodes[i]->port()] {
        return verdict(Connection::dial("127.0.0.1", port).send(connect_head(at(*origin), doomed)).read_head());
      });
      ASSERT_TRUE(eventually([&] { return loads[i]->last_served() != Steady::time_point(); }));
    }
    Connection open = tunnel_at(third, doomed);
    fault();
    server.admin("DELETE", path_of(doomed));
    const Steady::time_point revoked = Steady::now();
    EXPECT_TRUE(open.ends_in_reset());
    for (const auto& load : loads) {
      ASSERT_TRUE(eventually([&] { return load->has_passed(revoked + bound + 500ms); }));
      EXPECT_LT(load->last_served(), revoked + bound);
    }
    EXPECT_LT(loads[0]->last_served(), revoked);
    recover();
    EXPECT_TRUE(everywhere(pass, "200"));
    EXPECT_TRUE(everywhere(doomed, "403 grant_revoked"));
  };
  under_load([&] { second.stop(SIGKILL); }, [&] { second.start(); });
  under_load([&] { database->kill(); }, [&] { database->start(); });
  under_load(cut_off_third, mend);
}

TEST_F(FleetPartition, ASilentDatabaseDelaysNoLocalRevocationAndAllIsStoredLater) {
  start_nodes("max_staleness: 60s");
  const Pass suspended = issue("suspended");
  Connection open = tunnel_at(third, pass);
  ASSERT_EQ(try_at(third, suspended), "200");
  cut_off_third();
  const Pass unheard = issue("job");
  ASSERT_EQ(server.admin("POST", path_of(suspended, "/rules"), R"({"allow": ["other.test:1-65535"]})").status(), 200);

  auto revocation = std::async(std::launch::async, [&] { return verdict(third.admin("DELETE", "/v1/tasks/job")); });
  EXPECT_TRUE(open.ends_in_reset());
  EXPECT_EQ(task_call(third, pass, "GET", "/v1/grant").status(), 200);
  EXPECT_EQ(revocation.wait_for(0s), std::future_status::timeout);
  EXPECT_EQ(revocation.get(), "503 store_unavailable");
  EXPECT_EQ(verdict(third.admin("POST", path_of(suspended, "/suspend"))), "503 store_unavailable");
  EXPECT_EQ(verdict(third.admin("POST", "/v1/grants", R"({"task": "new"})")), "503 store_unavailable");
  EXPECT_EQ(verdict(third.admin("GET", path_of(unheard))), "503 store_unavailable");
  EXPECT_EQ(try_at(third, unheard), "503 store_unavailable");

  mend();
  EXPECT_TRUE(everywhere(pass, "403 grant_revoked"));
  EXPECT_TRUE(everywhere(unheard, "403 grant_revoked"));
  EXPECT_TRUE(everywhere(suspended, "403 grant_suspended"));
  ASSERT_EQ(second.admin("POST", path_of(suspended, "/resume")).status(), 200);
  EXPECT_TRUE(everywhere(suspended, "200", "other.test"));
}

TEST_F(FleetPartition, ANodeThatMissedAnExtensionDoesNotEndTheGrantForAll) {
  start_nodes("max_staleness: 60s");
  const Pass extended = issue("extended", R"("ttl": "4s")");
  ASSERT_EQ(try_at(third, extended), "200");
  cut_off_third();
  ASSERT_EQ(server.admin("POST", path_of(extended, "/extend"), R"({"ttl": "1h"})").status(), 200);
  third.await_record({{"grant", extended.id}, {"event", "expired"}});
  mend();
  EXPECT_TRUE(eventually([&] { return try_at(third, extended) == "200"; }));
  EXPECT_EQ(third.admin("DELETE", path_of(pass)).status(), 200);
  EXPECT_EQ(shown(server, extended, "state"), "active");
}

TEST_F(FleetPartition, ANodeThatFellBehindTheLogReloads) {
  start_nodes("max_staleness: 60s, keep_ended: 0s");
  const Pass kept = issue("kept");
  Connection open = tunnel_at(third, pass);
  cut_off_third();
  server.admin("DELETE", path_of(pass));
  ASSERT_TRUE(
      eventually([&] { return database->sql("SELECT count(*) FROM hallpass_entries WHERE body = ''") == "1"; }));
  database->sql("SELECT hallpass_trim('0s')");
  mend();
  EXPECT_TRUE(open.ends_in_reset());
  third.await_record({{"event", "store_reloaded"}});
  EXPECT_EQ(try_at(third, kept), "200");
}

TEST_F(FleetFault, AStaleNodeRefusesAndIsNotReadyButKeepsTunnelsForTheGrace) {
  start_nodes("max_staleness: 2s, tunnel_grace: 4s");
  Connection open = tunnel_at(second, pass);
  database->kill();
  const Steady::time_point killed = Steady::now();
  ASSERT_TRUE(eventually([&] { return verdict(second.admin("GET", "/readyz")) == "503 store_unavailable"; }));
  EXPECT_EQ(try_at(second, pass), "503 store_unavailable");
  EXPECT_TRUE(open.ends_in_reset());
  EXPECT_GT(Steady::now() - killed, 4s);
  second.await_record({{"type", "close"}, {"end", "store_unavailable"}});
  second.await_record({{"type", "alert"}, {"when", "store_stale"}});
  database->start();
  EXPECT_TRUE(everywhere(pass, "200"));
  EXPECT_EQ(second.admin("GET", "/readyz").status(), 200);
}

TEST_F(FleetFault, ANodeThatWasFrozenServesNothingFromBefore) {
  start_nodes("max_staleness: 2s");
  ASSERT_EQ(try_at(second, pass), "200");
  second.process().signal(SIGSTOP);
  server.admin("DELETE", path_of(pass));
  Connection waiting = second.dial();
  std::this_thread::sleep_for(2100ms);
  waiting.send(connect_head(at(*origin)));
  second.process().signal(SIGCONT);
  EXPECT_THAT(verdict(waiting.read_head()), testing::AnyOf("503 store_unavailable", "403 grant_revoked"));
}

TEST_F(FleetFault, ADatabaseThatGoesBackInTimeUndoesNothing) {
  start_nodes();
  const Pass revoked = issue("revoked");
  const Pass suspended = issue("suspended");
  const Pass leaked = issue("leaked");
  database->back_up();
  ASSERT_TRUE(eventually([&] { return server.admin("DELETE", path_of(revoked)).status() == 200; }));
  server.admin("POST", path_of(suspended, "/suspend"));
  server.admin("POST", path_of(leaked, "/rotate"));
  const Pass lost = issue("lost");
  server.admin("POST", "/v1/lockdown");
  second.stop(SIGTERM);
  third.stop(SIGTERM);

  // Another node takes the restored database past the revision that the first has seen.
  server.process().signal(SIGSTOP);
  database->restore();
  second.start();
  for (int i = 0; i < 20; ++i) second.issue(R"({"task": "filler"})");
  ASSERT_EQ(try_at(second, revoked), "200");
  server.process().signal(SIGCONT);

  server.await_record({{"type", "alert"}, {"when", "store_rewound"}});
  EXPECT_TRUE(everywhere(pass, "403 lockdown"));
  ASSERT_EQ(second.admin("DELETE", "/v1/lockdown").status(), 200);
  third.start();
  EXPECT_TRUE(everywhere(pass, "200"));
  EXPECT_TRUE(everywhere(revoked, "403 grant_revoked"));
  EXPECT_TRUE(everywhere(suspended, "403 grant_suspended"));
  EXPECT_EQ(try_at(server, leaked), "407 token_invalid");
  EXPECT_EQ(try_at(third, leaked), "403 grant_revoked");
  EXPECT_EQ(try_at(server, lost), "403 grant_revoked");
}

TEST_F(FleetFault, ARestoreRevivesNoTokenThatWasReplacedBeforeTheNodesStarted) {
  start_nodes();
  database->back_up();
  ASSERT_TRUE(eventually([&] { return server.admin("POST", path_of(pass, "/rotate")).status() == 200; }));
  for (ServerProcess* node : nodes) node->stop(SIGTERM);
  server.start();
  ASSERT_EQ(server.admin("GET", path_of(pass)).status(), 200);
  database->restore();
  server.await_record({{"type", "alert"}, {"when", "store_rewound"}});
  EXPECT_EQ(try_at(server, pass), "407 token_invalid");
  second.start();
  EXPECT_TRUE(eventually([&] { return try_at(second, pass) == "403 grant_revoked"; }));
}

TEST_F(FleetFault, ASilentHostInTheAddressDoesNotHideTheNext) {
  const DeadPort dead(DeadPort::Manner::never_answers, {.address = "127.0.0.1"});
  const std::string address =
      fmt::format("postgresql://hallpass@127.0.0.1:{},127.0.0.1:{}/postgres?target_session_attrs=read-write",
                  dead.port(), database->port());
  server.configure({.more = fmt::format("store: {{postgres: '{}'}}\n", address)}, dns->port());
  server.start();
  EXPECT_EQ(try_at(server, issue("counted", R"("limits": {"max_requests": 5})")), "200");
}

TEST_F(FleetFault, ANodeThatStopsWithoutTheDatabaseNamesWhatIsLost) {
  start_nodes();
  database->kill();
  ASSERT_EQ(server.admin("DELETE", path_of(pass)).status(), 503);
  EXPECT_THAT(server.admin("GET", "/metrics").body, HasSubstr("\nhallpass_store_unstored_changes 1\n"));
  const Outcome end = server.stop(SIGTERM);
  EXPECT_EQ(end.status, 1);
  EXPECT_THAT(end.err, HasSubstr(pass.id));
  const Outcome refused = server.command({"serve"});
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, testing::AllOf(HasSubstr("PostgreSQL"), testing::Not(HasSubstr("hunter2"))));
}

}  // namespace
}  // namespace hallpass::test
