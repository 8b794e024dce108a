#include "config/load.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "base/files/text_file.hpp"
#include "tests/config/saved_forms.hpp"
#include "tests/support/files.hpp"

namespace hallpass::config {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr const char* every_key = R"(listen:
  - localhost:8080
  - {address: "[::]:3128", advertise: Proxy.Example.com}
state_dir: state
threads: 010
dns:
  servers: [192.0.2.53, 192.0.2.54:5353, "2001:db8::53"]
policy:
  max_ttl: 2h
  default_limits: {requests_per_second: 0}
  ceiling: ["*.example.com", preset:build]
  deny: Paste.Example.COM
  internal:
    - hosts: "*.corp.example.com"
      networks: [10.20.0.0/16]
    - networks: 10.30.0.0/16
presets:
  build: [preset:npm, pypi.example.org, npm.example.org]
  npm: npm.example.org
profiles:
  python:
    allow: [preset:build, {rule: git.example.com:22, ttl: 2m}]
    deny: [bad.example.com]
    ttl: 30m
    labels: {team: build}
    sources: 10.200.0.0/24
    limits: {max_connections: 8}
timeouts: {request: 1s, dns: 2s, connect: 3s, idle: 4m, drain: 0s}
audit: {sync: always, denials_per_second: 5, file_size: 1MB, stdout: true}
admin: {group: operators}
store: {keep_ended: 2d}
)";

std::vector<std::string> texts(const RuleSet& rules) {
  std::vector<std::string> out;
  for (const TimedRule& timed : rules.rules()) out.push_back(timed.rule.text());
  return out;
}

class Config : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"HALLPASS_CONFIG", "HALLPASS_STATE_DIR", "XDG_STATE_HOME"}) set(name, "");
    set("HOME", "/home/someone");
  }
  void TearDown() override {
    for (const auto& [name, value] : saved_) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  void set(const char* name, const std::string& value) {
    const char* old = std::getenv(name);
    saved_.emplace(name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
    setenv(name, value.c_str(), 1);
  }

  Result<Settings> read(std::string_view text) {
    test::write_file(file, text);
    return load({.file = file});
  }
  Settings good(std::string_view text) {
    auto settings = read(text);
    if (!settings) throw std::runtime_error(settings.error());
    return *settings;
  }
  std::string fault(std::string_view text) {
    const auto settings = read(text);
    return settings ? "accepted" : settings.error();
  }
  void expect_fault(std::string_view text, int line, const std::string& mend) {
    EXPECT_THAT(fault(text), AllOf(StartsWith(fmt::format("{}:{}: ", file.string(), line)), HasSubstr(mend))) << text;
  }

  void expect_every_key(const Settings& settings) const {
    ASSERT_EQ(settings.listen.size(), 2U);
    EXPECT_EQ(settings.listen[0].address.text(), "127.0.0.1:8080");
    EXPECT_EQ(settings.listen[1].address.text(), "[::]:3128");
    EXPECT_EQ(settings.listen[1].advertise, "proxy.example.com:3128");
    EXPECT_EQ(settings.state_dir, dir / "state");
    EXPECT_EQ(settings.threads, 10U);
    EXPECT_THAT(settings.dns_servers, ElementsAre(Endpoint::parse("192.0.2.53:53"), Endpoint::parse("192.0.2.54:5353"),
                                                  Endpoint::parse("[2001:db8::53]:53")));
    const Policy& policy = settings.policy;
    EXPECT_EQ(policy.max_ttl, 2h);
    EXPECT_EQ(policy.default_limits, (Limits{.requests_per_second = 0, .max_connections = 10000}));
    EXPECT_THAT(texts(policy.ceiling.value_or(RuleSet())),
                ElementsAre("*.example.com", "npm.example.org", "pypi.example.org"));
    EXPECT_THAT(texts(policy.deny), ElementsAre("paste.example.com"));
    ASSERT_EQ(policy.internal.size(), 2U);
    EXPECT_THAT(texts(policy.internal[0].hosts.value_or(RuleSet())), ElementsAre("*.corp.example.com"));
    EXPECT_EQ(policy.internal[0].networks.at(0).text(), "10.20.0.0/16");
    EXPECT_FALSE(policy.internal[1].hosts);

    const GrantSpec& profile = settings.catalog.profiles.at("python");
    EXPECT_EQ(profile.allow.at(0).text, "preset:build");
    EXPECT_EQ(profile.allow.at(1).ttl, 2min);
    EXPECT_THAT(profile.deny, ElementsAre("bad.example.com"));
    EXPECT_EQ(profile.ttl, 30min);
    EXPECT_EQ(profile.labels.at("team"), "build");
    EXPECT_EQ(profile.sources.at(0).text(), "10.200.0.0/24");
    EXPECT_EQ(profile.max_connections, 8U);
    EXPECT_FALSE(profile.requests_per_second);

    const Timeouts& t = settings.timeouts;
    EXPECT_THAT((std::vector{t.request, t.dns, t.connect, t.idle, t.drain}), ElementsAre(1s, 2s, 3s, 4min, 0s));
    EXPECT_FALSE(settings.audit.sync);
    EXPECT_EQ(settings.audit.denials_per_second, 5U);
    EXPECT_EQ(settings.audit.file_size, 1'000'000U);
    EXPECT_TRUE(settings.audit.to_stdout);
    EXPECT_EQ(settings.admin_group, "operators");
    EXPECT_EQ(settings.keep_ended_grants, 48h);
  }

  test::TempDir dir;
  std::filesystem::path file = dir / "hallpass.yaml";

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(Config, ReadsEveryKey) { expect_every_key(good(every_key)); }

TEST_F(Config, MeansTheSameHoweverItWasSaved) {
  for (const auto& [form, bytes] : test::saved_forms(every_key)) {
    SCOPED_TRACE(form);
    expect_every_key(good(bytes));
  }
}

TEST_F(Config, AnEncodingThatCannotBeToldIsNamed) {
  for (const bool big_endian : {false, true}) {
    EXPECT_THAT(fault(test::utf16("node: a\n", big_endian)), HasSubstr(":1: this line has a NUL, as UTF-32 or UTF-16"));
  }
  for (const char* rest : {"#", "\x01\xD8"}) {
    EXPECT_THAT(fault("\xFF\xFE" + test::utf16("# a\n", false) + rest), HasSubstr("starts as UTF-16"));
  }
}

TEST_F(Config, EmptyFilesAndSectionsLeaveTheDefaults) {
  for (const char* text : {"", "# nothing\n", "---\n", "{}", "policy:\n  deny:\n  #  - a.test\ntimeouts:\n---\n"}) {
    const Settings settings = good(text);
    EXPECT_EQ(settings.listen.at(0).address.text(), "127.0.0.1:3128");
    EXPECT_FALSE(settings.policy.ceiling);
    EXPECT_EQ(settings.policy.max_ttl, 24h);
  }
}

TEST_F(Config, ReadsJsonWithCommentLines) {
  EXPECT_EQ(good("// ours\n{\n  // note: two\n  \"threads\": 2\n}\n").threads, 2U);
  EXPECT_THAT(fault("{\n  \"state_dir\": \"/a\" // here\n}\n"), HasSubstr("comment"));
}

TEST_F(Config, ReadsJsonWithTabsEscapesOrNoSpaceAtAll) {
  const std::string json = R"({
	"threads": 2,
	"state_dir": "\/srv\/\ud83d\ude00\\ud83d",
	"policy": {
		"deny": ["*.a.test"],
		"default_limits": {
			"max_connections": 3
		}
	}
})";
  using test::replace_all;
  for (const auto& text : {json, replace_all(replace_all(replace_all(json, '\n', ""), '\t', ""), ' ', "")}) {
    const Settings settings = good(text);
    EXPECT_EQ(settings.state_dir, "/srv/\U0001F600\\ud83d");
    EXPECT_THAT(texts(settings.policy.deny), ElementsAre("*.a.test"));
    EXPECT_EQ(settings.policy.default_limits.max_connections, 3U);
  }
}

TEST_F(Config, DecodesUtf16BeyondAscii) {
  const auto text = test::utf16("state_dir: /", false) + std::string("\xE9\x00\xAC\x20\x3D\xD8\x00\xDE", 8);
  EXPECT_EQ(good("\xFF\xFE" + text).state_dir, "/\u00E9\u20AC\U0001F600");
}

TEST_F(Config, AnAliasSharesAList) {
  const Settings settings = good("presets: {a: &hosts [a.test, b.test]}\npolicy: {deny: *hosts}\n");
  EXPECT_THAT(texts(settings.policy.deny), ElementsAre("a.test", "b.test"));
}

TEST_F(Config, AnEmptyListNeverMeansAll) {
  const Policy policy = good("policy: {ceiling: [], internal: {hosts: [], networks: 10.0.0.0/8}}").policy;
  EXPECT_TRUE(policy.ceiling && policy.ceiling->empty());
  const auto& hosts = policy.internal.at(0).hosts;
  EXPECT_TRUE(hosts && hosts->empty());
  expect_fault("policy:\n  ceiling:\n  # - a.test\n  deny: []\n", 2, "write []");
  expect_fault("policy:\n  internal:\n    - hosts:\n      networks: 10.0.0.0/8\n", 3, "write []");
  expect_fault("policy:\n  internal:\n    - hosts: a.test\n    - networks: 10.0.0.0/8\n", 3, "opens no network");
  expect_fault("profiles:\n  p: {sources: []}\n", 2, "add a network");
}

TEST_F(Config, SlipsInYamlGetTheirLineAndMend) {
  expect_fault("policy:\n\tdeny: a.test\n", 2, "indent with spaces");
  expect_fault("policy:\n  deny:\n    - *.a.test\n", 3, "in quotes: '*.a.test'");
  expect_fault("policy:\n  deny: [b.test, *.a.test]\n", 2, "in quotes: '*.a.test'");
  expect_fault("policy:\n  ceiling: *\n", 2, "in quotes: '*'");
  expect_fault("threads: 1\nlisten: [::1]:3128\n", 2, "in quotes");
  expect_fault("policy:\n  deny:\n    - [2001:db8::1]:22\n", 3, "in quotes");
  expect_fault("policy:\n  deny: a.test\n  max_ttl: 1h\n  deny: b.test\n", 4, "line 2");
  expect_fault("state_dir: \"/srv\npolicy: {deny: a.test}\n", 1, "closing quote");
  expect_fault("policy:\n  deny: [a.test\nthreads: 2\n", 2, "add the ]");
  expect_fault("threads: 2\n---\npolicy: {deny: a.test}\n", 3, "second document");
  expect_fault("policy:\n  ceiling:\n    - !a.test\n", 3, "deny list");
  expect_fault("policy:\n  deny: [db.test:5432,6000-6010]\n", 2, "in quotes");
  expect_fault("policy:\n  deny:\n    - preset: npm\n", 3, "no space");
  expect_fault("policy:\n  max_ttl:1h\n", 2, "space after");
  expect_fault("policy:\n    max_ttl: 1h\n  deny: a.test\n", 3, "indent");
  expect_fault("threads: 2\n\x04policy: {deny: a.test}\n", 2, "control character");
  expect_fault("```yaml\nthreads: 2\n```\n", 1, "Markdown");
  expect_fault("{\"threads\": 2},\n", 1, "stray");
}

TEST_F(Config, UnknownKeysGetASuggestion) {
  expect_fault("threads: 1\npolcy: {}\n", 2, "did you mean \"policy\"?");
  expect_fault("policy:\n  Max-TTL: 1h\n", 2, "did you mean \"max_ttl\"?");
  expect_fault("policy:\n  dney: []\n", 2, "did you mean \"deny\"?");
  expect_fault("store:\n  colour: red\n", 2, "the keys here are keep_ended");
}

TEST_F(Config, FleetKeysNeedADatabaseWhoseAddressIsNeverQuoted) {
  expect_fault("store:\n  max_staleness: 5s\n", 2, "is for a fleet");
  expect_fault("store:\n  postgres: host=db\n  node: a b\n", 3, "cannot name a node");
  expect_fault("store:\n  postgres: host=db\n  max_staleness: 1ms\n", 3, "from 500ms");
  expect_fault("store:\n  postgres: mysql://me:hunter2@db/x\n", 2, "postgresql://");
  EXPECT_THAT(fault("store:\n  postgres: mysql://me:hunter2@db/x\n"), Not(HasSubstr("hunter2")));
}

TEST_F(Config, BadValuesGetTheirLineAndMend) {
  expect_fault("timeouts:\n  dns: 5\n", 2, "unit");
  expect_fault("timeouts:\n  idle: 0s\n", 2, "from 1ms");
  expect_fault("timeouts:\n  idle:\n\n  dns: 1s\n", 2, "missing");
  expect_fault("listen: :3128\n", 1, "127.0.0.1:3128 for this machine alone");
  expect_fault("listen: 8080\n", 1, "0.0.0.0:8080");
  expect_fault("listen: 127.0.0.1:65536\n", 1, "65535");
  expect_fault("listen: []\n", 1, "no address");
  expect_fault("listen: {advertise: a.test:1}\n", 1, "no address");
  expect_fault("listen:\n  - 127.0.0.1:1\n  - localhost:1\n", 3, "twice");
  expect_fault("dns: {servers: dns.test}\n", 1, "IP address");
  expect_fault("threads: -1\n", 1, "whole number");
  expect_fault("audit: {stdout: maybe}\n", 1, "true");
  expect_fault("audit: {sync: never}\n", 1, "always");
  expect_fault("audit: {file_size: 64}\n", 1, "add a unit");
  expect_fault("state_dir: $HOME/state\n", 1, "not expanded");
  expect_fault("policy:\n  ceiling:\n    - a.test\n    - \"*.com\"\n", 4, "*.com");
  expect_fault("profiles:\n  p:\n    allow: preset:nope\n", 3, "nope");
  expect_fault("profiles:\n  p:\n    labels: {\"a b\": c}\n", 2, "label");
  expect_fault("presets:\n  my hosts: a.test\n", 2, "not a name");
}

TEST_F(Config, ReportsEveryFaultInTheOrderOfTheFile) {
  EXPECT_THAT(fault("timeouts: {dns: 5}\nthreads: many\n"),
              testing::MatchesRegex(".*:1: timeouts.dns: .*\n.*:2: threads: .*"));
}

TEST_F(Config, ReadsWhatStandsInFrontOfAListener) {
  const Listener listener =
      good("listen: {address: 127.0.0.1:1, tls: {cert_file: /a, key_file: /b}, proxy_protocol_from: 10.0.0.0/8}")
          .listen.at(0);
  EXPECT_EQ(listener.key_file, "/b");
  EXPECT_EQ(listener.proxy_protocol_from.at(0).text(), "10.0.0.0/8");
  expect_fault("listen: {address: 127.0.0.1:1, tls: {cert_file: /a}}", 1, "both files");
}

TEST_F(Config, ReadsBudgetsUsesAndAProfilesSecrets) {
  const Settings settings = good(
      "policy: {default_limits: {max_requests: 5, max_bytes_up: 1MB}}\n"
      "profiles: {p: {allow: {rule: GET a.test/x, max_uses: 2}, secrets: [a], limits: {max_bytes_down: 1KiB}}}");
  EXPECT_EQ(settings.policy.default_limits, (Limits{1000, 10000, 5, 1'000'000, 0}));
  const GrantSpec& profile = settings.catalog.profiles.at("p");
  EXPECT_EQ(profile.allow.at(0).max_uses, 2U);
  EXPECT_EQ(profile.secrets.at(0), "a");
  EXPECT_EQ(profile.max_bytes_down, 1024U);
}

TEST_F(Config, RefusesMethodsAndPathsWhereTheyWouldNotBeSeen) {
  expect_fault("policy:\n  deny: [POST a.test]\n", 2, "set inspect.enabled");
  expect_fault("policy:\n  ceiling: [a.test/x]\n", 2, "set inspect.enabled");
  expect_fault("policy: {internal: [{hosts: [a.test/x], networks: [10.0.0.0/8]}]}", 1, "only hosts and ports");
}

TEST_F(Config, AnAdminPortNeedsTokensAndOffLoopbackTls) {
  const std::string tokens = "tokens: {ci: {file: ci.token, scope: issue}}";
  EXPECT_EQ(good("admin: {listen: '[::1]:1', " + tokens + "}").admin_listener.tokens.at(0).scope, Scope::issue);
  good("admin: {listen: 0.0.0.0:1, tls: {cert_file: a, key_file: b}, " + tokens + "}");
  expect_fault("admin: {listen: 0.0.0.0:1, " + tokens + "}", 1, "in the clear");
  expect_fault("admin: {listen: 127.0.0.1:1}", 1, "needs bearer tokens");
  expect_fault("admin: {" + tokens + "}", 1, "for a TCP listener alone");
  expect_fault("admin: {listen: 127.0.0.1:1, tokens: {ci: {file: a, scope: probe}}}", 1, "not a scope");
  expect_fault("admin: {listen: 127.0.0.1:1, tokens: {ci: {file: a}}}", 1, "a file and a scope");
  expect_fault("admin: {listen: 127.0.0.1:1, tls: {cert_file: a}, " + tokens + "}", 1, "both files");
}

TEST_F(Config, PortZeroMayBeListedTwice) { EXPECT_EQ(good("listen: [127.0.0.1:0, 127.0.0.1:0]").listen.size(), 2U); }

TEST_F(Config, AProfileBeyondThePolicyDoesNotKeepATighterPolicyFromLoading) {
  EXPECT_EQ(good("policy: {ceiling: a.test, max_ttl: 1m}\nprofiles: {p: {allow: b.test, ttl: 9d}}").policy.max_ttl,
            1min);
}

TEST_F(Config, PresetsMayNotFormACycle) {
  expect_fault("presets:\n  a: preset:b\n  b: [b.test, preset:a]\n", 3, "a -> b -> a");
  expect_fault("presets:\n  a: preset:a\n", 2, "cycle");
}

TEST_F(Config, PresetsThatDoubleAtEachLevelStaySmall) {
  std::string text = "presets:\n  p0: a.test\n";
  for (int i = 1; i <= 60; ++i) text += fmt::format("  p{0}: [preset:p{1}, preset:p{1}]\n", i, i - 1);
  EXPECT_THAT(good(text).catalog.presets.at("p60"), ElementsAre("a.test"));
}

TEST_F(Config, BoundsSizeDepthAndAliases) {
  EXPECT_THAT(fault(std::string(max_file_size + 1, '#')), HasSubstr("larger than 4 MiB"));
  EXPECT_THAT(fault("a: " + std::string(100'000, '[')), HasSubstr("nested too deeply"));
  EXPECT_THAT(fault(test::replace_all(std::string(1000, 'x'), 'x', "- ") + "a"), HasSubstr("nested too deeply"));
  EXPECT_THAT(fault("a: &a [*a]"), HasSubstr("alias"));
  std::string text = fmt::format("a0: &a0 {}\n", std::string(10'000, 'x'));
  for (int i = 1; i < 20; ++i) text += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(fault(text), HasSubstr("aliases"));
}

TEST_F(Config, ADamagedFileLoadsOrNamesALine) {
  std::seed_seq seed{2};
  std::mt19937 random(seed);
  constexpr std::string_view marks = "[]{}:,-*&!|>?'\"#%@\\ \t\n";
  for (int round = 0; round < 300; ++round) {
    std::string text = every_key;
    for (int i = 0; i <= round % 3; ++i) text[random() % text.size()] = marks[random() % marks.size()];
    EXPECT_THAT(fault(text), testing::MatchesRegex("accepted|.*hallpass.yaml:[1-9][0-9]*: .+")) << text;
  }
}

TEST_F(Config, TheStateDirectoryComesFromTheMostSpecificSource) {
  const auto state_dir = [](Sources sources) {
    sources.use_system_file = false;
    return load(sources).value().state_dir;
  };
  EXPECT_EQ(state_dir({}), "/home/someone/.local/state/hallpass");
  set("XDG_STATE_HOME", "relative");
  EXPECT_EQ(state_dir({}), "/home/someone/.local/state/hallpass");
  set("XDG_STATE_HOME", "/xdg");
  EXPECT_EQ(state_dir({}), "/xdg/hallpass");
  test::write_file(file, "state_dir: ~/from-file/");
  set("HALLPASS_CONFIG", file);
  EXPECT_EQ(state_dir({}), "/home/someone/from-file");
  set("HALLPASS_STATE_DIR", "/from-environment");
  EXPECT_EQ(state_dir({}), "/from-environment");
  EXPECT_EQ(state_dir({.state_dir = "./flag"}), std::filesystem::current_path() / "flag");
}

TEST_F(Config, ANamedFileMustBeReadable) {
  set("HALLPASS_CONFIG", dir / "absent.yaml");
  EXPECT_THAT(load({}).error(), HasSubstr("absent.yaml: cannot be read"));
  EXPECT_THAT(load({.file = dir.path()}).error(), HasSubstr("directory"));
  EXPECT_THAT(load({.file = ""}).error(), HasSubstr("empty"));
  EXPECT_EQ(good("").file, file);
}

TEST_F(Config, TheStateDirectoryIsFoundDespiteOtherFaultsButNeverGuessed) {
  test::write_file(file, "state_dir: /srv/state\npolcy: {}\n");
  EXPECT_EQ(locate_state_dir({.file = file}).value(), "/srv/state");
  test::write_file(file, "state_dri: /srv/state\n");
  EXPECT_THAT(locate_state_dir({.file = file}).error(), HasSubstr("--state-dir"));
  EXPECT_EQ(locate_state_dir({.file = file, .state_dir = "/named"}).value(), "/named");
}

}  // namespace
}  // namespace hallpass::config
