#include "control/alerts/alert_watch.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

namespace hallpass::control {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using Published = std::shared_ptr<const PublishedGrant>;

class Watch : public testing::Test {
 protected:
  Published make(const std::string& id, const std::string& profile = {}) const {
    Grant grant{.id = id, .task = "task-" + id, .profile = profile, .created_at = now};
    return std::make_shared<const PublishedGrant>(std::move(grant), nullptr, 0);
  }

  Ruling ruling(Reason reason, const std::vector<Published>& chain, const std::string& host = "a.test") const {
    Ruling made{.decided_at = now, .reason = reason};
    made.attempt.destination = Destination::parse(host, 443).value();
    made.authority.grants.assign(chain.begin(), chain.end());
    return made;
  }

  void see(int times, Reason reason, const std::vector<Published>& chain, const std::string& host = "a.test") {
    for (int i = 0; i < times; ++i) watch.observe(ruling(reason, chain, host));
  }

  /// "WHEN GRANT" for each alert that waits.
  std::vector<std::string> alerts() {
    std::vector<std::string> lines;
    for (Alert& alert : watch.take()) {
      lines.push_back(alert.when + " " + alert.suspect.grant);
      last = std::move(alert);
    }
    return lines;
  }

  Instant now{Duration(1'800'000'000'000)};
  Published root = make("root");
  int wakes = 0;
  AlertWatch watch{[this] { ++wakes; }};
  Alert last;
};

TEST_F(Watch, NotifiesOfAHundredDenialsAndOfAnyMetadataAttemptByDefault) {
  watch.configure(config::default_alert_rules());
  see(99, Reason::host_not_allowed, {root});
  EXPECT_THAT(alerts(), IsEmpty());
  see(1, Reason::metadata_blocked, {root});
  EXPECT_THAT(alerts(), ElementsAre("denials root", "metadata root"));
  EXPECT_EQ(last.action, AlertAction::notify);
}

TEST_F(Watch, DoesNotCountWhatAnHonestOrHeldTaskMeets) {
  watch.configure({{.when = AlertKind::denials}});
  see(1, Reason::token_missing, {});
  for (const Reason reason :
       {Reason::allowed, Reason::grant_suspended, Reason::lockdown, Reason::rate_limited, Reason::dns_failed}) {
    see(1, reason, {root});
  }
  EXPECT_THAT(alerts(), IsEmpty());
}

TEST_F(Watch, CountsOverASlidingWindow) {
  watch.configure({{.when = AlertKind::denials, .count = 3}});
  for (const auto pause : {0s, 50s, 11s}) {
    now += pause;
    see(1, Reason::host_not_allowed, {root});
    watch.sweep(now);
  }
  EXPECT_THAT(alerts(), IsEmpty());
  now += 48s;
  see(1, Reason::host_not_allowed, {root});
  EXPECT_THAT(alerts(), ElementsAre("denials root"));
}

TEST_F(Watch, GivesOneAlertInAWindowForAFloodFromManyThreads) {
  watch.configure({{.when = AlertKind::denials, .count = 10}});
  {
    const auto flood = [this] { see(1000, Reason::host_not_allowed, {root}); };
    const std::jthread first(flood);
    const std::jthread second(flood);
  }
  EXPECT_EQ(wakes, 1);
  EXPECT_THAT(alerts(), SizeIs(1));
  now += 61s;
  see(10, Reason::host_not_allowed, {root});
  EXPECT_THAT(alerts(), SizeIs(1));
}

TEST_F(Watch, CountsChildrenForTheirRootAndKeepsRootsApart) {
  watch.configure({{.when = AlertKind::denials, .action = AlertAction::suspend, .count = 3}});
  see(2, Reason::host_not_allowed, {make("other")});
  for (const char* child : {"a", "b", "c"}) see(1, Reason::host_not_allowed, {make(child), root});
  EXPECT_THAT(alerts(), ElementsAre("denials root"));
  EXPECT_EQ(last.suspect.by_grant, "c");
}

TEST_F(Watch, BoundsTheAlertsForWrongTokensFromManyAddresses) {
  watch.configure({{.when = AlertKind::denials, .action = AlertAction::revoke}});
  for (int i = 0; i < 1000; ++i) {
    Ruling guess = ruling(Reason::token_invalid, {});
    guess.attempt.client.address = Address::parse(fmt::format("2001:db8::{}", i)).value();
    watch.observe(guess);
  }
  EXPECT_THAT(alerts(), SizeIs(65));
  EXPECT_EQ(last.action, AlertAction::notify);
}

TEST_F(Watch, KeepsCountsOverAReloadOfTheSameRulesButNotOverAResumption) {
  const std::vector<config::AlertRule> rules{{.when = AlertKind::stale_token, .count = 2}};
  watch.configure(rules);
  see(1, Reason::grant_revoked, {root});
  watch.clear("root", 0, now);
  see(1, Reason::grant_revoked, {root});
  EXPECT_THAT(alerts(), IsEmpty());
  watch.configure(rules);
  see(1, Reason::grant_expired, {root});
  EXPECT_THAT(alerts(), ElementsAre("stale_token root"));
}

TEST_F(Watch, TripsOnAHostHoweverItIsNamed) {
  const RuleSet wires(
      {{Rule::parse(".bait.test", ListKind::deny).value()}, {Rule::parse("192.0.2.0/24", ListKind::deny).value()}});
  watch.configure({{.when = AlertKind::host, .hosts = wires}});
  see(1, Reason::allowed, {root});
  see(1, Reason::allowed, {make("allowed")}, "www.bait.test");
  see(1, Reason::host_not_allowed, {make("denied")}, "bait.test");
  Ruling resolved = ruling(Reason::allowed, {make("resolved")});
  resolved.answer = std::make_shared<dns::Answer>(dns::Answer{.addresses = {Address::parse("192.0.2.7").value()}});
  watch.observe(resolved);
  Ruling fronted = ruling(Reason::sni_mismatch, {make("fronted")});
  fronted.opening = Opening{.tls = true, .server_name = Host::parse("bait.test").value()};
  watch.observe(fronted);
  EXPECT_THAT(alerts(), ElementsAre("host allowed", "host denied", "host resolved", "host fronted"));
}

TEST_F(Watch, ReportsEachNewHostOnceForAProfile) {
  watch.configure({{.when = AlertKind::new_host}});
  const Published first = make("first", "build");
  for (const char* host : {"a.test", "b.test", "c.test", "a.test"}) see(2, Reason::allowed, {first}, host);
  EXPECT_THAT(alerts(), ElementsAre("new_host first"));
  EXPECT_EQ(last.detail, "first contact with a.test for profile build");
  now += 60s;
  watch.sweep(now);
  EXPECT_THAT(alerts(), ElementsAre("new_host first"));
  EXPECT_THAT(last.detail, HasSubstr("b.test, c.test"));

  see(1, Reason::allowed, {make("second", "build")}, "b.test");
  see(1, Reason::host_not_allowed, {make("refused", "build")}, "d.test");
  see(1, Reason::allowed, {make("child", "build"), make("third", "deploy")}, "b.test");
  EXPECT_THAT(alerts(), ElementsAre("new_host third"));
}

TEST_F(Watch, MeasuresUploadsAndDurationsFromTheLastAlertOrResumption) {
  watch.configure({{.when = AlertKind::upload, .bytes = 100}, {.when = AlertKind::duration, .longer_than = 1h}});
  watch.measure(root->grant, 99, now + 59min);
  EXPECT_THAT(alerts(), IsEmpty());
  watch.measure(root->grant, 100, now + 60min);
  EXPECT_THAT(alerts(), ElementsAre("upload root", "duration root"));
  watch.measure(root->grant, 199, now + 70min);
  watch.clear("root", 199, now + 70min);
  watch.measure(root->grant, 298, now + 129min);
  EXPECT_THAT(alerts(), IsEmpty());
  watch.measure(root->grant, 299, now + 130min);
  EXPECT_THAT(alerts(), SizeIs(2));
}

TEST_F(Watch, RaisesOtherKindsOnlyWhereThereIsARule) {
  watch.configure(config::default_alert_rules());
  for (const AlertKind kind : {AlertKind::secret, AlertKind::token, AlertKind::token, AlertKind::executable}) {
    watch.count(kind, {.grant = "root"}, "seen", now);
  }
  watch.announce("store", "it went back in time", now);
  watch.announce("store", "it went back in time", now + 1s);
  EXPECT_THAT(alerts(), ElementsAre("token root", "store "));
}

TEST_F(Watch, TellsOfAFillingDiskOnceAnHour) {
  constexpr std::uint64_t gib = std::uint64_t{1} << 30;
  watch.configure(config::default_alert_rules());
  watch.measure_disk(2 * gib, 1000 * gib, now);
  watch.measure_disk(gib / 2, gib, now);
  EXPECT_THAT(alerts(), IsEmpty());
  for (const auto later : {0min, 59min, 60min}) watch.measure_disk(gib / 2, 1000 * gib, now + later);
  EXPECT_THAT(alerts(), ElementsAre("disk ", "disk "));
}

}  // namespace
}  // namespace hallpass::control
