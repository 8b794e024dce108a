#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {
namespace {

/// Serves the repositories in `root` through git's own CGI program.
void serve_git(Connection& client, const std::filesystem::path& root) {
  for (;;) {
    const HttpMessage request = client.read_message();
    const std::string target = request.target();
    const std::size_t mark = target.find('?');
    const Outcome cgi = run({.arguments = {"git", "http-backend"},
                             .environment = {{"GIT_PROJECT_ROOT", root},
                                             {"GIT_HTTP_EXPORT_ALL", "1"},
                                             {"GIT_PROTOCOL", request.field("Git-Protocol").value_or("")},
                                             {"REMOTE_USER", "agent"},
                                             {"REQUEST_METHOD", request.method()},
                                             {"PATH_INFO", target.substr(0, mark)},
                                             {"QUERY_STRING", mark == std::string::npos ? "" : target.substr(mark + 1)},
                                             {"CONTENT_TYPE", request.field("Content-Type").value_or("")}},
                             .input = request.body});
    const std::size_t end = cgi.out.find("\r\n\r\n");
    client.send(ok_reply(cgi.out.substr(end + 4), cgi.out.substr(0, end + 2)));
  }
}

class RealClients : public EndToEnd {
 protected:
  RealClients() { write_file(work / "roots.pem", identity.certificate_pem()); }

  /// Runs a script as an agent's sandbox would: after `grant create --env` with these flags, and nothing else set up.
  Outcome agent(const std::string& grant_flags, const std::string& script) const {
    const std::string prelude =
        fmt::format(R"sh(exports=$("$HALLPASS" grant create --task agent {} --env); eval "$exports"; )sh", grant_flags);
    return run({.arguments = {"sh", "-ec", prelude + script},
                .environment = {{"HALLPASS", hallpass_binary()},
                                {"HALLPASS_CONFIG", server.config_file()},
                                {"CURL_CA_BUNDLE", work / "roots.pem"},
                                {"GIT_SSL_CAINFO", work / "roots.pem"},
                                {"GIT_CONFIG_NOSYSTEM", "1"}},
                .directory = work.path()});
  }

  /// Pushes a commit too large for git's buffer, which makes the upload chunked, and clones it again.
  void push_and_clone(const std::string& scheme, const TlsIdentity* tls) {
    const Origin host([this](Connection& client) { serve_git(client, work.path()); }, {.tls = tls});
    const std::string content = noise(3'000'000);
    write_file(work / "data", content);
    const Outcome outcome = agent("--allow " + at(host), fmt::format(R"(
        git init -q --bare -b main hosted.git
        git init -q -b main mine
        cp data mine/
        git -C mine add data
        git -C mine -c user.name=Agent -c user.email=agent@site.test commit -qm 'Add data'
        git -C mine push -q {0}://{1}/hosted.git main
        git clone -q {0}://{1}/hosted.git copy)",
                                                                     scheme, at(host)));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(checksum(read_file(work / "copy/data")), checksum(content));
    server.await_record({{"task", "agent"}, {"verdict", "allow"}, {"via", tls != nullptr ? "connect" : "http"}});
  }

  TempDir work;
  TlsIdentity identity{"site.test"};
};

class RealClientsOnWebPorts : public RealClients {
 protected:
  void SetUp() override { isolate_or_skip(); }
};

TEST_F(RealClientsOnWebPorts, CurlReachesTheGrantedHostAndNoOtherUntilTheTimeIsUp) {
  start();
  const Website plain({.port = 80});
  const Website secure({.port = 443, .tls = &identity});
  const Outcome outcome = agent("--allow site.test --ttl 3s", R"(
      curl -sS http://site.test/plain https://site.test/secure
      curl -sS --proxytunnel http://site.test/tunnelled
      curl -sS -o /dev/null -w ' %{http_code}' http://other.test/
      curl -s -w ' %{http_connect}' https://other.test/ || true
      while curl -sf -o /dev/null https://site.test/; do sleep 0.2; done
      curl -s -w ' %{http_connect}' https://site.test/ || true)");
  EXPECT_EQ(outcome.out, "/plain/secure/tunnelled 403 403 403") << outcome.err;
  server.await_record({{"task", "agent"}, {"type", "decision"}, {"reason", "grant_expired"}});
  EXPECT_EQ(queries_for("other.test"), 0);
}

TEST_F(RealClients, CurlUploadsAfterAskingWhetherToContinue) {
  start();
  const Origin origin([](Connection& client) {
    const HttpMessage request = client.read_head();
    if (request.field("Expect") != "100-continue") return;
    client.send(ok_reply(checksum(client.send("HTTP/1.1 100 Continue\r\n\r\n").read_body(request).body)));
  });
  write_file(work / "data", noise(5'000'000));
  const Outcome outcome = agent("--allow " + at(origin), "curl -sS --expect100-timeout 100 -T data " + url(origin));
  EXPECT_EQ(outcome.out, checksum(noise(5'000'000))) << outcome.err;
}

TEST_F(RealClients, CurlCannotReachAnotherNameThroughAnAllowedOne) {
  start();
  const Website site({.tls = &identity});
  const Outcome outcome = agent(
      "--allow " + at(site), fmt::format("curl -ksS --connect-to ::{} https://{}/", at(site), at(site, "other.test")));
  EXPECT_NE(outcome.status, 0);
  server.await_record({{"type", "decision"}, {"reason", "sni_mismatch"}});
  EXPECT_EQ(site.requests().size(), 0U);
}

TEST_F(RealClients, GitPushesAndClonesOverHttp) {
  start();
  push_and_clone("http", nullptr);
}

TEST_F(RealClients, GitPushesAndClonesOverHttps) {
  start();
  push_and_clone("https", &identity);
}

TEST_F(RealClients, GitShowsWhyItWasRefused) {
  start();
  const Website site;
  const Outcome outcome = agent("--allow other.test", "git ls-remote " + url(site, "/hosted.git"));
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("host_not_allowed"));
}

}  // namespace
}  // namespace hallpass::test
