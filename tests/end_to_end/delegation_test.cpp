#include <csignal>

#include "tests/end_to_end/fixture.hpp"
#include "tests/support/tls.hpp"

namespace hallpass::test {
namespace {

using testing::AllOf;
using testing::Not;

Pass pass_of(std::string_view json) {
  const Fields grant = parse_fields(json);
  return {.id = grant.at("id"), .token = grant.at("token"), .proxy_url = grant.at("proxy_url")};
}

class Delegation : public EndToEnd {
 protected:
  HttpMessage post(const Pass& parent, std::string_view body) {
    const std::string length = fmt::format("Content-Length: {}\r\n", body.size());
    return send(head("POST", "http://hallpass.internal/v1/delegations", length, parent).append(body)).read_message();
  }

  Pass child_of(const Pass& parent, std::string_view task, int depth = 0) {
    const HttpMessage reply =
        post(parent, fmt::format(R"({{"task":"{}","allow":["{}"],"delegation_depth":{}}})", task, at(origin), depth));
    EXPECT_EQ(reply.status(), 201) << reply.body;
    return pass_of(reply.body);
  }

  const Origin origin{echo};
};

TEST_F(Delegation, GivesOnlyWhatTheParentHas) {
  start();
  EXPECT_EQ(verdict(post(pass, R"({"task":"sub"})")), "403 exceeds_parent");
  const Pass parent = issue("lead", R"("delegation_depth":1,"deny":["www.site.test"])");
  EXPECT_EQ(verdict(post(parent, R"({"task":"sub","allow":["other.test"]})")), "403 exceeds_parent");
  EXPECT_EQ(verdict(post(parent, R"({"task":"sub","parent":"x"})")), "400 bad_request");
  EXPECT_EQ(verdict(post(parent, std::string(40'000, ' '))), "413 body_too_large");

  const Pass child = pass_of(post(parent, fmt::format(R"({{"task":"sub","allow":[".{}"]}})", at(origin))).body);
  EXPECT_EQ(try_connect(at(origin), child), "200");
  EXPECT_EQ(try_connect("site.test:1", child), "403 port_not_allowed");
  EXPECT_EQ(try_connect(at(origin, "www.site.test"), child), "403 denied_by_rule");
  EXPECT_EQ(verdict(post(child, R"({"task":"deeper"})")), "403 exceeds_parent");
  EXPECT_EQ(server.await_record({{"type", "decision"}, {"task", "sub"}}).at("root_task"), "lead");
  EXPECT_EQ(server.await_record({{"type", "grant"}, {"grant", child.id}}).at("actor"),
            fmt::format("grant:{}(lead)", parent.id));

  const std::string route = "/v1/grants/" + child.id;
  EXPECT_EQ(verdict(server.admin("POST", route + "/rules", R"({"allow":["other.test"]})")), "403 exceeds_parent");
  EXPECT_EQ(verdict(server.admin("POST", route + "/extend", R"({"ttl":"20h"})")), "403 exceeds_parent");
}

TEST_F(Delegation, OutlivesARestartButNotItsRoot) {
  start();
  const Pass root = issue("lead", R"("delegation_depth":2)");
  const Pass child = child_of(root, "sub", 1);
  const Pass grandchild = child_of(child, "leaf");
  const Pass sibling = child_of(root, "spare");
  server.stop(SIGKILL);
  server.start();

  const std::string shown = server.command({"grant", "show", child.id}).out;
  EXPECT_THAT(shown, AllOf(HasSubstr("\nlead  " + root.id), HasSubstr("\n|-- sub  " + child.id),
                           HasSubstr("<- this grant\n|   `-- leaf  " + grandchild.id),
                           HasSubstr("\n`-- spare  " + sibling.id)));
  Connection open = tunnel(at(origin), grandchild);
  EXPECT_TRUE(echoes(open));
  EXPECT_EQ(server.admin("DELETE", "/v1/tasks/lead").status(), 200);
  EXPECT_TRUE(open.ends_in_reset());
  EXPECT_EQ(verdict(post(child, R"({"task":"late"})")), "403 grant_revoked");
}

TEST_F(Delegation, WorksFromTheCommandLineWithTheProxyVariableAlone) {
  start({.profiles = "leads: {allow: [site.test], delegation_depth: 2}"});
  const Pass parent =
      pass_of(server.command({"grant", "create", "--task", "lead", "--profile", "leads", "--json"}).out);
  const std::string address = fmt::format("localhost:{}", server.port());
  const auto delegate = [](const std::string& proxy, std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"delegate", "--task", "sub"});
    return run_hallpass(std::move(flags), {{"HTTP_PROXY", proxy}, {"HALLPASS_CONFIG", "/nonexistent"}});
  };
  const std::string proxy = fmt::format("http://lead:{}@{}/", parent.token, address);

  const Outcome made = delegate(proxy, {"--allow", "site.test", "--delegation-depth", "1", "--json"});
  ASSERT_EQ(made.status, 0) << made.err;
  const Pass child = pass_of(made.out);
  EXPECT_EQ(child.proxy_url, fmt::format("http://sub:{}@{}", child.token, address));
  EXPECT_THAT(delegate(child.proxy_url, {"--env"}).out,
              AllOf(HasSubstr("export HTTPS_PROXY='http://sub:hp_"), HasSubstr(address), Not(HasSubstr(child.token))));

  EXPECT_THAT(delegate(proxy, {"--env-file"}).out, HasSubstr("HTTPS_PROXY=http://sub:hp_"));

  const Outcome wider = delegate(proxy, {"--allow", "other.test"});
  EXPECT_EQ(wider.status, 1);
  EXPECT_THAT(wider.err, HasSubstr("exceeds_parent"));
  EXPECT_THAT(delegate("http://" + address, {}).err, HasSubstr("token_missing"));
  for (const char* unusable : {"", "socks5://a:b@127.0.0.1:1", "http://a:b%0@127.0.0.1:1"}) {
    EXPECT_EQ(delegate(unusable, {}).status, 2) << unusable;
  }
}

using Witness = EndToEnd;

TEST_F(Witness, GetsCheckpointsAndTheProofBetweenThem) {
  start();
  const auto size = [&] {
    const std::string note = server.admin("GET", "/v1/audit/checkpoint").body;
    return std::stoul(note.substr(note.find('\n') + 1));
  };
  ASSERT_TRUE(eventually([&] { return size() >= 3; }));
  const auto from = size();
  issue("another");
  ASSERT_TRUE(eventually([&] { return size() > from; }));
  const auto to = size();
  const auto prove = [&](std::string_view query) {
    return server.admin("GET", fmt::format("/v1/audit/consistency?{}", query));
  };
  EXPECT_EQ(parse_fields(prove(fmt::format("from={}&to={}", from, to)).body).at("proof.0").size(), 44U);
  for (const char* query : {"from=1", "from=2&to=1", "from=1&to=999999", "from=x&to=2", "from=1&to=2&more=3"}) {
    EXPECT_EQ(prove(query).status(), 400) << query;
  }
}

using Replay = EndToEnd;

TEST_F(Replay, AgreesThatAnUnreadableSniDoesNotReachAnAddress) {
  start();
  const Origin origin(echo);
  const std::string target = at(origin, origin_address);
  const Pass literal = allow(target);
  const std::string hello = openssl_client_hello(origin_address);
  EXPECT_EQ(tunnel(target, literal).send(hello).read(hello.size()), hello);
  EXPECT_EQ(tunnel(target, literal).send(openssl_client_hello("other.test:443")).read_to_end(), "");
  EXPECT_EQ(server.await_record({{"reason", "sni_mismatch"}}).at("facts.sni_unreadable"), "true");
  EXPECT_EQ(parse_fields(server.command({"audit", "replay", "--json"}).out).at("differing"), "0");
}

}  // namespace
}  // namespace hallpass::test
