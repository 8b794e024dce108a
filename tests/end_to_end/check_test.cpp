#include <algorithm>

#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {
namespace {

using testing::AllOf;
using testing::Not;
using Words = std::vector<std::string>;

/// The reason that `check --json` gives, once its verdict and exit status agree with it.
std::string reason(Words words) {
  words.insert(words.begin(), {"check", "--json"});
  const Outcome outcome = run_hallpass(words);
  if (outcome.status == 2) return outcome.err;
  Fields answer = parse_fields(outcome.out);
  const bool allowed = answer["reason"] == "allowed";
  EXPECT_EQ(answer["verdict"], allowed ? "allow" : "deny");
  EXPECT_EQ(outcome.status, allowed ? 0 : 1);
  return answer["reason"];
}

void expect_refusal(const Outcome& outcome, int status, const std::string& message, const std::string& out = "") {
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr(message));
  EXPECT_EQ(outcome.out, out);
}

TEST(Check, JudgesHostsPortsAndUrls) {
  EXPECT_EQ(reason({"a.test:443"}), "host_not_allowed");
  EXPECT_EQ(reason({"--allow", "b.test", "--allow", "a.test", "HTTPS://A.test./x?y#z"}), "allowed");
  EXPECT_EQ(reason({"--allow", "https://a.test", "--method", "POST", "http://a.test?x"}), "port_not_allowed");
  EXPECT_EQ(reason({"--allow", "*.a.test", "--deny", "x.a.test", "x.a.test:443"}), "denied_by_rule");
  EXPECT_EQ(reason({"--allow", "[2606:4700::1]", "[2606:4700::1]:443"}), "allowed");
  Fields answer = parse_fields(run_hallpass({"check", "--json", "--allow", ".a.test", "https://X.a.test"}).out);
  EXPECT_EQ(answer["host"] + " " + answer["port"] + " " + answer["rule"], "x.a.test 443 .a.test");
}

TEST(Check, GuardsAnswersAndLiterals) {
  EXPECT_EQ(reason({"--allow", "a.test", "--address", "10.0.0.1", "a.test:443"}), "address_blocked");
  EXPECT_EQ(reason({"--allow", "a.test", "--address", "10.0.0.1", "--address", "8.8.8.8", "a.test:443"}), "allowed");
  EXPECT_EQ(reason({"--allow", "a.test", "--address", "169.254.169.254", "a.test:443"}), "metadata_blocked");
  EXPECT_EQ(reason({"--allow", "*", "10.0.0.1:443"}), "address_blocked");
  EXPECT_EQ(reason({"--allow", "*", "--address", "8.8.8.8", "10.0.0.1:443"}), "address_blocked");
}

TEST(Check, AMalformedDestinationIsDenied) {
  for (const char* text :
       {"", "a.test", "a.test:0", "127.1:80", "ftp://a.test/", "https://a.test@b.test/", "\x1b[2J:1"}) {
    EXPECT_EQ(reason({"--allow", "*", text}), "bad_request") << text;
  }
  EXPECT_THAT(run_hallpass({"check", "\x1b[2J\xC2\x9B:1"}).out, HasSubstr("\\x1b[2J\\xc2\\x9b:1"));
}

TEST(Check, AppliesTheConfigurationProfilesAndAllowFiles) {
  const TempDir dir;
  write_file(dir / "c.yaml", R"(
listen: 127.0.0.1:3128
policy:
  ceiling: ".a.test:1-65535"
  deny: no.a.test
  internal: {hosts: in.a.test, networks: 127.0.0.0/8}
profiles:
  p: {allow: ".a.test:443,3128", sources: 10.200.0.0/24}
)");
  write_file(dir / "hosts", "acl ok dstdomain .a.test\r\n");
  const std::string config = "--config=" + (dir / "c.yaml").string();
  EXPECT_EQ(reason({config, "--allow-file", dir / "hosts", "x.a.test:443"}), "allowed");
  EXPECT_EQ(reason({config, "--profile", "p", "no.a.test:443"}), "denied_by_rule");
  EXPECT_EQ(reason({config, "--allow", "b.test", "b.test:443"}), "exceeds_policy");
  EXPECT_EQ(reason({config, "--profile", "p", "--address", "127.0.0.1", "in.a.test:443"}), "allowed");
  EXPECT_EQ(reason({config, "--profile", "p", "--address", "127.0.0.1", "in.a.test:3128"}), "address_blocked");
}

TEST(Check, WarnsOfAnAllowFileWithNoRule) {
  const TempDir dir;
  write_file(dir / "hosts", "# a.test\n\n");
  const Outcome outcome = run_hallpass({"check", "--allow-file", dir / "hosts", "a.test:443"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("hosts has no rule"));
}

TEST(Check, TellsPeopleTheReasonTheRuleAndTheMend) {
  EXPECT_THAT(run_hallpass({"check", "--allow", "a.test", "a.test:22"}).out,
              AllOf(HasSubstr("port_not_allowed"), HasSubstr("--allow 'a.test:22'")));
  EXPECT_THAT(run_hallpass({"check", "--deny", "*.a.test", "x.a.test:22"}).out, HasSubstr("*.a.test"));
}

TEST(CommandLine, WrongUsageExitsWithTwoAndSaysWhy) {
  expect_refusal(run_hallpass({}), 2, "Usage:");
  expect_refusal(run_hallpass({"grnat"}), 2, "did you mean \"grant\"?");
  expect_refusal(run_hallpass({"check"}), 2, "DEST is required");
  expect_refusal(run_hallpass({"check", "a.test:1", "b.test:1"}), 2, "b.test:1");
  expect_refusal(run_hallpass({"check", "--alow", "a.test", "a.test:1"}), 2, "did you mean --allow?");
  expect_refusal(run_hallpass({"check", "--allow", "*.com", "a.test:1"}), 2, "*.com");
  expect_refusal(run_hallpass({"check", "--address", "a.test", "a.test:1"}), 2, "not an IP address");
  expect_refusal(run_hallpass({"check", "--profile", "a", "--profile", "b", "a.test:1"}), 2, "only once");
  expect_refusal(run_hallpass({"grant", "create", "--allow", "a.test"}), 2, "--task is required");
  expect_refusal(run_hallpass({"grant", "create", "--task", "t", "--ttl", "10"}), 2, "unit");
  expect_refusal(run_hallpass({"grant", "create", "--task", "t", "--label", "x"}), 2, "KEY=VALUE");
  expect_refusal(run_hallpass({"grant", "create", "--task", "t", "--json", "--env"}), 2, "keep one", "(exit 2)\n");
  expect_refusal(run_hallpass({"grant", "create", "--task", "--env"}), 2, "--task needs a value", "(exit 2)\n");
  expect_refusal(run_hallpass({"grant", "revoke"}), 2, "--task NAME");
  expect_refusal(run_hallpass({"grant", "revoke", "id", "--task", "t"}), 2, "either");
}

TEST(CommandLine, HelpHasAnExampleAtEveryLevel) {
  for (const Words& words :
       {Words{"--help"}, Words{"grant", "-h"}, Words{"grant", "create", "--help"}, Words{"help", "check"}}) {
    const Outcome outcome = run_hallpass(words);
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.out, HasSubstr("Example:\n"));
  }
  EXPECT_THAT(run_hallpass({"--version"}).out, testing::MatchesRegex("hallpass [0-9.]+\n"));
}

TEST(ConfigCheck, AcceptsAGoodFileAndNamesTheLineOfABadOne) {
  const TempDir dir;
  write_file(dir / "c.yaml", "listen: localhost:8080\n");
  const Outcome good = run_hallpass({"config", "check", "--json"}, {{"HALLPASS_CONFIG", dir / "c.yaml"}});
  EXPECT_EQ(good.status, 0);
  EXPECT_EQ(parse_fields(good.out)["listen.0"], "127.0.0.1:8080");
  write_file(dir / "c.yaml", "threads: 1\nlisen: localhost:8080\n");
  expect_refusal(run_hallpass({"config", "check", dir / "c.yaml"}), 2, "c.yaml:2: ");
  expect_refusal(run_hallpass({"check", "--config", dir / "c.yaml", "a.test:1"}), 2, "c.yaml:2: ");
}

TEST(GrantCommandsAlone, AskWhetherTheServerIsRunning) {
  const TempDir dir;
  expect_refusal(run_hallpass({"grant", "list", "--state-dir", dir.path()}), 1, "is the server running?");
}

class GrantCommands : public EndToEnd {
 protected:
  Fields answer(Words words) {
    words.insert(words.begin(), "grant");
    words.emplace_back("--json");
    const Outcome outcome = server.command(words);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_fields(outcome.out);
  }
};

TEST_F(GrantCommands, CarryEveryFlagThroughAGrantsLife) {
  start();
  Fields made = answer({"create", "--task", "t", "--allow", "a.test", "--deny", "b.test", "--ttl", "10m", "--label",
                        "k=v=w", "--source", "127.0.0.0/8", "--max-connections", "3", "--requests-per-second", "4"});
  const Fields wanted{{"allow.0.rule", "a.test"},   {"deny.0", "b.test"},
                      {"labels.k", "v=w"},          {"limits.max_connections", "3"},
                      {"sources.0", "127.0.0.0/8"}, {"limits.requests_per_second", "4"}};
  EXPECT_THAT(made, testing::IsSupersetOf(wanted));
  const std::string id = made["id"];
  EXPECT_THAT(server.command({"grant", "show", id}).out, AllOf(HasSubstr("k=v=w"), Not(HasSubstr(made["token"]))));
  EXPECT_LT(answer({"add", id, "--allow", "c.test:22", "--ttl", "1m"}).at("allow.1.expires_at"), made["expires_at"]);
  EXPECT_GT(answer({"extend", id, "--ttl", "2h"}).at("expires_at"), made["expires_at"]);
  EXPECT_NE(answer({"rotate", id}).at("token"), made["token"]);
  EXPECT_EQ(server.command({"grant", "revoke", "--task", "t"}).out, "revoked " + id + "\n");
  EXPECT_THAT(server.command({"grant", "list"}).out, AllOf(HasSubstr(pass.id), Not(HasSubstr(id))));
  EXPECT_EQ(answer({"list", "--task", "t", "--all"})["items.0.state"], "revoked");
  EXPECT_EQ(answer({"list", "--state", "revoked"})["items.0.id"], id);
}

TEST_F(GrantCommands, EnvIsForAShellToEvaluate) {
  start();
  const Outcome made = server.command({"grant", "create", "--task", "t", "--env"});
  EXPECT_THAT(made.out, testing::MatchesRegex("(export [A-Za-z_]+=(\"[^\"\n]*\")?'[^'\n]*'\n)+"));
  const Outcome shell = run({.arguments = {"sh", "-c", "eval \"$1\"; printenv HTTPS_PROXY", "sh", made.out}});
  EXPECT_THAT(shell.out, testing::MatchesRegex(fmt::format("http://t:hp_[A-Za-z0-9]+@127.0.0.1:{}\n", server.port())));
}

TEST_F(GrantCommands, ListFollowsEveryPage) {
  start();
  int issued = 1;
  while (parse_fields(server.admin("GET", "/v1/grants").body)["next"] == "null") {
    for (int i = 0; i < 50; ++i, ++issued) issue("many");
    ASSERT_LT(issued, 2000);
  }
  EXPECT_EQ(std::ranges::count(server.command({"grant", "list"}).out, '\n'), issued + 1);
}

TEST_F(GrantCommands, MalformedRequestsExitWithTwoAndRefusedOnesWithOne) {
  start();
  expect_refusal(server.command({"grant", "create", "--task", "t", "--allow", "*.com", "--env"}), 2, "*.com",
                 "(exit 2)\n");
  expect_refusal(server.command({"grant", "create", "--task", "t", "--ttl", "999h"}), 1, "exceeds_policy");
  expect_refusal(server.command({"grant", "show", "no such/grant"}), 1, "grant");
  const Outcome token = server.command({"grant", "show", pass.token});
  expect_refusal(token, 2, "a token");
  EXPECT_THAT(token.err, Not(HasSubstr(pass.token)));
}

TEST_F(GrantCommands, RevokeWorksWhileTheConfigurationHasAFault) {
  start();
  write_file(server.config_file(), fmt::format("state_dir: {}\npolcy: []\n", server.state_dir().string()));
  EXPECT_EQ(answer({"revoke", pass.id})["revoked.0"], pass.id);
}

TEST_F(GrantCommands, ReachAStateDirectoryWithAVeryLongPath) {
  start();
  const auto link = server.folder() / std::string(200, 'x');
  std::filesystem::create_directory_symlink(server.state_dir(), link);
  EXPECT_EQ(answer({"show", pass.id, "--state-dir", link})["task"], "job");
}

}  // namespace
}  // namespace hallpass::test
