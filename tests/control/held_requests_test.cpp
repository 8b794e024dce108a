#include <fmt/core.h>

#include "tests/control/harness.hpp"

namespace hallpass::test {
namespace {

using namespace std::chrono_literals;

class Asking : public ServerTest {
 protected:
  Reply asking_grant() const { return grant("job", fmt::format(R"(,"ask":["{}"],"delegation_depth":1)", origin_name)); }
  Connection held_tunnel(const Reply& issued) const {
    Connection connection = dial_proxy();
    connection.send(proxy_request("CONNECT", origin_name, origin_name, issued));
    return connection;
  }
  bool holds(int count) const {
    const std::string line = fmt::format("\nhallpass_requests_awaiting_approval {}\n", count);
    return eventually([&] { return admin("GET", "/metrics").body.contains(line); });
  }
  /// The route of the one pending question, once that many requests wait.
  std::string question(int waiting = 1) const {
    EXPECT_TRUE(holds(waiting));
    const std::vector<std::string> ids = admin("GET", "/v1/approvals?state=pending").ids();
    EXPECT_EQ(ids.size(), 1U);
    return "/v1/approvals/" + ids.at(0);
  }
  std::string abandoned_question(const Reply& issued) const {
    Connection client = held_tunnel(issued);
    std::string route = question();
    client.reset();
    EXPECT_TRUE(holds(0));
    return route;
  }
  static std::string refusal_of(Connection& client) { return client.read_head().field("Hallpass-Reason").value_or(""); }
};

TEST_F(Asking, EqualTunnelsShareAnAnswerThatServesNoLaterOne) {
  start();
  const Reply issued = asking_grant();
  Connection first = held_tunnel(issued);
  Connection second = held_tunnel(issued);
  EXPECT_EQ(admin("POST", question(2) + "/approve").status(), 200);
  EXPECT_EQ(first.read_head().status(), 200);
  EXPECT_EQ(second.read_head().status(), 200);
  start();
  Connection later = held_tunnel(issued);
  const std::string route = question();
  clock.advance(2min);
  EXPECT_EQ(refusal_of(later), "approval_timeout");
  EXPECT_EQ(admin("POST", route + "/approve").outcome(), "409 not_pending");
}

TEST_F(Asking, AnUnusedApprovalOutlastsARestartButNotTenMinutes) {
  start();
  const Reply issued = asking_grant();
  admin("POST", abandoned_question(issued) + "/approve");
  start();
  clock.advance(9min);
  EXPECT_EQ(try_connect(issued), "200");
  admin("POST", abandoned_question(issued) + "/approve");
  clock.advance(10min);
  Connection late = held_tunnel(issued);
  admin("POST", question() + "/reject");
  EXPECT_EQ(refusal_of(late), "approval_rejected");
}

TEST_F(Asking, AnApprovalWhoseUseCannotBeStoredLetsNothingPass) {
  use_disk();
  start();
  const Reply issued = asking_grant();
  admin("POST", abandoned_question(issued) + "/approve");
  disk.failing = true;
  EXPECT_EQ(try_connect(issued), "503 store_unavailable");
  disk.failing = false;
  EXPECT_TRUE(eventually([&] { return try_connect(issued) == "200"; }));
}

TEST_F(Asking, AnApprovalForATimeStandsAgainstAnAncestorsAskForThatGrantAlone) {
  start();
  const Reply parent = asking_grant();
  const Reply child =
      ask(parent, "POST", "/v1/delegations", fmt::format(R"({{"task":"sub","allow":["{}"]}})", origin_name));
  Connection first = held_tunnel(child);
  const std::string route = question();
  for (const char* body : {R"({"for":"0s"})", R"({"for":5})", R"({"ttl":"5m"})"}) {
    EXPECT_EQ(admin("POST", route + "/approve", body).status(), 400) << body;
  }
  EXPECT_EQ(admin("POST", route + "/approve", R"({"for":"25h"})").outcome(), "403 exceeds_policy");
  EXPECT_EQ(admin("POST", route + "/approve", R"({"for":"5m"})")["for"], "5m");
  EXPECT_EQ(first.read_head().status(), 200);
  start();
  clock.advance(4min);
  EXPECT_EQ(try_connect(child), "200");
  admin("POST", abandoned_question(parent) + "/reject");
  clock.advance(1min);
  abandoned_question(child);
}

TEST_F(Asking, AQuestionWhoseClientHasLeftEndsWithTheShortestSuspension) {
  start();
  const Reply issued = asking_grant();
  const std::string route = abandoned_question(issued);
  for (const char* verb : {"suspend", "resume"}) admin("POST", fmt::format("/v1/grants/{}/{}", issued["id"], verb));
  EXPECT_EQ(admin("GET", route)["cause"], "grant_suspended");
}

}  // namespace
}  // namespace hallpass::test
