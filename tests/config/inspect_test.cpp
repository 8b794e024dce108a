#include <gmock/gmock.h>

#include "config/lists/built_in_presets.hpp"
#include "tests/config/fixture.hpp"

namespace hallpass::config {
namespace {

using testing::HasSubstr;
using testing::Not;

class InspectSettings : public BareEnvironment {
 protected:
  static std::string with_secret(const std::string& keys) {
    return "inspect: {enabled: true}\nsecrets: {s: {" + keys + "}}";
  }
  ConfiguredSecret secret(const std::string& keys) const { return good(with_secret(keys)).secrets.at(0); }
};

TEST_F(InspectSettings, ASecretHasTheUsualFormatOfItsHeaderAndTheVariableItCameFrom) {
  set("KEY", "long-enough");
  const Secret usual = with_value(secret("env: KEY, hosts: a.test")).value();
  const Manner& manner = usual.deliveries.at(0).manners.at(0);
  EXPECT_EQ(manner.header + ": " + manner.format, "Authorization: Bearer {}");
  EXPECT_EQ(usual.variable, "KEY");
  EXPECT_EQ(secret("file: k, hosts: a.test, header: X-Key").secret.deliveries.at(0).manners.at(0).format, "{}");
}

TEST_F(InspectSettings, EachMistakeIsNamed) {
  for (const auto& [text, expected] : std::vector<std::pair<std::string, std::string>>{
           {with_secret("hosts: a.test"), "one of file and env"},
           {with_secret("env: K"), "name the hosts"},
           {with_secret("env: K, hosts: '*.com'"), "anyone"},
           {with_secret("env: K, hosts: a.test/path"), "only the host"},
           {with_secret("env: K, hosts: a.test, header: Content-Length"), "cannot be used"},
           {with_secret("env: K, hosts: a.test, format: Bearer"), "cannot be used"},
           {with_secret("env: K, hosts: a.test, variable: 'A;B'"), "cannot be used"},
           {with_secret("env: K, hosts: a.test, format: '{}', basic_user: u"), "keep one"},
           {with_secret("env: AWS_SECRET_ACCESS_KEY, hosts: a.test"), "never sent as a header"},
           {with_secret("file: k, variable: AZURE_STORAGE_KEY, hosts: a.test"), "never sent as a header"},
           {"secrets: {s: {env: K, hosts: a.test}}", "enabled"},
           {"inspect: {ca_file: ca.pem}", "ca_key_file"},
           {"inspect: {sandbox_trust_dir: relative}", "cannot be used"}}) {
    EXPECT_THAT(fault(text), HasSubstr(expected)) << text;
  }
}

TEST_F(InspectSettings, AValueIsTrimmedAndABadOneIsNotShown) {
  const ConfiguredSecret filed = secret("file: k, hosts: a.test");
  write("k", " long-enough\r\n");
  EXPECT_EQ(with_value(filed).value().value, "long-enough");
  for (const char* bad : {"tiny", "tiny-first\nsecond"}) {
    write("k", bad);
    const Result<Secret> refused = with_value(filed);
    ASSERT_FALSE(refused);
    EXPECT_THAT(refused.error(), Not(HasSubstr("tiny")));
  }
}

TEST_F(InspectSettings, OnDemandYieldsToWhatTheFileSays) {
  const auto on_demand = [this](std::string_view text) {
    return load({.file = write("hallpass.yaml", text), .inspect_on_demand = true}).value();
  };
  EXPECT_TRUE(on_demand("policy: {deny: [PUT a.test]}").inspect.on_demand);
  EXPECT_FALSE(on_demand("inspect: {enabled: true}").inspect.on_demand);
  EXPECT_FALSE(on_demand("inspect: {enabled: false}").policy.inspect);
}

TEST_F(InspectSettings, NoRuleOfAReadOnlyPresetAllowsEveryMethodOrAPostAnywhere) {
  set("npm_config_registry", "https://mirror.test/");
  const Catalog catalog = good("{}").catalog;
  int presets = 0;
  for (const BuiltInPreset& preset : built_in_presets()) {
    if (!preset.name.ends_with("-read")) continue;
    ++presets;
    const std::vector<Rule> rules = catalog.expand("preset:" + std::string(preset.name), ListKind::allow).value();
    for (const Rule& rule : rules) {
      const bool reads = rule.methods() == std::vector<std::string>{"GET", "HEAD"};
      // The last segment of that route is a revision.
      const bool ends_in_a_name = !rule.path().ends_with('*') || rule.path().ends_with("/paths-info/*");
      const bool one_route = rule.text().starts_with("POST ") && !rule.path().empty() && ends_in_a_name;
      EXPECT_TRUE(reads || one_route || rule.text().starts_with("graphql:query ")) << rule.text();
    }
  }
  EXPECT_EQ(presets, 11);
}

}  // namespace
}  // namespace hallpass::config
