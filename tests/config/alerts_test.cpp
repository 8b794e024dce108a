#include <gmock/gmock.h>

#include "tests/config/fixture.hpp"

namespace hallpass::config {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using AlertSections = BareEnvironment;

TEST_F(AlertSections, ARuleReplacesOnlyTheDefaultOfItsKind) {
  const std::vector<AlertRule> rules = good(R"(
inspect: {enabled: true}
alerts:
  rules:
    - {when: denials, count: 10, within: 5m, action: suspend}
    - {bytes: 10MB, when: upload, action: revoke}
    - {when: duration, longer_than: 2h}
    - {when: host, hosts: [.bait.test]}
    - {when: secret}
)")
                                           .alerts.rules;
  std::vector<std::string_view> kinds(rules.size());
  std::ranges::transform(rules, kinds.begin(), [](const AlertRule& rule) { return name(rule.when); });
  ASSERT_THAT(kinds, ElementsAre("denials", "upload", "duration", "host", "secret", "metadata", "token", "disk"));
  EXPECT_TRUE((rules[0] == AlertRule{AlertKind::denials, AlertAction::suspend, 5min, 10}));
  EXPECT_EQ(rules[1].bytes, 10'000'000U);
  EXPECT_EQ(rules[2].longer_than, 2h);
  EXPECT_NE(rules[3].hosts.find(Host::parse("www.bait.test").value(), 22).rule, nullptr);
}

TEST_F(AlertSections, RefuseARuleThatWouldNotDoWhatItSays) {
  for (const auto& [rule, words] : std::initializer_list<std::pair<std::string, std::string>>{
           {"{when: denial}", "write one of: denials"},
           {"{action: suspend}", "watches nothing"},
           {"{when: denials, action: kill}", "notify, suspend, revoke"},
           {"{when: denials, count: 0}", "1 or more"},
           {"{when: denials, bytes: 1MB}", "no such key"},
           {"{when: upload}", "needs \"bytes\""},
           {"{when: host, hosts: []}", "empty"},
           {"{when: host, hosts: [a.test/private]}", "methods or a path"},
           {"{when: token, action: revoke}", "only with inspection"},
           {"{when: disk, action: revoke}", "action: notify"}}) {
    EXPECT_THAT(fault("alerts: {rules: [" + rule + "]}"), HasSubstr(words)) << rule;
  }
}

TEST_F(AlertSections, ReadAWebhookAndItsKey) {
  write("key", "whsec_YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYg==\n");
  const auto hook =
      good("alerts: {webhook: {url: 'https://hook.test?a=1#b', secret_file: key}}").alerts.webhook.value();
  EXPECT_EQ(hook.destination.text(), "hook.test:443");
  EXPECT_EQ(hook.path, "/?a=1");
  EXPECT_EQ(hook.key, std::string(24, 'a') + "b");

  EXPECT_THAT(fault("alerts: {webhook: {url: 'https://hook.test'}}"), HasSubstr("secret_file"));
  EXPECT_THAT(fault("alerts: {webhook: {url: 'ftp://hook.test/hidden', secret_file: key}}"),
              AllOf(HasSubstr("http or https"), Not(HasSubstr("hidden"))));
  for (const char* key : {"whsec_c2hvcnQ=", "not base64, though it is long enough!!!!"}) {
    write("key", key);
    EXPECT_THAT(fault("alerts: {webhook: {url: 'http://hook.test', secret_file: key}}"), HasSubstr("24 to 64 bytes"));
  }
}

}  // namespace
}  // namespace hallpass::config
