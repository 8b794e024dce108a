#include <atomic>
#include <fstream>

#include "tests/end_to_end/inspection_fixture.hpp"

namespace hallpass::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* everything = "GET,POST site.test:1-65535";

TEST_F(Inspecting, EachRequestInsideTlsIsDecidedAndRecorded) {
  Website site(secure());
  start(options());
  const Pass reader = allow("GET site.test:1-65535/pub/**");
  Connection client = inside(at(site), reader);
  EXPECT_EQ(client.send(request("GET /pub/@a%2fb?x=1", at(site))).read_message().body, "/pub/@a%2fb?x=1");
  EXPECT_EQ(client.send(request("GET /pub/2", at(site))).read_message().body, "/pub/2");
  EXPECT_EQ(verdict(client.send(request("GET /private", at(site))).read_message()), "403 path_not_allowed");
  EXPECT_EQ(verdict(ask(at(site), reader, "GET /pub/%2e%2e/private")), "403 path_not_allowed");
  EXPECT_EQ(verdict(ask(at(site), reader, "DELETE /pub/a")), "403 method_not_allowed");
  EXPECT_EQ(site.requests().size(), 2U);
  server.await_record({{"via", "inspect"}, {"method", "GET"}, {"path", "/pub/2"}, {"verdict", "allow"}});
  server.await_record({{"via", "inspect"}, {"method", "DELETE"}, {"reason", "method_not_allowed"}});
  EXPECT_THAT(whole_log(), Not(HasSubstr("x=1")));
}

TEST_F(Inspecting, ADenyRuleWithAPathHoldsUnderAnAllowedHost) {
  Website site(secure());
  start(options());
  const Pass wary = issue("wary", R"("deny": ["site.test/admin/**"])");
  EXPECT_EQ(verdict(ask(at(site), wary, "GET /")), "200");
  EXPECT_EQ(verdict(ask(at(site), wary, "GET /Admin/users")), "403 denied_by_rule");
}

TEST_F(Inspecting, AChildIsHeldToItsOwnPathsOverTlsAndPlainHttpAlike) {
  Website site(secure());
  Website plain;
  start(options());
  const Pass parent =
      server.issue(R"({"task": "p", "allow": ["GET site.test:1-65535/pub/**"], "delegation_depth": 1})");
  const auto delegated = [&](const std::string& rule) {
    return run_hallpass({"delegate", "--task=c", "--allow", rule, "--json"}, {{"HTTPS_PROXY", parent.proxy_url}});
  };
  EXPECT_THAT(delegated("site.test:1-65535/pub/**").err, HasSubstr("parent"));
  Fields issued = parse_fields(delegated("GET site.test:1-65535/pub/a/*").out);
  Pass child;
  child.token = issued["token"];
  for (const auto& [path, expected] : {std::pair{"/pub/a/1", "200"}, std::pair{"/pub/b", "403 path_not_allowed"}}) {
    EXPECT_EQ(verdict(ask(at(site), child, std::string("GET ") + path)), expected);
    EXPECT_EQ(verdict(get(url(plain, path), child)), expected);
  }
}

TEST_F(Inspecting, OtherTunnelsAreNotDecrypted) {
  Website site(secure());
  start(options());
  Connection client = tunnel(at(site));
  client.send(openssl_client_hello("site.test"));
  EXPECT_TRUE(eventually([&] { return site.connections() == 1; }));
  const Outcome curl = run({.arguments = {"curl", "-sS", "--cacert", server.folder() / "origins.pem", "-x",
                                          pass.proxy_url, "https://" + at(site) + "/direct"}});
  EXPECT_EQ(curl.out, "/direct") << curl.err;
  EXPECT_THAT(server.records({{"via", "inspect"}}), testing::IsEmpty());
}

TEST_F(Inspecting, ARequestForAnotherHostIsRefusedEvenIfThatIsAllowed) {
  Website site(secure());
  start(options());
  Connection client = inside(at(site), allow("GET .site.test:1-65535"));
  EXPECT_EQ(verdict(client.send(request("GET /", at(site, "www.site.test"))).read_message()), "403 host_mismatch");
  EXPECT_THAT(site.requests(), testing::IsEmpty());
}

TEST_F(Inspecting, ARefusalComesInTheFormThatItsClientShows) {
  Website site(secure());
  start(options());
  const Pass reader = allow("GET site.test:1-65535");
  const HttpMessage plain = ask(at(site), reader, "PUT /", "User-Agent: git/2.39.5\r\n");
  EXPECT_THAT(plain.field("Content-Type").value_or(""), HasSubstr("text/plain"));
  EXPECT_THAT(plain.body, HasSubstr("method_not_allowed"));
  EXPECT_THAT(parse_fields(ask(at(site), reader, "PUT /", "User-Agent: npm/10.8.2\r\n").body)["error"],
              HasSubstr("method"));
  EXPECT_THAT(
      parse_fields(ask(at(site), reader, "PUT /", "User-Agent: OpenAI/Python 1.50.0\r\n").body)["error.message"],
      HasSubstr("method"));
}

TEST_F(Inspecting, AnOriginWithAnotherNameOrAnUnknownRootIsSentNothing) {
  const TlsIdentity stranger("site.test");
  Website misnamed({.tls = &other_identity});
  Website unknown({.tls = &stranger});
  start(options());
  for (Website* site : {&misnamed, &unknown}) {
    EXPECT_EQ(verdict(ask(at(*site), with_secret(), "GET /")), "502 upstream_tls_failed");
    EXPECT_THAT(site->requests(), testing::IsEmpty());
  }
}

TEST_F(Inspecting, AnHttpsUrlSentStraightToTheProxyIsFetchedOverTls) {
  Website site(secure());
  start(options());
  const Pass reader = allow("GET site.test:1-65535/pub/**");
  EXPECT_EQ(get("https://" + at(site) + "/pub/a", reader).body, "/pub/a");
  EXPECT_EQ(verdict(get("https://" + at(site) + "/b", reader)), "403 path_not_allowed");
}

TEST_F(Inspecting, ARevocationCutsAReplyMidway) {
  Origin origin(
      [](Connection& peer) {
        peer.read_head();
        peer.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk("first")).read_to_end();
      },
      secure());
  start(options());
  const Pass reader = allow(everything);
  Connection client = inside(at(origin), reader);
  client.send(request("GET /", at(origin))).read_until("first\r\n");
  EXPECT_EQ(server.command({"grant", "revoke", reader.id}).status, 0);
  EXPECT_EQ(client.read_to_end(), "");
  server.await_record({{"type", "close"}, {"status", "200"}, {"end", "grant_revoked"}});
}

TEST_F(Inspecting, ARuleThatExpiresEndsItsRequestThoughTheTunnelHasAnother) {
  Origin origin(
      [](Connection& peer) {
        peer.read_head();
        peer.send("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nfirst").read_to_end();
      },
      secure());
  start(options());
  const Pass brief = server.issue(
      R"({"task": "brief", "allow": ["GET site.test:1-65535/a", {"rule": "GET site.test:1-65535/b", "ttl": "3s"}]})");
  Connection client = inside(at(origin), brief);
  client.send(request("GET /b", at(origin))).read_until("first");
  EXPECT_EQ(client.read_to_end(), "");
  server.await_record({{"type", "close"}, {"end", "rule_expired"}});
  EXPECT_EQ(verdict(ask(at(origin), brief, "GET /b")), "403 rule_expired");
}

TEST_F(Inspecting, EachRequestInsideTakesOneUse) {
  Website site(secure());
  start(options());
  Connection client =
      inside(at(site), server.issue(R"({"task": "t", "allow": [{"rule": "GET site.test:1-65535", "max_uses": 2}]})"));
  for (const char* expected : {"200", "200", "403 quota_exceeded"}) {
    EXPECT_EQ(verdict(client.send(request("GET /", at(site))).read_message()), expected);
  }
}

TEST_F(Inspecting, AnEventIsPassedOnBeforeTheNextIsWritten) {
  std::atomic<bool> heard = false;
  Origin origin(
      [&](Connection& peer) {
        peer.read_head();
        peer.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
        peer.send(chunk("data: one\n\n"));
        if (eventually([&] { return heard.load(); })) peer.send(chunk("data: two\n\n") + chunk(""));
      },
      secure());
  start(options());
  Connection client = inside(at(origin), with_secret());
  client.send(request("GET /", at(origin))).read_until("data: one\n\n");
  heard = true;
  EXPECT_THAT(client.read_until("0\r\n\r\n"), HasSubstr("data: two"));
}

TEST_F(Inspecting, AWebSocketCarriesBothWaysMasksEchoesAndEndsWithItsGrant) {
  Origin origin(
      [](Connection& peer) {
        const std::string key = peer.read_head().field("Authorization").value_or("");
        peer.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
        echo(peer.send(key + "\n"));
      },
      secure());
  start(options());
  const Pass trusted = with_secret();
  Connection client = inside(at(origin), trusted);
  client.send(request("GET /live", at(origin), "Connection: Upgrade\r\nUpgrade: websocket\r\n"));
  ASSERT_EQ(client.read_head().status(), 101);
  EXPECT_EQ(client.read_until("\n"), "Bearer " + std::string(std::string_view(secret).size(), 'x') + "\n");
  EXPECT_TRUE(echoes(client));
  EXPECT_EQ(server.command({"grant", "revoke", trusted.id}).status, 0);
  EXPECT_EQ(client.read_to_end(), "");
}

TEST_F(Inspecting, LargeBodiesPassUnchanged) {
  Origin origin([](Connection& peer) { peer.send(ok_reply(peer.read_message().body)); }, secure());
  start(options());
  const std::string body = noise(8'000'000);
  EXPECT_EQ(checksum(inside(at(origin), with_secret()).send(post(at(origin), body)).read_message().body),
            checksum(body));
}

TEST_F(Inspecting, LargePlainRepliesOfAHostWithoutSecretsPassUnchangedOneAfterAnother) {
  const std::string body = noise(3'000'000);
  Origin origin([&](Connection& peer) {
    for (int i = 0; i < 2; ++i) {
      peer.read_head();
      peer.send(ok_reply(body));
    }
  });
  start(options());
  const std::string asked = head("GET", "http://" + at(origin, "other.test") + "/", {}, allow("other.test:1-65535"));
  Connection client = send(asked);
  EXPECT_EQ(checksum(client.read_message().body), checksum(body));
  EXPECT_EQ(checksum(client.send(asked).read_message().body), checksum(body));
}

TEST_F(Inspecting, LeavesPassOpensslsStrictCheck) {
  Website site(secure());
  start(options());
  const Pass reader = allow(everything);
  const Outcome shown = run({.arguments = {"openssl", "s_client", "-proxy", fmt::format("127.0.0.1:{}", server.port()),
                                           "-proxy_user", "agent", "-proxy_pass", "pass:" + reader.token, "-connect",
                                           at(site), "-servername", "site.test"}});
  const Outcome verified = run({.arguments = {"openssl", "verify", "-x509_strict", "-purpose", "sslserver",
                                              "-verify_hostname", "site.test", "-CAfile", ca_file()},
                                .input = shown.out});
  EXPECT_EQ(verified.status, 0) << shown.err << verified.out << verified.err;
}

TEST_F(Inspecting, ASuppliedIntermediateSignsAndItsRootIsPublished) {
  const Outcome made = run({.arguments = {"sh", "-ec", R"(
      new="openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -addext keyUsage=keyCertSign"
      $new -subj /CN=Root -keyout root.key -out root.pem
      $new -subj /CN=Middle -keyout middle.key -out middle.pem -CA root.pem -CAkey root.key
      cat middle.pem root.pem >chain.pem)"},
                            .directory = server.folder()});
  ASSERT_EQ(made.status, 0) << made.err;
  Website site(secure());
  start(options("ca_file: chain.pem, ca_key_file: middle.key"));
  EXPECT_EQ(server.command({"ca"}).out, read_file(server.folder() / "root.pem"));
  EXPECT_EQ(verdict(ask(at(site), allow(everything), "GET /")), "200");
  EXPECT_FALSE(fs::exists(server.state_dir() / "keys/inspection-ca.pem"));
}

TEST_F(Inspecting, CaPrintsTheSameCertificateBeforeAndWhileTheServerRuns) {
  server.configure(options(), 1);
  const Outcome before = server.command({"ca"});
  EXPECT_THAT(before.out, testing::StartsWith("-----BEGIN CERTIFICATE-----")) << before.err;
  std::ofstream(server.folder() / "origins.pem", std::ios::app)
      << read_file(server.state_dir() / "keys/inspection-ca.pem");
  start(options());
  EXPECT_EQ(server.command({"ca"}).out, before.out);
  const std::string bundle = server.command({"ca", "--bundle"}).out;
  EXPECT_THAT(bundle,
              testing::AllOf(HasSubstr(before.out), HasSubstr(identity.certificate_pem()), Not(HasSubstr("KEY--"))));
  EXPECT_EQ(checksum(bundle), checksum(read_file(server.state_dir() / "trust/bundle.pem")));
}

TEST_F(Inspecting, TheEnvironmentNamesTheTrustFolderWhereASandboxHasIt) {
  start(options("trust_dir: public, sandbox_trust_dir: /etc/trust"));
  for (const auto& file : fs::directory_iterator(server.folder() / "public")) {
    EXPECT_EQ(file.status().permissions(), fs::perms(0644)) << file.path();
  }
  const auto created = [this](std::string_view members) {
    return parse_fields(server.admin("POST", "/v1/grants", fmt::format(R"({{"task": "t", {}}})", members)).body);
  };
  Fields plain = created(R"("allow": ["site.test"])");
  EXPECT_EQ(plain["ca"], read_file(server.folder() / "public/ca.pem"));
  EXPECT_FALSE(plain.contains("env.SSL_CERT_FILE") || plain.contains("env.API_KEY"));
  EXPECT_EQ(created(R"("deny": ["PUT site.test"])")["env.GIT_SSL_CAINFO"], "/etc/trust/bundle.pem");
  Fields trusted = created(R"("secrets": ["api"])");
  EXPECT_EQ(trusted["env.API_KEY"], "hallpass-placeholder");
  EXPECT_THAT(trusted["env.JAVA_TOOL_OPTIONS"], HasSubstr("trustStore=/etc/trust/truststore.jks"));
  EXPECT_THAT(read_file(server.folder() / "public/wgetrc"), HasSubstr("/etc/trust/bundle.pem"));
}

TEST_F(Inspecting, AChildIsOutfittedForItsAncestorsRulesAndItsOwnSecrets) {
  start(options());
  const Pass parent = issue("parent", R"("deny": ["PUT site.test"], "secrets": ["api"], "delegation_depth": 1)");
  const Environment own{{"HTTPS_PROXY", parent.proxy_url}, {"HALLPASS_TRUST_DIR", "/mnt/trust"}};
  Fields plain = parse_fields(run_hallpass({"delegate", "--task=a", "--allow=site.test", "--json"}, own).out);
  EXPECT_EQ(plain["env.SSL_CERT_FILE"], "/mnt/trust/bundle.pem");
  EXPECT_THAT(plain["env.JAVA_TOOL_OPTIONS"], HasSubstr("trustStore=/mnt/trust/"));
  EXPECT_FALSE(plain.contains("env.API_KEY"));
  EXPECT_THAT(run_hallpass({"delegate", "--task=b", "--secret=api", "--env"}, own).out,
              HasSubstr("hallpass-placeholder"));
}

TEST_F(EndToEnd, AReadOnlyPresetSaysThatItNeedsInspection) {
  start();
  const Outcome refused = server.command({"grant", "create", "--task=t", "--allow=preset:github-read"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("inspect.enabled"));
}

TEST(ReadOnlyPresets, LetFetchAndNotPush) {
  const auto check = [](const std::string& preset, const std::string& method, const std::string& url) {
    return run_hallpass({"check", "--allow=preset:" + preset, "--method", method, "https://" + url}).status;
  };
  EXPECT_EQ(check("github-read", "GET", "github.com/a/b.git/info/refs"), 0);
  EXPECT_EQ(check("github-read", "POST", "github.com/a/b.git/git-upload-pack"), 0);
  EXPECT_EQ(check("github-read", "POST", "github.com/a/b.git/git-receive-pack"), 1);
  EXPECT_EQ(check("github-read", "POST", "api.github.com/gists"), 1);
  EXPECT_EQ(check("gitlab-read", "POST", "gitlab.com/a/b/c.git/git-upload-pack"), 0);
  EXPECT_EQ(check("gitlab-read", "POST", "gitlab.com/api/v4/projects/1/repository/files/git-upload-pack"), 1);
  EXPECT_EQ(check("crates-read", "PUT", "crates.io/api/v1/crates/new"), 1);
}

}  // namespace
}  // namespace hallpass::test
