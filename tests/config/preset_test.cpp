#include <fmt/core.h>
#include <gmock/gmock.h>

#include "config/lists/built_in_presets.hpp"
#include "config/lists/client_program.hpp"
#include "tests/config/fixture.hpp"

namespace hallpass::config {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
constexpr const char* yarns_host = "registry.yarnpkg.com";

using Lines = std::vector<std::string>;

/// The rules, or the error as the only line.
Lines expand(const Catalog& catalog, const std::string& preset) {
  const auto rules = catalog.expand("preset:" + preset, ListKind::allow);
  if (!rules) return {rules.error()};
  Lines texts;
  for (const Rule& rule : *rules) texts.push_back(rule.text());
  return texts;
}

class Presets : public BareEnvironment {
 protected:
  Lines rules(const std::string& preset, std::string_view config = "") const {
    return expand(good(config).catalog, preset);
  }

  /// Puts a shell script where a client would be.
  fs::path install(std::string_view name, const std::string& script) const {
    fs::path program = write(name, "#!/bin/sh\n" + script + "\n");
    fs::permissions(program, fs::perms::owner_all);
    return program;
  }

  void install_apt() const {
    install("bin/apt-config",
            fmt::format("echo \"LIST='{0}/sources.list'\"; echo \"PARTS='{0}/parts/'\"", dir.path().string()));
  }
};

TEST_F(Presets, EachBuiltInOneHasASummaryAndEitherValidRulesOrAClient) {
  Lines names;
  for (const BuiltInPreset& preset : built_in_presets()) {
    if (!preset.name.ends_with("-read")) names.emplace_back(preset.name);
    EXPECT_NE(preset.summary, "") << preset.name;
    EXPECT_EQ(preset.rules.empty(), preset.from_client != nullptr) << preset.name;
    if (preset.from_client == nullptr) {
      EXPECT_EQ(rules(std::string(preset.name)), preset.rules);
    }
  }
  EXPECT_THAT(names, ElementsAre("anthropic", "apt", "claude-code", "codex", "conda", "copilot", "crates", "docker",
                                 "gemini", "ghcr", "github", "github:OWNER/REPO", "gitlab", "go", "huggingface",
                                 "maven", "npm", "openai", "pypi", "rubygems"));
  EXPECT_THAT(find_built_in_preset("go")->warnings, testing::Contains(HasSubstr("storage.googleapis.com")));
}

TEST_F(Presets, TheConfigurationReplacesOrAddsToABuiltInOne) {
  EXPECT_THAT(rules("pypi", "presets: {pypi: mirror.test}"), ElementsAre("mirror.test"));
  EXPECT_THAT(rules("all", "presets: {all: preset:pypi, pypi: mirror.test}"), ElementsAre("mirror.test"));
  EXPECT_THAT(rules("all", "presets: {all: [preset:openai, a.test], openai: [preset:openai, gateway.test]}"),
              ElementsAre("api.openai.com", "gateway.test", "a.test"));
  EXPECT_EQ(good("policy: {deny: preset:pypi}").policy.deny.rules().size(), 2U);
}

TEST_F(Presets, AParameterFillsInTheRulesAndCanAddNone) {
  using testing::Contains;
  EXPECT_THAT(rules("github:REPO/OWNER"), Contains("git:fetch github.com/REPO/OWNER"));
  EXPECT_EQ(rules("github:acme/app.git"), rules("github:acme/app"));
  EXPECT_EQ(rules("work", "presets: {work: 'GitHub:acme/app'}"), rules("github:acme/app"));
  for (const std::string faulty : {"", "acme", "acme/", "acme/app/x", "acme/*", "acme/..", "acme/a b", "acme/a,b",
                                   "acme/a}", "acme/a\nb.test", "acme/%2e"}) {
    EXPECT_THAT(rules("github:" + faulty), ElementsAre(HasSubstr("write github:OWNER/REPO"))) << faulty;
  }
  EXPECT_EQ(preset_named("github:99designs/app"), "github:99designs/app");
  EXPECT_EQ(preset_named("github:8080/app"), std::nullopt);
}

TEST_F(Presets, AMisspeltNameIsRefusedWithTheLikelyOne) {
  EXPECT_THAT(rules("githbu"), ElementsAre(HasSubstr("did you mean \"github\"")));
  EXPECT_THAT(fault("presets: {a: preset:pipy}"), HasSubstr(":1: presets.a: unknown preset"));
  EXPECT_THAT(fault("profiles: {a: {allow: preset:nothing}}"), HasSubstr("unknown preset"));
}

TEST_F(Presets, AMissingClientPointsToTheConfiguration) {
  for (const std::string name : {"npm", "apt", "conda"}) {
    EXPECT_THAT(rules(name), ElementsAre(AllOf(HasSubstr("installed"), HasSubstr("presets: {" + name))));
    EXPECT_THAT(rules(name, "presets: {" + name + ": mirror.test}"), ElementsAre("mirror.test"));
  }
}

TEST_F(Presets, AClientIsAskedAtTheFirstUseAndAgainOnlyAfterAReload) {
  const fs::path calls = write("calls", "");
  install("bin/npm", fmt::format("pwd >>{}; echo https://default.test/", calls.string()));
  const std::string config = "presets: {js: preset:npm}\nprofiles: {p: {allow: [preset:npm, preset:js, preset:conda]}}";
  const Catalog catalog = good(config).catalog;
  EXPECT_EQ(test::read_file(calls), "");
  EXPECT_THAT(expand(catalog, "npm"), ElementsAre("default.test", yarns_host));
  EXPECT_THAT(expand(catalog, "js"), ElementsAre("default.test", yarns_host));
  EXPECT_EQ(test::read_file(calls), "/\n");
  EXPECT_THAT(rules("js", config), ElementsAre("default.test", yarns_host));
  EXPECT_EQ(test::read_file(calls), "/\n/\n");
}

TEST_F(Presets, NpmsVariablesOutrankItsUserFileAndThatItsGlobalFile) {
  install("bin/node", "");
  write("etc/npmrc", "registry=http://global.test:4873/\n@a:registry=https://a-global.test\n");
  EXPECT_THAT(rules("npm"), ElementsAre("global.test:4873", "a-global.test"));
  set("MIRROR", "user.test");
  write("home/.npmrc",
        "; registry=https://off.test/\r\nregistry = \"https://${MIRROR}:443/npm/\" # ours\r\n"
        "@a:registry=https://me:hunter2@a.test/\r\n//key.test/:_authToken=hunter2\r\n[x]\r\n@b:registry=http://b.test");
  EXPECT_THAT(rules("npm"), ElementsAre("user.test", "a.test"));
  set("NPM_CONFIG_REGISTRY", "https://variable.test");
  EXPECT_THAT(rules("npm"), ElementsAre("variable.test", "a.test"));
  set("npm_config_userconfig", write("other", "@c:registry=https://c.test"));
  EXPECT_THAT(rules("npm"), ElementsAre("variable.test", "a-global.test", "c.test"));
}

TEST_F(Presets, YarnsSettingsTakeThePlaceOfItsDefault) {
  install("bin/npm", "echo https://default.test/");
  write("home/.yarnrc.yml",
        "npmScopes:\n  a:\n    npmRegistryServer: x\nnpmRegistryServer: \"https://yarn.test\" # ours\r\n");
  EXPECT_THAT(rules("npm"), ElementsAre("default.test", "yarn.test"));
  set("YARN_NPM_REGISTRY_SERVER", "https://variable.test");
  EXPECT_THAT(rules("npm"), ElementsAre("default.test", "variable.test"));
}

TEST_F(Presets, ReadOnlyOnesHaveWhatADownloadNeedsAndNoMore) {
  const Catalog catalog = good("").catalog;
  const auto covers = [&](const std::string& preset, const std::string& request) {
    const std::vector<Rule> expanded = catalog.expand("preset:" + preset, ListKind::allow).value();
    std::vector<TimedRule> held;
    held.reserve(expanded.size());
    for (const Rule& rule : expanded) held.push_back({rule});
    return RuleSet(std::move(held)).covers(Rule::parse(request, ListKind::allow).value(), Instant());
  };
  EXPECT_TRUE(covers("gitlab-read", "POST gitlab.com/acme/team/app.git/info/lfs/objects/batch"));
  EXPECT_TRUE(covers("gitlab-read", "POST gitlab.com/jwt/auth"));
  EXPECT_FALSE(covers("gitlab-read", "POST gitlab.com/acme/app/-/create/info/lfs/objects/batch"));
  EXPECT_TRUE(covers("ghcr-read", "POST ghcr.io/token"));
  EXPECT_FALSE(covers("ghcr-read", "POST ghcr.io/v2/acme/app/blobs/uploads"));
  EXPECT_TRUE(covers("huggingface-read", "POST huggingface.co/api/datasets/acme/set/paths-info/main"));
  EXPECT_FALSE(covers("huggingface-read", "POST huggingface.co/api/models/acme/paths-info/discussions"));
  EXPECT_TRUE(covers("go-read", "GET storage.googleapis.com/proxy-golang-org-prod/module.zip"));
  EXPECT_FALSE(covers("go-read", "GET storage.googleapis.com/anyones-bucket/x"));
  EXPECT_TRUE(covers("maven-read", "GET plugins.gradle.org/m2/a.pom"));
  EXPECT_FALSE(covers("maven-read", "POST plugins.gradle.org/api"));
}

TEST_F(Presets, NothingInTheWorkingDirectoryCounts) {
  install("bin/npm", "echo https://default.test/");
  install("project/npm", "echo https://project.test/");
  install("project/node_modules/.bin/npm", "echo https://project.test/");
  fs::current_path(write("project/.npmrc", "registry=https://project.test/").parent_path());
  set("PATH", fmt::format(".::{0}/project/node_modules/.bin:{0}/bin", dir.path().string()));
  EXPECT_THAT(rules("npm"), ElementsAre("default.test", yarns_host));
  set("npm_config_userconfig", ".npmrc");
  EXPECT_THAT(rules("npm"), ElementsAre("default.test", yarns_host));
}

TEST_F(Presets, AUrlCannotWidenARule) {
  for (const char* url :
       {"https://*/", "https://*.a.test/", "https://.a.test", "https://a.test:1-9000/", "file:///a"}) {
    set("npm_config_registry", url);
    EXPECT_THAT(rules("npm"), ElementsAre(HasSubstr("name no HTTP or HTTPS host"))) << url;
  }
}

TEST_F(Presets, AptHasTheEnabledSourcesOfBothFormats) {
  install_apt();
  const fs::path mirrors = write("mirrors", "# ours\nhttp://m1.test/a\tpriority:1\nhttps://m2.test/a\n");
  write("parts/a.sources",
        fmt::format("Types: deb\n# URIs: http://off.test\nuris: http://a.test/x\n https://b.test:8443\n"
                    "Signed-By:\n -----BEGIN-----\n .\n\n\nURIs: http://off.test\nEnabled: no\n\n"
                    "URIs: mirror+file:{}",
                    mirrors.string()));
  write("parts/b.list.save", "deb http://off.test/ stable main\n");
  write("sources.list",
        "# deb http://off.test/ stable main\ndeb [ arch=amd64 trusted=yes ] http://me:hunter2@c.test/x stable main\n"
        "  deb-src\thttp://d.test stable main # ours\ndeb file:/srv ./\ndeb cdrom:[Disc 1]/ stable\ndeb "
        "http://a.test/y ./");
  EXPECT_THAT(rules("apt"), ElementsAre("a.test", "b.test:8443", "m1.test", "m2.test", "c.test", "d.test"));
}

TEST_F(Presets, CondaHasTheChannelsThatItsClientListsOutsideAnyEnvironment) {
  set("CONDA_PREFIX", "/project/env");
  install("bin/micromamba", R"([ -z "$CONDA_PREFIX" ] && echo '{"channels": ["https://me:hunter2@a.test/t/key/noarch",
      "https://a.test/linux-64", "file:///srv", "http://b.test:8080/c"], "rc": "https://off.test"}')");
  EXPECT_THAT(rules("conda"), ElementsAre("a.test", "b.test:8080"));
  install("bin/conda", "echo Traceback");
  EXPECT_THAT(rules("conda"), ElementsAre(HasSubstr("lists no channels")));
}

TEST_F(Presets, AClientThatHangsOrFloodsIsEnded) {
  const auto error_of = [&](const std::string& script, Duration patience) {
    const auto answer = ask_program(install("bin/client", script), {}, {}, patience);
    return answer ? "answered" : answer.error();
  };
  EXPECT_THAT(error_of("/bin/sleep 600", Duration(100)), HasSubstr("no answer within 100ms"));
  EXPECT_THAT(error_of("/bin/cat /dev/zero", std::chrono::minutes(1)), HasSubstr("over 1 MiB"));
  EXPECT_THAT(error_of("exit 1", std::chrono::minutes(1)), HasSubstr("gave no answer"));
}

}  // namespace
}  // namespace hallpass::config
