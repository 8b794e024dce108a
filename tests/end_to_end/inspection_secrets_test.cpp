#include <array>
#include <atomic>

#include "tests/end_to_end/inspection_fixture.hpp"
#include "tests/end_to_end/run_fixture.hpp"

namespace hallpass::test {
namespace {

constexpr const char* chunked_fields = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";

std::string masked(std::string_view value) { return std::string(value.size(), 'x'); }

std::string gzip(const char* flags, const std::string& input) {
  return run({.arguments = {"gzip", flags}, .input = input}).out;
}

using Secrets = Inspecting;

TEST_F(Secrets, OneReplacesWhatTheClientSentAndItsRecordNamesIt) {
  Website site(secure());
  start(options());
  ask(at(site), with_secret("api"), "GET /", "Authorization: mine\r\nauthorization: also mine\r\n");
  ask(at(site), with_secret("git"), "GET /");
  ask(at(site), allow("GET site.test:1-65535"), "GET /", "Authorization: mine\r\n");
  const auto requests = site.requests();
  ASSERT_EQ(requests.size(), 3U);
  EXPECT_EQ(requests[0].field("Authorization"), fmt::format("Bearer {}", secret));
  EXPECT_EQ(requests[1].field("Authorization"), "Basic YWdlbnQ6Z2l0LXBhc3N3b3JkLTk4NzY1");
  EXPECT_EQ(requests[2].field("Authorization"), "mine");
  server.await_record({{"via", "inspect"}, {"facts.secret", "git"}});
}

TEST_F(Secrets, NoneIsSentOverPlainHttpOrToAnotherHost) {
  Website plain;
  Website other({.tls = &other_identity});
  start(options());
  const Pass trusted =
      server.issue(R"({"task": "t", "allow": ["site.test:1-65535", "GET other.test:1-65535"], "secrets": ["api"]})");
  EXPECT_EQ(verdict(get(url(plain), trusted)), "200");
  EXPECT_EQ(verdict(tunnel(at(plain), trusted).send(request("GET /", at(plain))).read_message()), "200");
  EXPECT_EQ(verdict(ask(at(other, "other.test"), trusted, "GET /")), "200");
  for (const Website* site : {&plain, &other}) {
    for (const HttpMessage& seen : site->requests()) EXPECT_EQ(seen.field("Authorization"), std::nullopt);
  }
}

TEST_F(Secrets, AReloadReadsThemAgainAndABadOneChangesNothing) {
  Website site(secure());
  start(options());
  const Pass trusted = with_secret();
  write_file(server.folder() / "api.key", "a-newer-value");
  reload(options());
  const auto sent = [&] {
    ask(at(site), trusted, "GET /");
    return site.requests().back().field("Authorization");
  };
  EXPECT_TRUE(eventually([&] { return sent() == "Bearer a-newer-value"; }));
  write_file(server.folder() / "api.key", fmt::format("{}\nsecond line", secret));
  server.process().signal(SIGHUP);
  server.await_record({{"event", "reload_failed"}});
  EXPECT_EQ(sent(), "Bearer a-newer-value");
}

TEST_F(Secrets, AnEchoIsMaskedInTheHeadAcrossChunksAndInTrailers) {
  Origin origin(
      [](Connection& peer) {
        const std::string key = peer.read_head().field("Authorization").value_or("");
        peer.send(fmt::format("{}X-Seen: {}\r\n\r\n{}", chunked_fields, key, chunk(key.substr(0, 15))));
        pause_briefly();
        peer.send(fmt::format("{}0\r\nX-Again: {}\r\n\r\n", chunk(key.substr(15) + "."), key));
      },
      secure());
  start(options());
  const HttpMessage reply = ask(at(origin), with_secret(), "GET /");
  EXPECT_EQ(reply.field("X-Seen"), "Bearer " + masked(secret));
  EXPECT_EQ(reply.body, "Bearer " + masked(secret) + ".");
  Connection raw = inside(at(origin), with_secret());
  EXPECT_THAT(raw.send(request("GET /", at(origin), "Connection: close\r\n")).read_to_end(),
              HasSubstr("X-Again: Bearer " + masked(secret)));
}

TEST_F(Secrets, AnEchoIsMaskedInsideGzipAndAnotherEncodingIsRefused) {
  const std::string packed = gzip("-c", fmt::format("key: {}.", secret));
  Origin origin(
      [&](Connection& peer) {
        const std::string coding = peer.read_head().target().substr(1);
        peer.send(ok_reply(packed, fmt::format("Content-Encoding: {}\r\n", coding)));
      },
      secure());
  start(options());
  EXPECT_EQ(gzip("-dc", ask(at(origin), with_secret(), "GET /gzip").body), "key: " + masked(secret) + ".");
  EXPECT_EQ(verdict(ask(at(origin), with_secret(), "GET /br")), "502 upstream_invalid");
}

TEST_F(Secrets, OneOnItsWayToAnotherHostIsRefusedAndNotRecorded) {
  Website other({.tls = &other_identity});
  Website plain;
  start(options());
  const Pass leaker = allow("GET,POST other.test:1-65535");
  const std::string target = at(other, "other.test");
  for (const HttpMessage& reply : {ask(target, leaker, fmt::format("GET /{}", secret)),
                                   ask(target, leaker, "GET /", fmt::format("X-Note: {}\r\n", secret)),
                                   inside(target, leaker).send(post(target, secret)).read_message(),
                                   get(fmt::format("http://{}/?k={}", at(plain, "other.test"), password), leaker)}) {
    EXPECT_EQ(verdict(reply), "403 secret_in_request");
    EXPECT_THAT(reply.head + reply.body, Not(HasSubstr(secret)));
  }
  EXPECT_EQ(other.requests().size() + plain.requests().size(), 0U);
}

TEST_F(Secrets, OneMidwayThroughABodyStopsTheRequest) {
  std::atomic<bool> begun = false;
  // Connections are not counted: a POST may pass over the one that was opened with the tunnel.
  std::atomic<bool> ended = false;
  std::string rest;
  Origin origin(
      [&](Connection& peer) {
        peer.read_until("harmless ");
        begun = true;
        rest = peer.read_to_end();
        ended = true;
      },
      {.tls = &other_identity});
  start(options());
  const std::string target = at(origin, "other.test");
  Connection client = inside(target, allow("POST other.test:1-65535"));
  client.send(request("POST /", target, "Content-Length: 1000\r\n") + "harmless " + std::string(secret).substr(0, 10));
  ASSERT_TRUE(eventually([&] { return begun.load(); }));
  EXPECT_EQ(verdict(client.send(std::string(secret).substr(10)).read_message()), "403 secret_in_request");
  ASSERT_TRUE(eventually([&] { return ended.load(); }));
  EXPECT_EQ(rest, "");
  server.await_record({{"verdict", "deny"}, {"reason", "secret_in_request"}, {"facts.objection", "secret_in_request"}});
}

TEST_F(Secrets, WhatAnOriginGetsOfAGuessDoesNotTellWhetherItIsRight) {
  std::atomic<int> begun = 0;
  std::array<std::string, 2> rests;
  Origin origin([&](Connection& peer) {
    peer.read_until("guess ");
    std::string& rest = rests.at(begun++);
    rest = peer.read_to_end();
  });
  start(options());
  const Pass guesser = allow("other.test:1-65535");
  for (const std::string_view fields : {"Content-Length: 99\r\n", "Transfer-Encoding: chunked\r\n"}) {
    begun = 0;
    for (const std::string guess : {"guess sk-0123", "guess sk-0124"}) {
      const int before = begun;
      const int ended = origin.finished();
      Connection client = send(head("POST", "http://" + at(origin, "other.test") + "/", fields, guesser) +
                               (fields.contains("chunked") ? chunk(guess) : guess));
      ASSERT_TRUE(eventually([&] { return begun > before; }));
      client.reset();
      ASSERT_TRUE(eventually([&] { return origin.finished() > ended; }));
    }
    EXPECT_EQ(rests[0].size(), rests[1].size()) << fields;
  }
}

TEST_F(Secrets, OneInAHostAServerNameOrTheTaskApiIsNotLookedUpOrShown) {
  Website site(secure());
  start(options({}, "alerts: {rules: [{when: denials, count: 1}]}\n"));
  const std::string host = fmt::format("{}.site.test", password);
  const Pass leaker = allow(".site.test:1-65535");
  const HttpMessage refusal = get("http://" + host + "/", leaker);
  EXPECT_EQ(verdict(refusal), "403 secret_in_request");
  EXPECT_EQ(try_connect(host + ":443", leaker), "403 secret_in_request");
  EXPECT_EQ(queries_for(host), 0);
  EXPECT_EQ(tunnel(at(site), leaker).send(openssl_client_hello(host)).read_to_end(), "");
  server.await_record({{"reason", "sni_mismatch"}, {"facts.masked", "true"}});
  server.await_record({{"type", "alert"}, {"when", "denials"}});
  EXPECT_THAT(refusal.head + refusal.body + get("http://hallpass.internal/v1/denials", leaker).body,
              Not(HasSubstr(password)));

  const std::string wish = fmt::format(R"({{"allow": ["other.test"], "why": "{}"}})", secret);
  const std::string length = fmt::format("Content-Length: {}\r\n", wish.size());
  EXPECT_EQ(verdict(send(head("POST", "http://hallpass.internal/v1/approvals", length, leaker) + wish).read_message()),
            "403 secret_in_request");
}

TEST_F(Secrets, TheTasksTokenIsMaskedAtEqualLengthWithAnAlert) {
  Website site(secure());
  start(options({}, "alerts: {rules: [{when: token}]}\n"));
  const Pass talker = allow("POST site.test:1-65535");
  EXPECT_EQ(verdict(inside(at(site), talker).send(post(at(site), "log: " + talker.token + ".")).read_message()), "200");
  EXPECT_EQ(site.requests().at(0).body, "log: " + masked(talker.token) + ".");
  server.await_record({{"type", "alert"}, {"when", "token"}, {"grant", talker.id}});
}

TEST_F(Secrets, TheirUseAndAnExecutableRaiseAlertsWhileTheReplyIsUnderWay) {
  Origin origin(
      [](Connection& peer) {
        peer.read_head();
        peer.send("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n\177ELF and more").read_to_end();
      },
      secure());
  start(options({}, "alerts: {rules: [{when: secret}, {when: executable}]}\n"));
  const Pass trusted = with_secret();
  Connection client = inside(at(origin), trusted);
  client.send(request("GET /tool", at(origin))).read_until("\177ELF and more");
  for (const char* when : {"secret", "executable"}) {
    server.await_record({{"type", "alert"}, {"when", when}, {"grant", trusted.id}});
  }
}

class InspectedRun : public Run {
 protected:
  static constexpr const char* value = "sk-only-the-proxy-knows";

  void SetUp() override {
    Run::SetUp();
    if (IsSkipped()) return;
    give("origin.pem", identity.certificate_pem());
    configure(roots);
    variables["API_KEY"] = value;
    site.emplace(OriginOptions{.port = 443, .tls = &identity});
  }

  void give(std::string_view name, std::string_view content) const {
    write_file(folder / name, content);
    ASSERT_EQ(::chown((folder / name).c_str(), GetParam(), GetParam()), 0);
  }

  const std::string roots = "inspect: {upstream_ca_file: origin.pem}\n";
  TlsIdentity identity{"site.test"};
  std::optional<Website> site;
};

TEST_P(InspectedRun, ARuleTurnsInspectionOnWithACaOfThatRunAlone) {
  const Words flags{"--allow", "GET site.test/pub/**"};
  const Outcome fetched =
      inside("curl -sS https://site.test/pub/a; curl -so /dev/null -w ' %{http_code}' https://site.test/b", flags);
  EXPECT_EQ(fetched.out, "/pub/a 403") << fetched.err;
  const std::string show = "cat $HALLPASS_TRUST_DIR/ca.pem";
  EXPECT_NE(inside(show, flags).out, inside(show, flags).out);
  const Outcome written = inside("printf %s $SSL_CERT_FILE; echo >>$SSL_CERT_FILE", flags);
  EXPECT_THAT(written.err, HasSubstr("Read-only"));
  EXPECT_FALSE(std::filesystem::exists(written.out));
  EXPECT_EQ(outside("find lib -name 'inspection*'").out, "");
  EXPECT_EQ(outside("$HALLPASS audit replay --run last").status, 0);
  EXPECT_EQ(inside("printf %s $SSL_CERT_FILE$HALLPASS_TRUST_DIR", {"--allow=site.test"}).out, "");
}

TEST_P(InspectedRun, ASecretFromTheEnvironmentTakesTheHeaderThatIsAskedFor) {
  variables["ANTHROPIC_API_KEY"] = value;
  const auto sent = [this](const std::string& secret, std::string_view header) {
    const Outcome outcome = inside("curl -sSf https://site.test/", {"--allow=site.test", "--secret", secret});
    return outcome.status == 0 ? site->requests().back().field(header).value_or("") : outcome.err;
  };
  EXPECT_EQ(sent("API_KEY=other.test:443,8443,site.test", "Authorization"), fmt::format("Bearer {}", value));
  EXPECT_EQ(sent("ANTHROPIC_API_KEY=site.test", "X-Api-Key"), value);
  EXPECT_EQ(sent("API_KEY:X-Key:key={}=site.test", "X-Key"), fmt::format("key={}", value));
  EXPECT_EQ(sent("API_KEY:basic:me=site.test", "Authorization"), "Basic bWU6c2stb25seS10aGUtcHJveHkta25vd3M=");
}

TEST_P(InspectedRun, TheCommandFindsNoSecretInVariablesFilesOrProc) {
  give("filed.key", "filed-secret-value");
  variables.insert({{"COPY", fmt::format("key={};", value)}, {"SOURCE", "sourced-secret-value"}});
  configure(roots +
            "secrets:\n  filed: {file: filed.key, hosts: [site.test], variable: FILED}\n"
            "  unlisted: {env: SOURCE, hosts: [other.test]}\n  unset: {env: UNSET, hosts: [other.test]}\n");
  const Outcome seen = inside("env; cat filed.key /proc/*/environ /proc/*/cmdline; curl -s https://site.test/",
                              {"--allow=site.test", "--secret=filed", "--secret=API_KEY:X-Key=site.test"});
  for (const char* line :
       {"API_KEY=hallpass-placeholder\n", "FILED=hallpass-placeholder\n", "COPY=key=hallpass-placeholder;\n"}) {
    EXPECT_THAT(seen.out, HasSubstr(line)) << seen.err;
  }
  EXPECT_THAT(seen.out + seen.err + outside("cat lib/state/runs/*/audit/*").out,
              Not(testing::AnyOf(HasSubstr(value), HasSubstr("secret-value"))));
  EXPECT_EQ(site->requests().at(0).field("Authorization"), "Bearer filed-secret-value");
}

TEST_P(InspectedRun, ASuppliedCaIsUsedAndItsKeyHidden) {
  ASSERT_EQ(outside("$HALLPASS ca >ca.pem && cp lib/state/keys/inspection-ca.pem ca.key").status, 0);
  configure("inspect: {ca_file: ca.pem, ca_key_file: ca.key}\n");
  EXPECT_EQ(inside("cat ca.key $HALLPASS_TRUST_DIR/ca.pem", {"--allow=GET site.test"}).out,
            read_file(folder / "ca.pem"));
}

TEST_P(InspectedRun, AMistakenSecretIsRefusedWithoutShowingItsValue) {
  for (const std::string& flag :
       Words{fmt::format("API_KEY={}", value), fmt::format("{}=site.test", value), "UNSET=site.test",
             "API_KEY=", "API_KEY=*", "API_KEY:Host=site.test", "API_KEY:X:no=site.test", "nameless"}) {
    const Outcome refused = inside("echo ran", {"--secret", flag});
    EXPECT_EQ(refused.status, 125) << flag;
    EXPECT_THAT(refused.out + refused.err, Not(HasSubstr(value)));
  }
  EXPECT_THAT(inside(fmt::format("echo {}", value), {"--secret=API_KEY=site.test"}).err,
              HasSubstr("arguments hold the value"));
  configure("inspect: {enabled: false}\n");
  EXPECT_THAT(inside("true", {"--secret=API_KEY=site.test"}).err, HasSubstr("needs inspection"));
}

TEST_P(InspectedRun, AnAttachedRunTrustsTheServersCa) {
  configure(
      "listen: 127.0.0.1:0\ninspect: {enabled: true, upstream_ca_file: origin.pem}\n"
      "secrets: {api: {env: API_KEY, hosts: [site.test]}}\n");
  const Process proxy(in_folder({program(), "serve"}));
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(folder / "lib/state/admin.sock"); })) << proxy.err();
  const Outcome fetched =
      inside("curl -sS https://site.test/$API_KEY", {"--attach", "--allow=site.test", "--secret=api"});
  ASSERT_EQ(fetched.out, "/hallpass-placeholder") << fetched.err;
  EXPECT_EQ(site->requests().at(0).field("Authorization"), fmt::format("Bearer {}", value));
}

INSTANTIATE_TEST_SUITE_P(As, InspectedRun, run_users, user_name);

}  // namespace
}  // namespace hallpass::test
