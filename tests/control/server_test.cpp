#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <future>

#include "control/api/task/task_queue.hpp"
#include "proxy/net/thread.hpp"
#include "tests/control/harness.hpp"

namespace hallpass::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

fs::perms mode_of(const fs::path& path) { return fs::status(path).permissions(); }

using Server = ServerTest;

TEST_F(Server, KeepsItsStatePrivateAndRemovesItsSocket) {
  const mode_t before = ::umask(0);
  start();
  ::umask(before);
  const fs::path socket = settings.state_dir / "admin.sock";
  EXPECT_EQ(mode_of(settings.state_dir), fs::perms{0700});
  EXPECT_EQ(mode_of(socket), fs::perms{0600});
  EXPECT_EQ(admin("GET", "/readyz").status(), 200);
  EXPECT_TRUE(server->stop());
  EXPECT_FALSE(fs::exists(socket));
  EXPECT_THAT(events(settings.state_dir, "server"), ElementsAre("started", "stopped"));
  EXPECT_EQ(records(settings.state_dir, "policy").size(), 1U);
}

TEST_F(Server, LetsTheAdminGroupThroughToTheSocketAlone) {
  settings.admin_group = std::to_string(::getgid());
  start();
  EXPECT_EQ(mode_of(settings.state_dir), fs::perms{0710});
  EXPECT_EQ(mode_of(settings.state_dir / "admin.sock"), fs::perms{0660});
  for (const char* name : {"audit", "grants.db", "lock"}) {
    EXPECT_EQ(mode_of(settings.state_dir / name) & fs::perms{0077}, fs::perms::none) << name;
  }
}

TEST_F(Server, RefusesAnUnknownGroup) {
  settings.admin_group = "no-such-group";
  EXPECT_THAT(start_failure(), HasSubstr("there is no group \"no-such-group\""));
}

TEST_F(Server, RefusesADirectoryThatAnyoneCanWrite) {
  fs::create_directory(settings.state_dir);
  fs::permissions(settings.state_dir, fs::perms::all);
  EXPECT_THAT(start_failure(), HasSubstr("chmod 700"));
}

TEST_F(Server, RefusesASecondServerAndLeavesTheFirstAlone) {
  start();
  EXPECT_THAT(start_failure(), HasSubstr("another hallpass server"));
  EXPECT_EQ(admin("GET", "/healthz").status(), 200);
  EXPECT_THAT(events_up_to(settings.state_dir, "server", "started"), ElementsAre("started"));
}

TEST_F(Server, AFailedStartIsRecordedAndLeavesNoSocket) {
  settings.listen[0].address = {Address::parse(origin_address).value_or(Address()), origin.port()};
  EXPECT_THAT(start_failure(), HasSubstr(std::to_string(origin.port())));
  EXPECT_FALSE(fs::exists(settings.state_dir / "admin.sock"));
  EXPECT_THAT(events(settings.state_dir, "server"), ElementsAre("started", "start_failed"));
}

TEST_F(Server, ReplacesAStaleSocket) {
  ASSERT_EQ(::mkdir(settings.state_dir.c_str(), 0700), 0);
  ASSERT_EQ(::mknod((settings.state_dir / "admin.sock").c_str(), S_IFSOCK | 0666, 0), 0);
  start();
  EXPECT_EQ(admin("GET", "/healthz").status(), 200);
}

TEST_F(Server, WorksInADirectoryTooDeepForASocketAddress) {
  settings.state_dir = directory.path() / std::string(150, 'd') / "state";
  start();
  const Descriptor state(::open(settings.state_dir.c_str(), O_RDONLY | O_CLOEXEC));
  Connection client = Connection::dial_unix(fmt::format("/proc/self/fd/{}/admin.sock", state.get()));
  EXPECT_EQ(client.send("GET /healthz HTTP/1.0\r\n\r\n").read_message().status(), 200);
}

TEST_F(Server, GrantsAndRevocationsSurviveARestart) {
  start();
  const Reply kept = grant("kept");
  const Reply gone = grant("gone");
  admin("DELETE", "/v1/tasks/gone");
  start();
  EXPECT_EQ(try_connect(kept), "200");
  EXPECT_THAT(events(settings.state_dir, "grant"), ElementsAre("created", "created", "revoked", "restored"));
  EXPECT_EQ(try_connect(gone), "403 grant_revoked");
}

TEST_F(Server, AClockSetBackAcrossARestartRevivesNoRule) {
  options.advance_clock = [this](Instant floor) { clock.advance(std::max(floor - clock.now(), Duration::zero())); };
  start();
  const Reply issued =
      admin("POST", "/v1/grants", fmt::format(R"({{"task":"job","allow":[{{"rule":"{}","ttl":"1m"}}]}})", origin_name));
  clock.advance(2min);
  server.reset();
  clock.advance(-2min);
  start();
  EXPECT_EQ(try_connect(issued), "403 rule_expired");
}

TEST_F(Server, AClockThatRanAheadIsForgivenWhenNoGrantIsLive) {
  options.advance_clock = [](Instant) { ADD_FAILURE() << "the clock was moved"; };
  start();
  const Reply issued = grant();
  clock.advance(2h);
  ASSERT_TRUE(eventually([&] { return events(settings.state_dir, "grant").back() == "expired"; }));
  server.reset();
  clock.advance(-2h);
  start();
  EXPECT_EQ(try_connect(issued), "403 grant_expired");
}

TEST_F(Server, ARevocationHoldsWhileTheStoreFailsAndIsStoredLater) {
  use_disk();
  start();
  const Reply issued = grant();
  Connection open = tunnel(issued);
  disk.failing = true;
  EXPECT_EQ(admin("DELETE", "/v1/tasks/job").outcome(), "503 store_unavailable");
  EXPECT_TRUE(open.ends_in_reset());
  EXPECT_EQ(try_connect(issued), "403 grant_revoked");
  EXPECT_EQ(admin("DELETE", "/v1/tasks/job").outcome(), "503 store_unavailable");
  EXPECT_EQ(admin("POST", "/v1/grants", R"({"task":"new"})").outcome(), "503 store_unavailable");
  EXPECT_EQ(admin("GET", "/readyz").outcome(), "503 store_unavailable");
  EXPECT_THAT(admin("GET", "/v1/grants").ids(), ElementsAre(issued["id"]));

  disk.failing = false;
  EXPECT_TRUE(eventually([&] { return disk.find(issued["id"]).value_or(Grant()).state == GrantState::revoked; }));
  EXPECT_EQ(admin("DELETE", "/v1/tasks/job").outcome(), "200");
  EXPECT_EQ(admin("GET", "/readyz").outcome(), "200");
}

TEST_F(Server, StoppingNamesARevocationThatWasNeverStored) {
  use_disk();
  start();
  const std::string id = grant()["id"];
  disk.failing = true;
  admin("DELETE", "/v1/tasks/job");
  const Result<void> stopped = server->stop();
  ASSERT_FALSE(stopped);
  EXPECT_THAT(stopped.error(), HasSubstr(id));
}

TEST_F(Server, RestraintsThatOnlyTheLogHasHoldAfterARestart) {
  use_disk();
  start();
  const Reply revoked = grant("one");
  const Reply suspended = grant("two");
  const Reply resumed = grant("three");
  admin("POST", "/v1/grants/" + resumed["id"] + "/suspend");
  admin("POST", "/v1/grants/" + resumed["id"] + "/resume");
  disk.failing = true;
  admin("DELETE", "/v1/tasks/one");
  admin("POST", "/v1/grants/" + suspended["id"] + "/suspend");
  admin("POST", "/v1/lockdown");
  // Also through a run that cannot store them either.
  start();
  server.reset();
  disk.failing = false;
  start();
  EXPECT_EQ(try_connect(resumed), "403 lockdown");
  EXPECT_EQ(admin("DELETE", "/v1/lockdown").outcome(), "200");
  EXPECT_EQ(try_connect(revoked), "403 grant_revoked");
  EXPECT_EQ(try_connect(suspended), "403 grant_suspended");
  EXPECT_EQ(try_connect(resumed), "200");
  EXPECT_EQ(disk.find(revoked["id"])->state, GrantState::revoked);
}

TEST_F(Server, AStoreThatHangsDelaysNoRestraintAndNoProbe) {
  use_disk();
  start();
  const std::vector<Reply> issued{grant("one"), grant("two"), grant("three")};
  const std::vector<std::pair<std::string, std::string>> calls{
      {"DELETE /v1/tasks/one", "403 grant_revoked"},
      {"POST /v1/grants/" + issued[1]["id"] + "/suspend", "403 grant_suspended"},
      {"POST /v1/lockdown", "403 lockdown"}};
  disk.hanging = true;
  std::vector<Connection> callers;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    Connection open = tunnel(issued[i]);
    callers.emplace_back(dial_admin()).send(calls[i].first + " HTTP/1.1\r\nHost: x\r\n\r\n");
    EXPECT_TRUE(open.ends_in_reset());
    EXPECT_EQ(try_connect(issued[i]), calls[i].second);
    EXPECT_EQ(admin("GET", "/healthz").outcome(), "200");
  }
  disk.hanging = false;
  for (Connection& caller : callers) EXPECT_EQ(caller.read_head().status(), 200);
}

TEST_F(Server, ARequestThatWaitsForALeaseIsRefusedAtARevocationOrOnceTheStoreHasHungForLong) {
  use_disk();
  start();
  const Reply revoked = grant("one", R"(,"limits":{"max_requests":5})");
  const Reply patient = grant("two", R"(,"limits":{"max_requests":5})");
  disk.hanging = true;
  auto cut = std::async(std::launch::async, [&] { return try_connect(revoked); });
  auto waits = std::async(std::launch::async, [&] { return try_connect(patient); });
  EXPECT_EQ(cut.wait_for(200ms), std::future_status::timeout);
  Connection caller = dial_admin();
  caller.send("DELETE /v1/tasks/one HTTP/1.1\r\nHost: x\r\n\r\n");
  EXPECT_EQ(cut.get(), "403 grant_revoked");
  EXPECT_EQ(waits.wait_for(0s), std::future_status::timeout);

  EXPECT_EQ(waits.get(), "503 store_unavailable");
  EXPECT_THAT(caller.read_message().body, HasSubstr("in force but not stored yet"));
  EXPECT_EQ(admin("GET", "/readyz").outcome(), "503 store_unavailable");
  disk.hanging = false;
  EXPECT_TRUE(eventually([&] { return admin("GET", "/readyz").status() == 200; }));
  EXPECT_EQ(try_connect(patient), "200");
}

TEST_F(Server, OnlyAGrantWithABudgetNeedsTheStoreToSpend) {
  use_disk();
  start();
  const Reply unlimited = grant();
  const Reply budgeted = grant("job", R"(,"limits":{"max_requests":5})");
  disk.failing = true;
  EXPECT_EQ(try_connect(unlimited), "200");
  EXPECT_EQ(try_connect(budgeted), "503 store_unavailable");
  disk.failing = false;
  EXPECT_TRUE(eventually([&] { return try_connect(budgeted) == "200"; }));
}

TEST_F(Server, ANarrowingReloadCutsTunnels) {
  start();
  const Reply issued = grant();
  Connection open = tunnel(issued);
  settings.policy.deny = RuleSet({{Rule::parse("ok.test", ListKind::deny).value()}});
  settings.catalog.presets["docs"] = {"docs.test"};
  EXPECT_THAT(server->reload(settings), IsEmpty());
  EXPECT_TRUE(open.ends_in_reset());
  EXPECT_EQ(try_connect(issued), "403 denied_by_rule");
  EXPECT_THAT(admin("POST", "/v1/grants", R"({"task":"a","allow":["preset:docs"]})")["allow"], HasSubstr("docs.test"));
}

TEST_F(Server, AFailedReloadIsRecordedAndChangesNothing) {
  start();
  Connection open = tunnel(grant());
  server->reload(std::unexpected("hallpass.yaml:3: unknown key"));
  EXPECT_EQ(open.send("pong").read(4), "pong");
  EXPECT_THAT(events_up_to(settings.state_dir, "server", "reload_failed"), ElementsAre("started", "reload_failed"));
  EXPECT_EQ(member(records(settings.state_dir, "server").back(), "detail"), "hallpass.yaml:3: unknown key");
  EXPECT_EQ(records(settings.state_dir, "policy").size(), 1U);
}

TEST_F(Server, AReloadNamesWhatNeedsARestartAndRecordsThePolicyAgain) {
  start();
  config::Settings changed = settings;
  changed.listen[0].advertise = "proxy.test:3128";
  changed.threads = 3;
  changed.state_dir = directory / "elsewhere";
  EXPECT_THAT(server->reload(changed), ElementsAre("listen", "threads", "state_dir"));
  EXPECT_EQ(try_connect(grant()), "200");
  EXPECT_EQ(records(settings.state_dir, "policy").size(), 2U);
}

TEST_F(Server, RevocationStillWorksDuringADrain) {
  settings.timeouts.drain = 1h;
  start();
  Connection open = tunnel(grant());
  server->drain();
  EXPECT_EQ(admin("GET", "/readyz").outcome(), "503 shutdown");
  EXPECT_FALSE(server->wait_until_drained(50ms));
  EXPECT_EQ(open.send("pong").read(4), "pong");
  EXPECT_EQ(admin("DELETE", "/v1/tasks/job").outcome(), "200");
  EXPECT_TRUE(server->wait_until_drained(patience));
}

TEST_F(Server, ADrainEndsAtItsTimeoutAndWhatIsLeftIsRecorded) {
  settings.timeouts.drain = 50ms;
  start();
  Connection open = tunnel(grant());
  server->drain();
  EXPECT_TRUE(server->wait_until_drained(patience));
  server.reset();
  EXPECT_TRUE(open.ends_in_reset());
  EXPECT_EQ(member(records(settings.state_dir, "close").at(0), "end"), "shutdown");
}

using TaskApi = ServerTest;

TEST_F(TaskApi, TellsAnAgentWhatItMayReachAndWhatToDoAboutRefusals) {
  start();
  const Reply issued = grant("mine", R"(,"deny":["bad.test"])");
  EXPECT_EQ(try_connect(issued, "no.test:443"), "403 host_not_allowed");
  const Reply page = ask(issued, "GET", "/");
  EXPECT_EQ(page.field("Content-Type"), "text/plain; charset=utf-8");
  EXPECT_THAT(page.body, AllOf(HasSubstr(origin_name), HasSubstr("bad.test"), HasSubstr(issued["expires_at"]),
                               HasSubstr(fmt::format("hallpass grant add {} --allow 'no.test:443'", issued["id"])),
                               Not(HasSubstr(issued["token"]))));
}

TEST_F(TaskApi, ShowsOnlyTheTasksOwnAffairs) {
  start();
  const Reply mine = grant("mine");
  const Reply theirs = grant("theirs");
  try_connect(theirs, "private.test:443");
  try_connect(mine, "no.test:443");
  try_connect(mine, "no.test:443");
  EXPECT_EQ(ask(mine, "GET", "/v1/grant?id=" + theirs["id"])["id"], mine["id"]);
  const boost::json::value denials = ask(mine, "GET", "/v1/denials").json().at("items");
  ASSERT_EQ(denials.as_array().size(), 1U);
  EXPECT_EQ(member(denials.at(0), "destination"), "no.test:443");
  EXPECT_EQ(member(denials.at(0), "count"), "2");
  EXPECT_EQ(ask(mine, "GET", "/v1/grants").outcome(), "404 not_found");
  EXPECT_EQ(ask(mine, "DELETE", "/v1/tasks/theirs").outcome(), "404 not_found");
  EXPECT_EQ(ask(mine, "POST", "/v1/grant").outcome(), "404 not_found");
}

TEST_F(TaskApi, ExplainsAnExpiry) {
  start();
  const Reply issued = grant();
  clock.advance(2h);
  EXPECT_THAT(ask(issued, "GET", "/").body,
              AllOf(HasSubstr("expired at " + issued["expires_at"]), Not(HasSubstr("may reach"))));
  EXPECT_EQ(ask(issued, "GET", "/v1/grant")["state"], "expired");
}

TEST(TaskApiQueue, AFamilyHasOneCallUnderWayAndDoesNotHoldUpAnother) {
  net::Thread thread("control");
  std::vector<std::string> served;
  std::vector<std::function<void(wire::LocalReply)>> unanswered;
  control::TaskQueue queue(thread.loop(), [&](net::Fiber& fiber, const TaskRequest& request) {
    served.push_back(request.grant);
    return net::called_back<wire::LocalReply>(fiber, [&](const auto& respond) { unanswered.emplace_back(respond); });
  });
  const auto has_served = [&](const std::vector<std::string>& wanted) {
    bool same = false;
    thread.call([&] { same = served == wanted; });
    return same;
  };
  int refused = 0;
  const auto count = [&](const wire::LocalReply& reply) { refused += reply.status == 429 ? 1 : 0; };
  for (int i = 0; i < 100; ++i) queue.submit("large", {.grant = std::to_string(i)}, count);
  queue.submit("small", {.grant = "other"}, count);
  EXPECT_EQ(refused, 36);

  thread.start();
  EXPECT_TRUE(eventually([&] { return has_served({"0", "other"}); }));
  thread.call([&] { unanswered.front()({}); });
  EXPECT_TRUE(eventually([&] { return has_served({"0", "other", "1"}); }));
  thread.stop();
}

TEST(TaskApiQueue, NeitherOneGrantNorAllFamiliesCanFillItWithoutBound) {
  net::Thread idle("control");
  control::TaskQueue queue(idle.loop(), nullptr);
  std::map<int, int> statuses;
  const auto count = [&](const wire::LocalReply& reply) { ++statuses[reply.status]; };

  for (int i = 0; i < 2000; ++i) queue.submit("family", {.grant = "greedy"}, count);
  queue.submit("family", {.grant = "modest"}, count);
  EXPECT_EQ(statuses[429], 2000 - 32);
  for (int i = 0; i < 2000; ++i) queue.submit(std::to_string(i), {.grant = "any"}, count);
  EXPECT_EQ(statuses[503], 2000 + 33 - 1024);
}

}  // namespace
}  // namespace hallpass::test
