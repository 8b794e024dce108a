#include "grants/judge.hpp"

#include "tests/grants/fixtures.hpp"

namespace hallpass::test {
namespace {

using namespace std::chrono_literals;
using enum Reason;

class Judging : public testing::Test {
 protected:
  /// Also holds that going on from the last verdict gives what a fresh start does, as replay makes one.
  Verdict step() {
    Verdict fresh = judge(policy, chain, evidence);
    if (last.needs != Need::nothing) {
      const Verdict resumed = judge(policy, chain, evidence, last.decision);
      EXPECT_EQ(resumed.needs, fresh.needs);
      EXPECT_EQ(resumed.decision.reason, fresh.decision.reason);
      EXPECT_EQ(resumed.decision.rule, fresh.decision.rule);
      EXPECT_EQ(resumed.passed, fresh.passed);
    }
    return last = fresh;
  }

  Reason outcome() const {
    const Verdict verdict = judge(policy, chain, evidence);
    EXPECT_EQ(verdict.needs, Need::nothing);
    return verdict.decision.reason;
  }

  void resolve_to(const Lines& answers) {
    addresses.clear();
    for (const std::string& answer : answers) addresses.push_back(ip(answer));
    evidence.limits = allowed;
    evidence.lookup = Lookup{.addresses = addresses, .machine = &machine};
  }

  Policy policy;
  Machine machine;
  Grant grant = grant_of({"a.test", "a.test:8080"});
  std::vector<const Grant*> chain{&grant};
  Destination destination = to("a.test:443");
  std::vector<Address> addresses;
  Evidence evidence{.destination = destination, .now = start};
  Verdict last;
};

TEST_F(Judging, AsksForLimitsThenForAddressesAndAllowsNothingMeanwhile) {
  EXPECT_EQ(step().needs, Need::limits);
  EXPECT_FALSE(last.allows() || last.refuses());
  evidence.limits = allowed;
  EXPECT_EQ(step().needs, Need::lookup);
  EXPECT_FALSE(last.allows() || last.refuses());
  machine.addresses = {ip("12.0.0.2"), ip("12.0.0.9")};
  resolve_to({"10.0.0.1", "12.0.0.1", "12.0.0.2"});
  ASSERT_TRUE(step().allows());
  EXPECT_EQ(last.passed, std::vector{ip("12.0.0.1")});
  EXPECT_EQ(last.relied_on.addresses, std::vector{ip("12.0.0.2")});
  EXPECT_EQ(last.decision.rule->text(), "a.test");
  EXPECT_EQ(last.decision.until, grant.expires_at);
}

TEST_F(Judging, AsksForNothingOnceSomethingHasRefused) {
  destination = to("b.test:443");
  EXPECT_EQ(outcome(), host_not_allowed);
  destination = to("a.test:443");
  evidence.objection = secret_in_request;
  EXPECT_EQ(outcome(), secret_in_request);
  evidence.objection = allowed;
  EXPECT_EQ(step().needs, Need::limits);
  evidence.limits = rate_limited;
  EXPECT_EQ(step().needs, Need::nothing);
  EXPECT_EQ(last.decision.reason, rate_limited);
}

TEST_F(Judging, TheFirstFaultInTheOrderIsTheReason) {
  const Opening other_name{true, host("b.test")};
  resolve_to({"12.0.0.1"});
  EXPECT_EQ(outcome(), allowed);
  evidence.opening = &other_name;
  EXPECT_EQ(outcome(), sni_mismatch);
  resolve_to({"10.0.0.1"});
  EXPECT_EQ(outcome(), address_blocked);
  evidence.lookup->reason = dns_timeout;
  EXPECT_EQ(outcome(), dns_timeout);
  evidence.limits = quota_exceeded;
  EXPECT_EQ(outcome(), quota_exceeded);
  evidence.objection = host_mismatch;
  EXPECT_EQ(outcome(), host_mismatch);
  policy.deny = rules({"a.test"}, ListKind::deny);
  EXPECT_EQ(outcome(), denied_by_rule);
  evidence.now = grant.expires_at;
  EXPECT_EQ(outcome(), grant_expired);
  chain.clear();
  EXPECT_EQ(outcome(), token_invalid);
  evidence.credential = token_missing;
  EXPECT_EQ(outcome(), token_missing);
}

TEST_F(Judging, NamesTheDenyRuleThatAnAnswerMeets) {
  policy.deny = rules({"12.0.0.0/8"}, ListKind::deny);
  step();
  resolve_to({"12.0.0.1"});
  ASSERT_EQ(step().decision.reason, denied_by_rule);
  EXPECT_EQ(last.decision.rule->text(), "12.0.0.0/8");
  EXPECT_TRUE(last.passed.empty());
}

TEST_F(Judging, TrustsStaleGrantsOnlyForARevocation) {
  resolve_to({"12.0.0.1"});
  evidence.freshness = Freshness::behind;
  EXPECT_EQ(outcome(), allowed);
  evidence.freshness = Freshness::stale;
  EXPECT_EQ(outcome(), store_unavailable);
  grant.state = GrantState::suspended;
  EXPECT_EQ(outcome(), store_unavailable);
  grant.state = GrantState::revoked;
  EXPECT_EQ(outcome(), grant_revoked);
  chain.clear();
  evidence.freshness = Freshness::behind;
  EXPECT_EQ(outcome(), store_unavailable);
  evidence.credential = token_missing;
  EXPECT_EQ(outcome(), token_missing);
}

TEST_F(Judging, AQueryTakesNoLimitAndNoLookup) {
  evidence.via = Via::dns;
  destination.port = 0;
  EXPECT_EQ(outcome(), allowed);
  destination.host = host("b.test");
  EXPECT_EQ(outcome(), host_not_allowed);
}

TEST_F(Judging, ATunnelMustCarryHttpOnPort80AndUnderInspection) {
  const Opening other{.not_http = true};
  resolve_to({"12.0.0.1"});
  evidence.opening = &other;
  destination.port = 80;
  EXPECT_EQ(outcome(), protocol_mismatch);
  destination.port = 8080;
  EXPECT_EQ(outcome(), allowed);
  policy.inspect = true;
  grant = grant_of({"GET a.test:8080/docs/*"});
  EXPECT_EQ(outcome(), protocol_mismatch);
  const Opening http;
  evidence.opening = &http;
  EXPECT_EQ(outcome(), allowed);
}

TEST_F(Judging, AnOpenConnectionNeedsEachOfItsAddresses) {
  policy.deny = rules({"12.0.0.2"}, ListKind::deny);
  resolve_to({"12.0.0.1", "12.0.0.2", "12.0.0.3"});
  EXPECT_EQ(outcome(), allowed);
  evidence.held.emplace();
  EXPECT_EQ(outcome(), denied_by_rule);
}

TEST_F(Judging, AnOpenConnectionEndsWithWhatItPaidFor) {
  resolve_to({"12.0.0.1"});
  evidence.held = Held{.paid_until = start + 1min};
  ASSERT_TRUE(step().allows());
  EXPECT_EQ(last.decision.until, start + 1min);
  evidence.now = start + 1min;
  EXPECT_EQ(outcome(), rule_expired);
  evidence.held = Held{.past_grace = true};
  EXPECT_EQ(outcome(), store_unavailable);
  evidence.now = grant.expires_at;
  EXPECT_EQ(outcome(), grant_expired);
}

TEST_F(Judging, AnOpenConnectionEndsWhenItWouldNeedMoreChecks) {
  resolve_to({"12.0.0.1"});
  evidence.held = Held{.raw = true};
  EXPECT_EQ(outcome(), rule_expired);
  policy.inspect = true;
  policy.deny = rules({"POST a.test"}, ListKind::deny);
  evidence.held = Held{.same_policy = false};
  EXPECT_EQ(outcome(), exceeds_policy);
  evidence.held->inspected = true;
  EXPECT_EQ(outcome(), allowed);
}

}  // namespace
}  // namespace hallpass::test
