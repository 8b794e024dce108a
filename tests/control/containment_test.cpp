#include <fmt/core.h>

#include "tests/control/harness.hpp"

namespace hallpass::test {
namespace {

using namespace std::chrono_literals;
using config::AlertAction;
using config::AlertKind;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class Containment : public ServerTest {
 protected:
  Reply act(const Reply& issued, std::string_view verb) const {
    return admin("POST", fmt::format("/v1/grants/{}/{}", issued["id"], verb));
  }
  Reply show(const Reply& issued) const { return admin("GET", "/v1/grants/" + issued["id"]); }
  bool becomes(const Reply& issued, std::string_view state) const {
    return eventually([&] { return show(issued)["state"] == state; });
  }
  Reply child_of(const Reply& parent) const {
    return ask(parent, "POST", "/v1/delegations", fmt::format(R"({{"task":"sub","allow":["{}"]}})", origin_name));
  }
  /// The alerts of one kind; the machine's own disk may raise others.
  std::vector<boost::json::value> alerts(std::string_view when) const {
    auto found = records(settings.state_dir, "alert");
    std::erase_if(found, [&](const boost::json::value& alert) { return member(alert, "when") != when; });
    return found;
  }
};

TEST_F(Containment, BudgetsStaySpentOverARestart) {
  start();
  const Reply issued = grant("job", R"(,"limits":{"max_requests":2},"delegation_depth":1)");
  tunnel(child_of(issued));
  start();
  EXPECT_EQ(show(issued)["used"], R"({"requests":1,"bytes_up":4,"bytes_down":4,"model_tokens":0,"uses":{}})");
  EXPECT_THAT(ask(issued, "GET", "/").body, HasSubstr("1 of 2 requests, 4 bytes sent"));
  EXPECT_EQ(try_connect(issued), "200");
  start();
  EXPECT_EQ(try_connect(issued), "403 quota_exceeded");
}

TEST_F(Containment, SpendingIsStoredOnceTheStoreWorksAgain) {
  use_disk();
  start();
  const Reply issued = grant();
  disk.failing = true;
  tunnel(issued);
  ASSERT_TRUE(eventually([&] { return admin("GET", "/readyz").status() == 503; }));
  disk.failing = false;
  EXPECT_TRUE(eventually([&] { return disk.contents().spending[issued["id"]].bytes_down == 4; }));
}

TEST_F(Containment, AnOverrunCutsTheIdleConnectionsOfTheFamily) {
  start();
  const Reply parent = grant("job", R"(,"limits":{"max_bytes_up":100},"delegation_depth":1)");
  Connection idle = tunnel(child_of(parent));
  Connection busy = tunnel(parent);
  busy.try_send(std::string(1000, 'x'));
  EXPECT_TRUE(idle.ends_in_reset());
}

TEST_F(Containment, ASuspensionHoldsDescendantsUntilItIsResumed) {
  start();
  const Reply parent = grant("job", R"(,"delegation_depth":1)");
  const Reply child = child_of(parent);
  Connection open = tunnel(child);
  EXPECT_EQ(act(parent, "suspend")["state"], "suspended");
  EXPECT_TRUE(open.ends_in_reset());
  start();
  EXPECT_EQ(try_connect(child), "403 grant_suspended");
  EXPECT_THAT(ask(child, "GET", "/").body, HasSubstr("suspended"));
  EXPECT_EQ(act(child, "resume").outcome(), "409 grant_suspended");
  EXPECT_EQ(act(parent, "resume")["state"], "active");
  EXPECT_EQ(try_connect(child), "200");
  EXPECT_THAT(events(settings.state_dir, "grant"), AllOf(Contains("suspended"), Contains("resumed")));
}

TEST_F(Containment, ResumingNeverRevivesAGrant) {
  start();
  const Reply revoked = grant();
  const Reply expired = grant("job", R"(,"ttl":"1m")");
  act(revoked, "suspend");
  act(expired, "suspend");
  admin("DELETE", "/v1/grants/" + revoked["id"]);
  clock.advance(1min);
  EXPECT_EQ(act(revoked, "resume").outcome(), "409 grant_revoked");
  EXPECT_EQ(act(expired, "resume").outcome(), "409 grant_expired");
  EXPECT_EQ(act(expired, "suspend").outcome(), "409 grant_expired");
  EXPECT_EQ(try_connect(expired), "403 grant_expired");
}

TEST_F(Containment, WithoutTheStoreOneCanHoldButNotRelease) {
  use_disk();
  start();
  const Reply held = grant();
  const Reply other = grant();
  disk.failing = true;
  EXPECT_EQ(act(held, "suspend").outcome(), "503 store_unavailable");
  EXPECT_EQ(act(held, "resume").outcome(), "503 store_unavailable");
  EXPECT_EQ(try_connect(held), "403 grant_suspended");
  EXPECT_EQ(admin("POST", "/v1/lockdown").outcome(), "503 store_unavailable");
  EXPECT_EQ(admin("DELETE", "/v1/lockdown").outcome(), "503 store_unavailable");
  EXPECT_EQ(try_connect(other), "403 lockdown");
  disk.failing = false;
  start();
  EXPECT_EQ(show(held)["state"], "suspended");
  EXPECT_EQ(try_connect(other), "403 lockdown");
}

TEST_F(Containment, AStopSaysThatALockdownWasNotStored) {
  use_disk();
  start();
  disk.failing = true;
  admin("POST", "/v1/lockdown");
  EXPECT_THAT(server->stop().error(), HasSubstr("lockdown could not be stored"));
}

TEST_F(Containment, ALockdownOutlastsAReloadAndARestart) {
  start();
  EXPECT_EQ(admin("GET", "/v1/lockdown").body, "{\"on\":false,\"actor\":null,\"since\":null}\n");
  const Reply issued = grant();
  Connection open = tunnel(issued);
  const Reply imposed = admin("POST", "/v1/lockdown");
  EXPECT_TRUE(open.ends_in_reset());
  server->reload(settings);
  EXPECT_EQ(try_connect(issued), "403 lockdown");
  clock.advance(1s);
  start();
  EXPECT_EQ(admin("POST", "/v1/lockdown").body, imposed.body);
  EXPECT_EQ(try_connect(grant()), "403 lockdown");
  EXPECT_THAT(ask(issued, "GET", "/").body, HasSubstr("in lockdown"));
  EXPECT_EQ(admin("DELETE", "/v1/lockdown")["on"], "false");
  start();
  EXPECT_EQ(try_connect(issued), "200");

  std::vector<std::string> changes;
  for (const auto& record : records(settings.state_dir, "server")) {
    if (member(record, "actor") == imposed["actor"]) changes.push_back(member(record, "event"));
  }
  EXPECT_THAT(changes, ElementsAre("lockdown_on", "lockdown_off"));
}

TEST_F(Containment, AChildsProbingSuspendsItsRootAndResumingClearsTheCount) {
  const Website hook;
  settings.alerts.rules = {{.when = AlertKind::denials, .action = AlertAction::suspend, .count = 3}};
  settings.alerts.webhook =
      config::WebhookTarget{{Host::parse(origin_address).value(), hook.port()}, false, "/", "key"};
  start();
  const Reply parent = grant("job", R"(,"delegation_depth":1)");
  const Reply child = child_of(parent);
  for (int round = 1; round <= 2; ++round) {
    for (int i = 0; i < 2; ++i) EXPECT_EQ(try_connect(child, "no.test:443"), "403 host_not_allowed");
    EXPECT_EQ(try_connect(parent), "200");
    try_connect(child, "no.test:443");
    ASSERT_TRUE(becomes(parent, "suspended"));
    for (int i = 0; i < 5; ++i) EXPECT_EQ(try_connect(child, "no.test:443"), "403 grant_suspended");
    act(parent, "resume");
  }
  ASSERT_EQ(alerts("denials").size(), 2U);
  const boost::json::value alert = alerts("denials").front();
  EXPECT_EQ(member(alert, "grant"), parent["id"]);
  EXPECT_EQ(member(alert, "by_task"), "sub");
  EXPECT_EQ(member(alert, "action"), "suspend");
  ASSERT_TRUE(eventually([&] { return hook.requests().size() == 2; }));
  EXPECT_THAT(hook.requests().front().body, HasSubstr(parent["id"]));
}

TEST_F(Containment, AResumedUploadIsNotSuspendedAgainAfterARestart) {
  settings.alerts.rules = {{.when = AlertKind::upload, .action = AlertAction::suspend, .bytes = 100}};
  start();
  const Reply issued = grant();
  tunnel(issued).send(std::string(200, 'x')).read(200);
  ASSERT_TRUE(becomes(issued, "suspended"));
  act(issued, "resume");
  start();
  tunnel(issued);
  const Reply witness = grant();
  tunnel(witness).send(std::string(200, 'x')).read(200);
  ASSERT_TRUE(becomes(witness, "suspended"));
  EXPECT_EQ(show(issued)["state"], "active");
}

TEST_F(Containment, AHostStaysKnownOverARestart) {
  settings.alerts.rules = {{.when = AlertKind::new_host, .action = AlertAction::revoke}};
  start();
  const Reply first = grant("job", R"(,"labels":{"agent":"builder"})");
  dial_proxy()
      .send(fmt::format("CONNECT {} HTTP/1.1\r\nProxy-Authorization: Bearer {}\r\nHost: ok.test\r\n\r\n", origin_name,
                        first["token"]))
      .read_to_end();
  ASSERT_TRUE(becomes(first, "revoked"));
  start();
  tunnel(grant("job", R"(,"labels":{"agent":"builder"})"));
  server.reset();
  EXPECT_EQ(alerts("new_host").size(), 1U);
}

TEST_F(Containment, ATokenInARequestNotifiesByDefault) {
  settings.policy.inspect = true;
  const Website site;
  start();
  const std::string host = fmt::format("ok.test:{}", site.port());
  const Reply issued = admin("POST", "/v1/grants", fmt::format(R"({{"task":"job","allow":["{}"]}})", host));
  dial_proxy()
      .send(
          fmt::format("GET http://{0}/ HTTP/1.1\r\nHost: {0}\r\nProxy-Authorization: Bearer {1}\r\nX-Note: {1}\r\n\r\n",
                      host, issued["token"]))
      .read_message();
  ASSERT_TRUE(eventually([&] { return !alerts("token").empty(); }));
  EXPECT_EQ(member(alerts("token").front(), "grant"), issued["id"]);
  EXPECT_EQ(show(issued)["state"], "active");
}

TEST_F(Containment, AFillingDiskRaisesAnAlert) {
  settings.alerts.rules = {{.when = AlertKind::disk, .bytes = UINT64_MAX}};
  start();
  ASSERT_TRUE(eventually([&] { return !alerts("disk").empty(); }));
  EXPECT_EQ(member(alerts("disk").front(), "grant"), "null");
}

class Approvals : public Containment {
 protected:
  Reply wish(const Reply& issued, std::string_view rule, std::string_view more = R"("ttl":"5m","why":"docs")") const {
    return ask(issued, "POST", "/v1/approvals", fmt::format(R"({{"allow":["{}"],{}}})", rule, more));
  }
  Reply answer(const Reply& asked, std::string_view verb) const {
    return admin("POST", fmt::format("/v1/approvals/{}/{}", asked["id"], verb));
  }
  Reply empty_grant() const { return admin("POST", "/v1/grants", R"({"task":"job"})"); }
};

TEST_F(Approvals, AddWhatWasShownToTheSameTokenForTheTimeAsked) {
  settings.catalog.presets["site"] = {origin_name};
  start();
  const Reply issued = empty_grant();
  EXPECT_THAT(ask(issued, "GET", "/").body, HasSubstr("/v1/approvals"));
  const Reply asked = wish(issued, "preset:site");
  EXPECT_EQ(asked.status(), 202);
  EXPECT_EQ(asked["allow"], fmt::format(R"(["{}"])", origin_name));
  EXPECT_EQ(ask(issued, "POST", "/v1/approvals/" + asked["id"] + "/approve", "{}").status(), 404);
  EXPECT_EQ(try_connect(issued), "403 host_not_allowed");

  settings.catalog.presets["site"] = {origin_name, "wider.test"};
  clock.advance(2min);
  start();
  EXPECT_EQ(answer(asked, "approve")["state"], "approved");
  EXPECT_EQ(try_connect(issued, "wider.test:443"), "403 host_not_allowed");
  start();
  EXPECT_EQ(answer(asked, "approve").outcome(), "409 not_pending");
  EXPECT_EQ(ask(issued, "GET", "/v1/approvals/" + asked["id"])["state"], "approved");
  clock.advance(4min);
  EXPECT_EQ(try_connect(issued), "200");
  clock.advance(1min);
  EXPECT_EQ(try_connect(issued), "403 rule_expired");

  EXPECT_THAT(events(settings.state_dir, "approval"), ElementsAre("requested", "approved"));
  const boost::json::value record = records(settings.state_dir, "approval").back();
  EXPECT_EQ(member(record, "waited_ms"), "120000");
  EXPECT_THAT(member(record, "decided_by"), HasSubstr("uid:"));
}

TEST_F(Approvals, EndByRejectionByTimeOrWithTheirGrant) {
  start();
  const Reply issued = empty_grant();
  const Reply ending = empty_grant();
  const Reply rejected = wish(issued, origin_name);
  const Reply late = wish(issued, "late.test");
  const Reply orphan = wish(ending, "a.test");
  EXPECT_EQ(answer(rejected, "reject")["state"], "rejected");
  admin("DELETE", "/v1/grants/" + ending["id"]);
  EXPECT_THAT(admin("GET", "/v1/approvals?state=pending").ids(), ElementsAre(late["id"]));
  clock.advance(10min);
  start();
  for (const Reply& asked : {rejected, late, orphan}) EXPECT_EQ(answer(asked, "approve").outcome(), "409 not_pending");
  EXPECT_EQ(try_connect(issued), "403 host_not_allowed");
  EXPECT_THAT(events(settings.state_dir, "approval"),
              ElementsAre("requested", "requested", "requested", "rejected", "expired", "expired"));

  const Reply page = admin("GET", "/v1/approvals?limit=2");
  EXPECT_THAT(page.ids(), ElementsAre(rejected["id"], late["id"]));
  EXPECT_THAT(admin("GET", "/v1/approvals?after=" + page["next"]).ids(), ElementsAre(orphan["id"]));
  clock.advance(25h);
  EXPECT_THAT(admin("GET", "/v1/approvals").ids(), IsEmpty());
}

TEST_F(Approvals, CannotPassTheCeilingOrAnAncestor) {
  settings.policy.ceiling =
      RuleSet({{Rule::parse(origin_name, ListKind::allow).value()}, {Rule::parse("a.test", ListKind::allow).value()}});
  start();
  const Reply parent = grant("job", R"(,"delegation_depth":1)");
  EXPECT_EQ(wish(parent, "b.test").outcome(), "403 exceeds_policy");
  EXPECT_EQ(wish(parent, "a.test", R"("ttl":"25h","why":"x")").outcome(), "403 exceeds_policy");
  EXPECT_EQ(wish(child_of(parent), "a.test").outcome(), "403 exceeds_parent");
  const Reply asked = wish(parent, "a.test");
  settings.policy.ceiling = RuleSet();
  server->reload(settings);
  EXPECT_EQ(answer(asked, "approve").outcome(), "403 exceeds_policy");
  EXPECT_EQ(admin("GET", "/v1/approvals/" + asked["id"])["state"], "pending");
}

TEST_F(Approvals, AreCappedForAFamilyAndHiddenFromOthers) {
  start();
  const Reply parent = grant("job", R"(,"delegation_depth":1)");
  const Reply child = child_of(parent);
  const Reply first = wish(parent, "0.a.test");
  for (int i = 1; i < 5; ++i) EXPECT_EQ(wish(parent, fmt::format("{}.a.test", i)).status(), 202);
  EXPECT_EQ(wish(parent, "0.a.test")["id"], first["id"]);
  EXPECT_EQ(wish(child, origin_name).outcome(), "403 quota_exceeded");
  EXPECT_EQ(ask(child, "GET", "/v1/approvals/" + first["id"]).status(), 404);
  EXPECT_THAT(ask(grant("other"), "GET", "/v1/approvals").ids(), IsEmpty());
  answer(first, "reject");
  EXPECT_EQ(wish(child, origin_name).status(), 202);
}

TEST_F(Approvals, RefuseBadRequestsAndHeldTasksAndKeepNoToken) {
  start();
  const Reply issued = grant();
  for (const char* more :
       {R"("ttl":"5m")", R"("why":7)", R"("why":"x","ttl":"0s")", R"("why":"x","state":"approved")"}) {
    EXPECT_EQ(wish(issued, "a.test", more).outcome(), "400 bad_request") << more;
  }
  EXPECT_EQ(wish(issued, "*.com").outcome(), "400 bad_request");
  wish(issued, "a.test", fmt::format(R"("why":"I hold {}")", issued["token"]));
  EXPECT_THAT(admin("GET", "/v1/approvals").body, AllOf(HasSubstr("I hold"), Not(HasSubstr(issued["token"]))));
  act(issued, "suspend");
  EXPECT_EQ(wish(issued, "b.test").outcome(), "403 grant_suspended");
}

TEST_F(Approvals, StayPendingWhenTheStoreFails) {
  use_disk();
  start();
  const Reply issued = empty_grant();
  const Reply asked = wish(issued, origin_name);
  disk.failing = true;
  EXPECT_EQ(wish(issued, "a.test").outcome(), "503 store_unavailable");
  EXPECT_EQ(answer(asked, "approve").outcome(), "503 store_unavailable");
  EXPECT_EQ(try_connect(issued), "403 host_not_allowed");
  disk.failing = false;
  EXPECT_EQ(answer(asked, "approve").outcome(), "200");
}

}  // namespace
}  // namespace hallpass::test
