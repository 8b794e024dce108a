#include <csignal>

#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {
namespace {

using testing::AllOf;
using testing::Not;

class Containment : public EndToEnd {
 protected:
  std::string ask(std::string_view body) {
    const std::string length = fmt::format("Content-Length: {}\r\n", body.size());
    const HttpMessage reply =
        send(head("POST", "http://hallpass.internal/v1/approvals", length).append(body)).read_message();
    return parse_fields(reply.body).at("id");
  }

  const Origin origin{echo};
};

TEST_F(Containment, HoldsAndUsesOutliveACrashAndReplay) {
  start();
  const Pass once =
      server.issue(fmt::format(R"({{"task":"once","allow":[{{"rule":"{}","max_uses":1}}]}})", at(origin)));
  EXPECT_EQ(try_connect(at(origin), once), "200");
  EXPECT_THAT(server.command({"grant", "show", once.id}).out, HasSubstr("used:       requests=1"));
  EXPECT_THAT(server.command({"grant", "suspend", pass.id}).out, HasSubstr("suspended"));
  EXPECT_THAT(server.command({"grant", "list"}).out, AllOf(HasSubstr(pass.id), HasSubstr(once.id)));
  EXPECT_THAT(server.command({"grant", "list", "--state", "active"}).out, Not(HasSubstr(pass.id)));
  EXPECT_THAT(server.command({"lockdown", "on"}).out, HasSubstr("lockdown is on since"));
  EXPECT_THAT(server.command({"audit", "tail"}).out, HasSubstr("server lockdown_on by=uid:"));
  server.stop(SIGKILL);
  server.start();

  EXPECT_EQ(try_connect(at(origin), once), "403 lockdown");
  EXPECT_EQ(parse_fields(server.command({"lockdown", "status", "--json"}).out).at("on"), "true");
  EXPECT_THAT(server.command({"lockdown", "off"}).out, HasSubstr("lockdown is off"));
  EXPECT_EQ(try_connect(at(origin), once), "403 quota_exceeded");
  EXPECT_EQ(try_connect(at(origin)), "403 grant_suspended");
  EXPECT_THAT(server.command({"grant", "resume", pass.id}).out, HasSubstr("active"));
  EXPECT_EQ(try_connect(at(origin)), "200");
  EXPECT_EQ(parse_fields(server.command({"audit", "replay", "--json"}).out).at("differing"), "0");
}

TEST_F(Containment, TheOperatorSeesATasksWordsAsTextAndAnswers) {
  start();
  const std::string other = at(origin, "other.test");
  const std::string good = ask(fmt::format(R"({{"allow":["{}"],"why":"\u001b[2Jdocs\n  allow:  fake.test"}})", other));
  const std::string bad = ask(R"({"allow":["*"],"why":"everything"})");
  EXPECT_THAT(server.command({"approval", "list"}).out,
              AllOf(HasSubstr("\n  allow:  " + other + "\n  for:    10m\n"), Not(HasSubstr("\x1b")),
                    Not(HasSubstr("\n  allow:  fake.test"))));
  EXPECT_THAT(server.command({"approval", "reject", bad}).out, HasSubstr("rejected by uid:"));
  EXPECT_THAT(server.command({"approval", "approve", bad}).err, HasSubstr("cannot be answered again"));
  EXPECT_THAT(server.command({"approval", "approve", good}).out, HasSubstr("approved by uid:"));
  EXPECT_EQ(try_connect(other), "200");
  EXPECT_EQ(server.command({"approval", "list"}).out, "no request is pending\n");
  EXPECT_EQ(parse_fields(server.command({"approval", "list", "--all", "--json"}).out).at("items.1.id"), bad);
  EXPECT_THAT(server.command({"audit", "search", "--type", "approval"}).out,
              AllOf(HasSubstr("approval job " + bad + " rejected by=uid:"),
                    HasSubstr(" ttl=10m allow=* why: everything\n"), Not(HasSubstr("\x1b"))));
}

TEST_F(Containment, TheLogTellsWhatAnAlertWasAndDid) {
  start({.more = "alerts: {rules: [{when: host, hosts: [other.test], action: suspend}]}"});
  try_connect(at(origin, "other.test"));
  const Fields alert = server.await_record({{"type", "alert"}, {"when", "host"}});
  EXPECT_THAT(server.command({"audit", "search", "--type", "alert"}).out,
              HasSubstr(fmt::format("alert  job {} host suspend id={}: other.test:", pass.id, alert.at("decision"))));
}

}  // namespace
}  // namespace hallpass::test
