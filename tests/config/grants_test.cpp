#include <gmock/gmock.h>

#include <utility>

#include "tests/config/fixture.hpp"

namespace hallpass::config {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class GrantsSection : public BareEnvironment {};

TEST_F(GrantsSection, HasTheFieldsOfAGrant) {
  const Settings settings = good(R"(
grants:
  - task: agent
    profile: base
    allow: [preset:pypi, {rule: "git.example.com:22", max_uses: 1}]
    deny: [paste.example.com]
    ttl: 2h
    labels: {team: build}
    sources: [127.0.0.0/8]
    limits: {max_requests: 7}
    delegation_depth: 1
    env_file: agent.env
  - {task: other, sandbox_address: "::ffff:10.200.0.5"}
profiles:
  base: {allow: [example.com]}
)");
  ASSERT_EQ(settings.grants.size(), 2U);
  const GrantSpec& spec = settings.grants[0].spec;
  EXPECT_EQ(spec.task, "agent");
  EXPECT_EQ(spec.profile, "base");
  ASSERT_EQ(spec.allow.size(), 2U);
  EXPECT_EQ(spec.allow[0].text, "preset:pypi");
  EXPECT_EQ(spec.deny, std::vector<std::string>{"paste.example.com"});
  EXPECT_EQ(spec.ttl, 2h);
  EXPECT_EQ(spec.labels.at("team"), "build");
  EXPECT_EQ(spec.sources.size(), 1U);
  EXPECT_EQ(spec.max_requests, 7U);
  EXPECT_EQ(spec.delegation_depth, 1U);
  EXPECT_EQ(settings.grants[0].env_file, dir / "agent.env");
  EXPECT_EQ(settings.grants[1].spec.sandbox_address, Address::parse("10.200.0.5"));
}

TEST_F(GrantsSection, NamesEachFaultAndItsLine) {
  for (const auto& [item, message] : std::initializer_list<std::pair<std::string, std::string>>{
           {"{env_file: b}", "task is required"},
           {"{task: two words, env_file: b}", "is not valid"},
           {"{task: b}", "add env_file, sandbox_address or both"},
           {"{task: b, env_fiel: b}", "did you mean \"env_file\""},
           {"{task: b, env_file: b, profile: absent}", "absent"},
           {"{task: b, env_file: b, allow: [\"*.com\"]}", "*.com"},
           {"{task: b, sandbox_address: 10.0.0.0/8}", "is not an IP address"},
           {"{task: b, sandbox_address: 0.0.0.0}", "the address of one sandbox"},
           {"{task: a, env_file: b}", "the same task"},
           {"{task: b, env_file: ./a}", "the same env_file"},
           {"{task: b, sandbox_address: \"::ffff:10.0.0.1\"}", "the same sandbox_address"},
           {"example.com", "keys are expected"}}) {
    const std::string found = fault("grants:\n- {task: a, env_file: a, sandbox_address: 10.0.0.1}\n- " + item);
    EXPECT_THAT(found, testing::AllOf(HasSubstr("hallpass.yaml:3: grants"), HasSubstr(message))) << item;
  }
}

TEST_F(GrantsSection, DoesNotHoldUpATighterPolicy) {
  EXPECT_EQ(fault("policy: {ceiling: [example.org], max_ttl: 1h}\n"
                  "grants: [{task: a, env_file: a, allow: [example.com], ttl: 2h}]"),
            "accepted");
}

TEST_F(GrantsSection, IsRefusedInAFleet) {
  EXPECT_THAT(fault("grants: [{task: a, env_file: a}]\nstore: {postgres: \"postgresql://db.example.com/hallpass\"}"),
              HasSubstr("issue these through the admin API"));
}

}  // namespace
}  // namespace hallpass::config
