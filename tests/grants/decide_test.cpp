#include "grants/rules/address_class.hpp"
#include "tests/grants/fixtures.hpp"

namespace hallpass::test {
namespace {

using namespace std::chrono_literals;
using enum Reason;

class Deciding : public testing::Test {
 protected:
  Decision ask(std::string_view destination, Instant now = start, std::string_view client = "127.0.0.1") const {
    return decide(policy, chain, {to(destination), ip(client)}, now);
  }

  Guarded resolved(std::string_view destination, const Lines& answers) const {
    std::vector<Address> addresses;
    addresses.reserve(answers.size());
    for (const std::string& answer : answers) addresses.push_back(ip(answer));
    Guarded guarded = guard(policy, chain, to(destination), addresses, machine);
    const Guarded replayed = guard(policy, chain, to(destination), addresses, guarded.relied_on);
    EXPECT_EQ(replayed.reason, guarded.reason);
    EXPECT_EQ(replayed.passed, guarded.passed);
    return guarded;
  }

  Reason opened(std::string_view destination, const Opening& opening) const {
    return judge_opening(policy, chain, to(destination), opening).reason;
  }

  void open_everything() { policy.internal.push_back({.networks = {net("0.0.0.0/0"), net("::/0")}}); }

  Policy policy;
  Machine machine;
  Grant grant = grant_of({"*"});
  Grant parent = grant_of({"*"});
  std::vector<const Grant*> chain{&grant};
};

TEST_F(Deciding, AnEmptyListAllowsNothing) {
  grant = grant_of({});
  EXPECT_EQ(ask("a.test:443").reason, host_not_allowed);
  grant = grant_of({"*"});
  policy.ceiling = RuleSet();
  EXPECT_EQ(ask("a.test:443").reason, exceeds_policy);
}

TEST_F(Deciding, TellsAWrongPortFromAWrongHostAndAnExpiredRule) {
  grant.allow = RuleSet({{rule("a.test")}, {rule("b.test"), start + 1min}});
  EXPECT_EQ(ask("a.test:22").reason, port_not_allowed);
  EXPECT_EQ(ask("c.test:443").reason, host_not_allowed);
  EXPECT_EQ(ask("b.test:443", start + 1min - 1ms).reason, allowed);
  const Decision late = ask("b.test:443", start + 1min);
  ASSERT_EQ(late.reason, rule_expired);
  EXPECT_EQ(late.rule->text(), "b.test");
  EXPECT_EQ(ask("b.test:22", start + 1min).reason, host_not_allowed);
}

TEST_F(Deciding, EveryGrantOfTheChainMustBeLive) {
  chain.push_back(&parent);
  EXPECT_EQ(ask("a.test:443", grant.expires_at).reason, grant_expired);
  parent.state = GrantState::suspended;
  EXPECT_EQ(ask("a.test:443").reason, grant_suspended);
  grant.state = GrantState::revoked;
  EXPECT_EQ(ask("a.test:443", start + 2h).reason, grant_revoked);
}

TEST_F(Deciding, AClockSetBackRevivesNoGrantThatIsStoredAsExpired) {
  grant.state = GrantState::expired;
  EXPECT_EQ(ask("a.test:443").reason, grant_expired);
}

TEST_F(Deciding, SourcesOfEveryGrantHoldForTheUnmappedClient) {
  chain.push_back(&parent);
  grant.sources = {net("10.0.0.0/8")};
  parent.sources = {net("10.1.0.0/16"), net("192.168.0.0/16")};
  EXPECT_EQ(ask("a.test:443", start, "::ffff:10.1.0.1").reason, allowed);
  EXPECT_EQ(ask("a.test:443", start, "10.2.0.1").reason, source_not_allowed);
  EXPECT_EQ(ask("a.test:443", start, "192.168.0.1").reason, source_not_allowed);
}

TEST_F(Deciding, DenyRulesOfThePolicyAndOfEveryGrantBeatAllowRules) {
  policy.deny = rules({"a.test"}, ListKind::deny);
  grant = grant_of({"*", "a.test"}, {"b.test"});
  parent = grant_of({"*"}, {"192.0.2.0/24"});
  chain.push_back(&parent);
  for (const char* text :
       {"a.test:443", "b.test:22", "192.0.2.1:80", "[::ffff:192.0.2.1]:80", "[64:ff9b::192.0.2.1]:80"}) {
    EXPECT_EQ(ask(text).reason, denied_by_rule) << text;
  }
  EXPECT_EQ(ask("a.test:443").rule, &policy.deny.rules()[0].rule);
}

TEST_F(Deciding, MetadataComesBeforeAllRules) {
  grant = grant_of({"metadata.google.internal"}, {"169.254.0.0/16"});
  for (const char* text : {"Metadata.Google.Internal.:80", "instance-data:80", "169.254.169.254:80",
                           "[fd00:ec2::254]:80", "[::ffff:169.254.169.254]:80", "[64:ff9b::a9fe:a9fe]:80"}) {
    EXPECT_EQ(ask(text).reason, metadata_blocked) << text;
  }
}

TEST_F(Deciding, AncestorsAndTheCeilingBoundTheGrant) {
  parent = grant_of({"*.a.test"});
  chain.push_back(&parent);
  policy.ceiling = rules({"https://*.a.test"});
  EXPECT_EQ(ask("b.a.test:443").reason, allowed);
  EXPECT_EQ(ask("b.test:443").reason, exceeds_parent);
  EXPECT_EQ(ask("b.a.test:80").reason, exceeds_policy);
}

TEST_F(Deciding, AnAllowLastsAsLongAsTheLongestRuleOfTheShortestGrant) {
  grant.allow = RuleSet({{rule("a.test"), start + 1min}, {rule(".a.test"), start + 9min}, {rule("b.test")}});
  EXPECT_EQ(ask("a.test:443").until, start + 9min);
  EXPECT_EQ(ask("b.test:443").until, grant.expires_at);
  parent.expires_at = start + 5min;
  chain.push_back(&parent);
  EXPECT_EQ(ask("a.test:443").until, start + 5min);
}

TEST_F(Deciding, ATunnelIsRawOnlyWhileEveryListHasATcpRule) {
  grant.allow = RuleSet({{rule("a.test")}, {rule("tcp://a.test:443"), start + 1min}});
  EXPECT_TRUE(ask("a.test:443").raw);
  EXPECT_EQ(ask("a.test:443").until, start + 1min);
  EXPECT_TRUE(ask("a.test:443", start + 1min).allowed());
  EXPECT_FALSE(ask("a.test:443", start + 1min).raw);
  policy.ceiling = rules({"a.test"});
  EXPECT_FALSE(ask("a.test:443").raw);
  EXPECT_EQ(ask("a.test:443").until, grant.expires_at);
}

TEST_F(Deciding, FindsOneRuleAmongTensOfThousands) {
  Lines lines;
  for (int i = 1; i <= 10'000; ++i) {
    lines.push_back("one.test:" + std::to_string(2 * i));
    lines.push_back("*.h" + std::to_string(i) + ".test");
    lines.push_back("11." + std::to_string(i / 256) + "." + std::to_string(i % 256) + ".0/24");
  }
  grant = grant_of(lines);
  for (const auto& [destination, expected] : {std::pair{"one.test:15000", "one.test:15000"},
                                              {"a.h9999.test:80", "*.h9999.test"},
                                              {"11.20.30.40:443", "11.20.30.0/24"}}) {
    ASSERT_TRUE(ask(destination).allowed());
    EXPECT_EQ(ask(destination).rule->text(), expected);
  }
  EXPECT_EQ(ask("one.test:15001").reason, port_not_allowed);
}

TEST(AddressClasses, TellWhereAnAddressLeads) {
  const std::vector<std::pair<AddressClass, Lines>> cases{
      {AddressClass::public_unicast,
       {"8.8.8.8", "172.32.0.1", "100.128.0.1", "166.12.0.0", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"}},
      {AddressClass::metadata,
       {"169.254.0.1", "168.63.129.16", "100.100.100.200", "100.96.0.96", "192.0.0.192", "fd00:ec2::23", "fd20:ce::254",
        "fd00:c1::a9fe:a9fe", "fd00:42::42", "fd00:a9fe:a9fe::1", "fd00:100::100:200", "fe80::a9fe:a9fe",
        "64:ff9b:1::a9fe:a9fe"}},
      {AddressClass::unspecified, {"0.0.0.0", "::", "::ffff:0.0.0.0"}},
      {AddressClass::loopback, {"127.255.0.1", "::1", "64:ff9b::7f00:1"}},
      {AddressClass::private_use,
       {"10.0.0.1", "172.31.255.255", "192.168.0.1", "fc00::1", "fd00:42::43", "::ffff:10.0.0.1"}},
      {AddressClass::shared, {"100.64.0.1"}},
      {AddressClass::link_local, {"fe80::1"}},
      {AddressClass::provider_internal, {"161.26.0.1", "166.11.255.255"}},
      {AddressClass::documentation, {"192.0.2.1", "2001:db8::1", "3fff::1"}},
      {AddressClass::benchmarking, {"198.19.0.1", "2001:2::1"}},
      {AddressClass::multicast, {"224.0.0.1", "255.255.255.255", "ff02::1"}},
      {AddressClass::tunnelled, {"2002:808:808::", "2001:0:808:808::1", "::8.8.8.8"}},
      {AddressClass::reserved,
       {"0.0.0.1", "240.0.0.1", "1fff::1", "4000::1", "fec0::1", "::ffff:0:808:808", "64:ff9b:1::808:808"}},
  };
  for (const auto& [expected, addresses] : cases) {
    for (const std::string& text : addresses) EXPECT_EQ(classify(ip(text)), expected) << text;
  }
}

using Guarding = Deciding;

TEST_F(Guarding, DropsBlockedAnswersAndKeepsTheRestInOrderOnce) {
  const Guarded guarded =
      resolved("a.test:443", {"10.0.0.1", "::ffff:8.8.8.8", "169.254.169.254", "64:ff9b::808:404", "8.8.8.8"});
  EXPECT_EQ(guarded.reason, allowed);
  EXPECT_EQ(guarded.passed, (std::vector{ip("8.8.8.8"), ip("64:ff9b::808:404")}));
}

TEST_F(Guarding, GivesTheGravestReasonWhenNothingIsLeft) {
  grant = grant_of({"*"}, {"8.8.8.0/24:443"});
  EXPECT_EQ(resolved("a.test:443", {}).reason, address_blocked);
  EXPECT_EQ(resolved("a.test:443", {"10.0.0.1"}).reason, address_blocked);
  const Guarded denied = resolved("a.test:443", {"10.0.0.1", "64:ff9b::808:808", "::ffff:8.8.8.9"});
  EXPECT_EQ(denied.reason, denied_by_rule);
  EXPECT_EQ(denied.rule, &grant.deny.rules()[0].rule);
  EXPECT_EQ(resolved("a.test:443", {"8.8.8.8", "169.254.169.254", "10.0.0.1"}).reason, metadata_blocked);
  EXPECT_EQ(resolved("a.test:80", {"8.8.8.8"}).reason, allowed);
}

TEST_F(Guarding, OneInternalEntryMustCoverBothHostAndAddress) {
  policy.internal = {{rules({"*.corp.test"}, ListKind::deny), {net("10.1.0.0/16")}},
                     {rules({"db.test:5432"}, ListKind::deny), {net("10.2.0.0/16")}},
                     {std::nullopt, {net("10.3.0.0/16")}}};
  EXPECT_EQ(resolved("a.corp.test:22", {"::ffff:10.1.0.1"}).reason, allowed);
  EXPECT_EQ(resolved("a.corp.test:22", {"10.2.0.1"}).reason, address_blocked);
  EXPECT_EQ(resolved("db.test:5432", {"10.2.0.1"}).reason, allowed);
  EXPECT_EQ(resolved("db.test:22", {"10.2.0.1"}).reason, address_blocked);
  EXPECT_EQ(resolved("10.1.0.1:443", {"10.1.0.1"}).reason, address_blocked);
  EXPECT_EQ(resolved("10.3.0.1:443", {"10.3.0.1"}).reason, allowed);
}

TEST_F(Guarding, SomeAddressesAreNeverOpened) {
  open_everything();
  for (const char* text : {"0.0.0.0", "::", "::ffff:0.0.0.0", "224.0.0.1", "255.255.255.255", "ff02::1",
                           "2002:a9fe:a9fe::", "2001::1", "::10.0.0.1"}) {
    EXPECT_EQ(resolved("a.test:443", {text}).reason, address_blocked) << text;
  }
  EXPECT_EQ(resolved("a.test:443", {"169.254.169.254"}).reason, metadata_blocked);
}

TEST_F(Guarding, TheMachinesOwnPublicAddressNeedsAnInternalEntry) {
  machine.addresses = {ip("8.8.4.4"), ip("8.8.8.8")};
  const Guarded guarded = resolved("a.test:443", {"::ffff:8.8.8.8", "64:ff9b::808:808"});
  EXPECT_EQ(guarded.reason, address_blocked);
  EXPECT_EQ(guarded.relied_on.addresses, std::vector{ip("8.8.8.8")});
  open_everything();
  EXPECT_EQ(resolved("a.test:443", {"8.8.8.8"}).reason, allowed);
}

TEST_F(Guarding, TheProxysListenersStayBlockedInEverySpelling) {
  open_everything();
  machine.addresses = {ip("10.0.0.5")};
  machine.listeners = {{ip("127.0.0.1"), 3128}, {ip("::"), 9464}};
  for (const char* text : {"127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0", "::"}) {
    EXPECT_EQ(resolved("a.test:3128", {text}).reason, address_blocked) << text;
  }
  for (const char* text : {"127.9.9.9", "::1", "10.0.0.5", "::ffff:10.0.0.5"}) {
    EXPECT_EQ(resolved("a.test:9464", {text}).reason, address_blocked) << text;
  }
  EXPECT_EQ(resolved("a.test:3128", {"127.0.0.2"}).reason, allowed);
  EXPECT_EQ(resolved("a.test:3129", {"127.0.0.1"}).reason, allowed);
  EXPECT_EQ(resolved("a.test:9464", {"10.0.0.6"}).reason, allowed);
}

using Tunnels = Deciding;

TEST_F(Tunnels, ToANameNeedThatNameAsTheirSniOnAnyPort) {
  EXPECT_EQ(opened("a.test:443", {true, host("A.test.")}), allowed);
  EXPECT_EQ(opened("a.test:9000", {true, host("b.test")}), sni_mismatch);
  EXPECT_EQ(opened("a.test:9000", {true, std::nullopt}), sni_mismatch);
}

TEST_F(Tunnels, OnPort443CarryOnlyTls) {
  EXPECT_EQ(opened("a.test:443", {}), protocol_mismatch);
  EXPECT_EQ(opened("8.8.8.8:443", {}), protocol_mismatch);
  EXPECT_EQ(opened("a.test:22", {}), allowed);
}

TEST_F(Tunnels, ToALiteralHoldTheirSniAgainstDenyRulesAndMetadata) {
  grant = grant_of({"8.8.8.8"}, {"b.test"});
  EXPECT_EQ(opened("8.8.8.8:443", {true, std::nullopt}), allowed);
  EXPECT_EQ(opened("8.8.8.8:443", {true, host("a.test")}), allowed);
  EXPECT_EQ(opened("8.8.8.8:443", {true, host("b.test")}), denied_by_rule);
  EXPECT_EQ(opened("8.8.8.8:443", {true, host("metadata.goog")}), metadata_blocked);
}

TEST_F(Tunnels, ToALiteralRefuseAnSniThatTheDenyRulesCannotJudge) {
  EXPECT_EQ(opened("8.8.8.8:443", {.tls = true, .unreadable = true}), sni_mismatch);
  EXPECT_EQ(opened("8.8.8.8:443", {true, host("8.8.4.4")}), sni_mismatch);
  EXPECT_EQ(opened("8.8.8.8:443", {true, host("8.8.8.8")}), allowed);
  EXPECT_EQ(opened("[::ffff:8.8.8.8]:443", {true, host("8.8.8.8")}), allowed);
  EXPECT_EQ(opened("a.test:443", {true, host("8.8.8.8")}), sni_mismatch);
}

TEST(Covering, NeedsEveryHostAndPortOfTheRule) {
  const RuleSet set =
      rules({"*.a.test", "b.test:1-10", ".b.test:11-20", "c.test", "*.c.test", "tcp://d.test:22", "10.0.0.0/8"});
  for (const char* text :
       {"x.a.test", "*.a.test", ".x.a.test", "b.test:5-15", ".c.test", "d.test:22", "tcp://d.test:22", "10.1.0.0/16"}) {
    EXPECT_TRUE(set.covers(rule(text), start)) << text;
  }
  for (const char* text :
       {"a.test", ".a.test", "x.a.test:22", "b.test:5-21", ".b.test:5-15", "tcp://c.test:443", "10.0.0.0/7", "*"}) {
    EXPECT_FALSE(set.covers(rule(text), start)) << text;
  }
  EXPECT_FALSE(RuleSet({{rule("a.test"), start}}).covers(rule("a.test"), start));
}

}  // namespace
}  // namespace hallpass::test
