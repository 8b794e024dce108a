#include <atomic>
#include <future>

#include "tests/end_to_end/fixture.hpp"

namespace hallpass::test {
namespace {

constexpr std::size_t large = 24'000'001;
constexpr const char* chunked = "Transfer-Encoding: chunked\r\n";
constexpr const char* chunked_reply = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
constexpr const char* websocket = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

using PlainHttp = EndToEnd;

std::string length(std::size_t size) { return fmt::format("Content-Length: {}\r\n", size); }

/// Answers the first request with these bytes, and closes.
Origin::Script answer(std::string reply) {
  return [reply = std::move(reply)](Connection& client) {
    client.read_message();
    client.send(reply);
  };
}

void reply_with_checksum(Connection& client) { client.send(ok_reply(checksum(client.read_message().body))); }

TEST_F(PlainHttp, ForwardsTargetsUnchangedAndRecordsThemWithoutTheQuery) {
  start();
  const Website site;
  for (const char* target : {"/", "/@acme%2Ftool", "/pool/./main//x.deb", "/find?q[]={1|2}&bad=%g"}) {
    EXPECT_EQ(get(url(site, target)).body, target);
  }
  const Fields decision = server.await_record({{"via", "http"}, {"method", "GET"}, {"path", "/find"}});
  server.await_record({{"type", "close"}, {"decision", decision.at("id")}, {"status", "200"}, {"end", "done"}});
}

TEST_F(PlainHttp, DropsHopByHopFieldsInBothDirections) {
  start();
  const Website site;
  const char* fields =
      "Connection: Upgrade, HTTP2-Settings, X-Private\r\nUpgrade: h2c\r\nHTTP2-Settings: AAA\r\nX-Private: 1\r\n"
      "Proxy-Connection: keep-alive\r\nKeep-Alive: 30\r\nAuthorization: Bearer mine\r\n";
  ASSERT_EQ(verdict(send(head("GET", url(site), fields)).read_message()), "200");
  const HttpMessage seen = site.requests().at(0);
  for (const char* name :
       {"Proxy-Authorization", "Proxy-Connection", "Keep-Alive", "Upgrade", "HTTP2-Settings", "X-Private"}) {
    EXPECT_FALSE(seen.field(name)) << seen.head;
  }
  EXPECT_EQ(seen.field("Authorization"), "Bearer mine");

  const Origin origin(answer(ok_reply("", "Connection: X-Own\r\nX-Own: 1\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n")));
  const HttpMessage reply = get(url(origin));
  EXPECT_FALSE(reply.field("X-Own"));
  EXPECT_THAT(reply.head, HasSubstr("Set-Cookie: a\r\nSet-Cookie: b\r\n"));
}

TEST_F(PlainHttp, TakesTheHostFromTheTargetAndNeverFromTheField) {
  start();
  const Website site;
  send(fmt::format("GET {} HTTP/1.1\r\nHost: other.test\r\n{}\r\n", url(site), credentials(pass))).read_message();
  ASSERT_EQ(site.requests().size(), 1U);
  EXPECT_EQ(site.requests()[0].field("Host"), at(site));
}

TEST_F(PlainHttp, AnswersPipelinedRequestsInOrder) {
  start();
  const Website first;
  const Website second;
  std::string requests;
  for (int i = 0; i < 20; ++i) {
    requests += head("POST", url(i % 3 == 0 ? first : second, fmt::format("/{}", i)), length(4)) + "body";
  }
  Connection client = send(requests);
  client.finish_sending();
  for (int i = 0; i < 20; ++i) ASSERT_EQ(client.read_message().body, fmt::format("/{}", i));
  EXPECT_EQ(client.read_to_end(), "");
}

TEST_F(PlainHttp, ReusesAnUpstreamConnectionOnlyForTheSameGrantAndHost) {
  start();
  const Website site;
  const Pass other = issue("job");
  Connection client = server.dial();
  const auto upstream = [&](const std::string& host, const Pass& as) {
    return client.send(head("GET", "http://" + at(site, host) + "/", {}, as)).read_message().field("X-Connection");
  };
  EXPECT_EQ(upstream("site.test", pass), "1");
  EXPECT_EQ(upstream("site.test", pass), "1");
  EXPECT_EQ(upstream("site.test", other), "2");
  EXPECT_EQ(upstream("www.site.test", pass), "3");
}

TEST_F(PlainHttp, DoesNotUseAPooledConnectionThatTheOriginClosedOrSpokeOn) {
  start();
  const Origin closing(answer(ok_reply("fresh")));
  const Origin babbling([](Connection& client) {
    client.read_message();
    client.send(ok_reply("fresh") + ok_reply("stale")).read_to_end();
  });
  Connection client = server.dial();
  for (int round = 1; round <= 3; ++round) {
    EXPECT_EQ(client.send(head("POST", url(closing), length(1)) + "x").read_message().body, "fresh");
    EXPECT_EQ(client.send(head("GET", url(babbling))).read_message().body, "fresh");
    ASSERT_TRUE(eventually([&] { return closing.finished() == round; }));
  }
}

TEST_F(PlainHttp, RepeatsAGetButNeverAPostThatAPooledConnectionSwallowed) {
  start();
  std::atomic<int> posts = 0;
  const Origin origin([&](Connection& client) {
    posts += client.read_message().method() == "POST" ? 1 : 0;
    posts += client.send(ok_reply("first")).read_message().method() == "POST" ? 1 : 0;
  });
  Connection client = server.dial();
  EXPECT_EQ(client.send(head("GET", url(origin))).read_message().body, "first");
  EXPECT_EQ(client.send(head("GET", url(origin))).read_message().body, "first");
  EXPECT_EQ(client.send(head("POST", url(origin), length(1)) + "x").read_message().status(), 502);
  EXPECT_EQ(posts, 1);
}

TEST_F(PlainHttp, ServesHttp10ClientsWithoutChunksAndThenCloses) {
  start();
  const Origin origin(answer(chunked_reply + chunk("old ") + chunk("school") + chunk("")));
  Connection client = send(fmt::format("GET {} HTTP/1.0\r\n{}\r\n", url(origin), credentials(pass)));
  const HttpMessage reply = client.read_message();
  EXPECT_FALSE(reply.field("Transfer-Encoding"));
  EXPECT_EQ(reply.body, "old school");
  EXPECT_FALSE(client.ends_in_reset());
}

TEST_F(PlainHttp, ClosesAfterTheReplyWhenAskedTo) {
  start();
  const Website site;
  Connection client = send(head("GET", url(site), "Connection: close\r\n"));
  EXPECT_EQ(client.read_message().field("Connection"), "close");
  EXPECT_FALSE(client.ends_in_reset());
}

TEST_F(PlainHttp, PutsNoBodyOnRepliesThatHaveNone) {
  start();
  const Origin origin([](Connection& client) {
    for (const char* reply : {"200 OK\r\nContent-Length: 70", "304 Not Modified\r\nContent-Length: 70", "204"}) {
      client.read_message();
      client.send(fmt::format("HTTP/1.1 {}\r\n\r\n", reply));
    }
    answer(ok_reply("at last"))(client);
  });
  Connection client = server.dial();
  EXPECT_EQ(client.send(head("HEAD", url(origin))).read_head().field("Content-Length"), "70");
  EXPECT_EQ(client.send(head("GET", url(origin))).read_head().status(), 304);
  EXPECT_EQ(client.send(head("DELETE", url(origin))).read_head().status(), 204);
  EXPECT_EQ(client.send(head("GET", url(origin))).read_message().body, "at last");
}

TEST_F(PlainHttp, JoinsReplyHeadsThatComeInPieces) {
  start();
  Origin origin([](Connection& peer) {
    peer.read_head();
    for (const char* piece :
         {"HTTP/1.1 10", "0 Continue\r\n", "\r\nHTTP/1.1 200", " OK\r\nContent-Le", "ngth: 2\r\n"}) {
      peer.send(piece);
      pause_briefly();
    }
    peer.send("\r\nhi");
  });
  Connection client = send(head("GET", url(origin)));
  EXPECT_EQ(client.read_head().status(), 100);
  EXPECT_EQ(client.read_message().body, "hi");
}

TEST_F(PlainHttp, DownloadsLargeBodiesInEveryFraming) {
  start();
  const std::string body = noise(large);
  for (const std::string& reply : {ok_reply(body), "HTTP/1.0 200 OK\r\n\r\n" + body,
                                   chunked_reply + chunk(body.substr(0, 9)) + chunk(body.substr(9)) + chunk("")}) {
    const Origin origin(answer(reply));
    EXPECT_EQ(checksum(get(url(origin)).body), checksum(body)) << reply.substr(0, 30);
  }
}

TEST_F(PlainHttp, UploadsLargeBodiesInEveryFraming) {
  start();
  const Origin origin(reply_with_checksum);
  const std::string body = noise(large);
  EXPECT_EQ(send(head("PUT", url(origin), length(large))).send(body).read_message().body, checksum(body));
  ASSERT_TRUE(eventually([&] { return origin.finished() == 1; }));

  Connection client = send(head("PUT", url(origin), chunked));
  for (std::size_t sent = 0; sent < large; sent += 70'001) client.send(chunk(body.substr(sent, 70'001)));
  EXPECT_EQ(client.send("0;note=end\r\nX-Sum: 1\r\n\r\n").read_message().body, checksum(body));
}

TEST_F(PlainHttp, StreamsARequestAndItsReplyAtOnce) {
  start();
  const Origin origin([](Connection& client) {
    client.read_head();
    echo(client.send("HTTP/1.1 200 OK\r\n" + length(large) + "\r\n"));
  });
  Connection client = send(head("POST", url(origin), length(large)));
  auto sender = std::async(std::launch::async, [&] { client.send(noise(large)); });
  EXPECT_EQ(checksum(client.read_message().body), checksum(noise(large)));
  sender.get();
}

TEST_F(PlainHttp, DeliversAReplyThatComesDuringTheUpload) {
  start();
  const Origin origin([](Connection& client) {
    client.read_head();
    client.send("HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 7\r\n\r\ntoo big");
    client.read_to_end();
  });
  const HttpMessage reply = send(head("PUT", url(origin), length(large))).send(noise(100'000)).read_message();
  EXPECT_EQ(reply.status(), 413);
  EXPECT_EQ(reply.body, "too big");
}

TEST_F(PlainHttp, DeliversARefusalToAClientThatIsStillUploading) {
  start();
  const Website site;
  Connection client = send(head("PUT", "http://" + at(site, "other.test") + "/", length(200'000)));
  client.send(noise(200'000));
  EXPECT_EQ(verdict(client.read_message()), "403 host_not_allowed");
}

TEST_F(PlainHttp, NeverReadsTheBodyOfARefusedRequestAsARequest) {
  start();
  const Website site;
  const std::string hidden = head("GET", url(site, "/hidden"));
  Connection client = send(head("POST", "http://" + at(site, "other.test") + "/", length(hidden.size())) + hidden);
  client.finish_sending();
  EXPECT_EQ(verdict(client.read_message()), "403 host_not_allowed");
  EXPECT_EQ(client.read_to_end(), "");
  EXPECT_EQ(site.connections(), 0);
}

TEST_F(PlainHttp, PassesOnEachEventBeforeTheNextIsSent) {
  start({.timeouts = "drain: 100ms, request: 1s"});
  std::atomic<int> received = -1;
  const Origin origin([&](Connection& client) {
    client.read_message();
    client.send(chunked_reply);
    for (int event = 0; event < 3; ++event) {
      eventually([&] { return received >= event; });
      client.send(chunk(fmt::format("data: {}\n\n", event)));
    }
    client.send(chunk(""));
  });
  Connection client = send(head("GET", url(origin)));
  ASSERT_EQ(client.read_head().status(), 200);
  EXPECT_TRUE(client.stays_quiet(1300ms)) << "timeouts.request is for heads, not for a slow model";
  for (received = 0; received < 3; ++received) client.read_until(fmt::format("data: {}\n\n", received.load()));
  client.read_until(chunk(""));
}

TEST_F(PlainHttp, PassesOnInterimReplies) {
  start();
  const Origin origin([](Connection& client) {
    const HttpMessage request = client.read_head();
    const std::string body = client.send("HTTP/1.1 100 Continue\r\n\r\n").read_body(request).body;
    client.send("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + ok_reply(body));
  });
  Connection client = send(head("PUT", url(origin), "Expect: 100-continue\r\n" + length(4)));
  ASSERT_EQ(client.read_head().status(), 100);
  EXPECT_EQ(client.send("data").read_head().field("Link"), "</a>");
  EXPECT_EQ(client.read_message().body, "data");
}

TEST_F(PlainHttp, CarriesAWebSocketUntilItsGrantEnds) {
  start();
  const Origin origin([](Connection& client) {
    if (client.read_head().field("Upgrade") != "websocket") return;
    echo(client.send(fmt::format("HTTP/1.1 101 Switching Protocols\r\n{}\r\nwelcome", websocket)));
  });
  Connection client = send(head("GET", url(origin), websocket));
  const HttpMessage reply = client.read_head();
  ASSERT_EQ(verdict(reply), "101");
  EXPECT_EQ(reply.field("Upgrade"), "websocket");
  EXPECT_EQ(client.read(7), "welcome");
  EXPECT_TRUE(echoes(client));
  ASSERT_LT(server.admin("DELETE", "/v1/grants/" + pass.id).status(), 300);
  EXPECT_TRUE(client.ends_in_reset());
}

TEST_F(PlainHttp, GoesOnDecidingAfterAnUpgradeThatWasDeclined) {
  start();
  const Website site;
  Connection client = send(head("GET", url(site), websocket));
  ASSERT_EQ(verdict(client.read_message()), "200");
  client.send(head("GET", "http://" + at(site, "other.test") + "/"));
  EXPECT_EQ(verdict(client.read_message()), "403 host_not_allowed");
}

TEST_F(PlainHttp, NeverMakesACutReplyLookComplete) {
  start();
  const auto expect_cut = [&](const std::string& reply, const char* version, bool by_reset) {
    std::atomic<bool> arrived = false;
    const Origin origin([&](Connection& client) {
      answer(reply)(client);
      eventually([&] { return arrived.load(); });
      if (by_reset) client.reset();
    });
    Connection client =
        send(fmt::format("GET {} HTTP/{}\r\nHost: {}\r\n{}\r\n", url(origin), version, at(origin), credentials(pass)));
    const HttpMessage begun = client.read_head();
    arrived = true;
    EXPECT_THAT([&] { client.read_body(begun); },
                testing::ThrowsMessage<ConnectionError>(testing::Not(HasSubstr("silent"))))
        << reply << " to HTTP/" << version;
  };
  for (const char* version : {"1.1", "1.0"}) {
    expect_cut("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", version, false);
    expect_cut(chunked_reply + chunk("half"), version, false);
    expect_cut("HTTP/1.1 200 OK\r\n\r\nhalf", version, true);
  }
}

TEST_F(PlainHttp, NeverMakesACutOrBrokenUploadLookComplete) {
  start();
  const Website site;
  for (const std::string& rest : {std::string(), std::string("zz\r\n"), std::string("2\r\ntoo long\r\n0\r\n\r\n")}) {
    Connection client = send(head("POST", url(site), chunked) + chunk("half"));
    pause_briefly();
    client.send(rest).finish_sending();
    EXPECT_THAT(client.read_to_end(), testing::Not(HasSubstr(" 200 ")));
  }
  EXPECT_EQ(site.requests().size(), 0U);
}

TEST_F(PlainHttp, HangsUpOnTheOriginWhenTheClientLeavesAStream) {
  start();
  const Origin origin([](Connection& client) {
    client.read_message();
    client.send(chunked_reply);
    while (client.try_send(chunk("tick"))) pause_briefly();
  });
  send(head("GET", url(origin))).read_until("tick");
  EXPECT_TRUE(eventually([&] { return origin.finished() == 1; }));
}

TEST_F(PlainHttp, RefusesRequestsWhoseFramingCouldBeReadTwoWays) {
  start();
  const Website site;
  for (const char* fields :
       {"Transfer-Encoding: chunked\r\nContent-Length: 3\r\n", "Content-Length: 3\r\nContent-Length: 4\r\n",
        "Content-Length: +3\r\n", "Content-Length: 99999999999999999999\r\n", "Content-Length : 3\r\n",
        "Transfer-Encoding: gzip\r\n", "Transfer-Encoding: chunked, chunked\r\n", "X-Folded: a\r\n b\r\n",
        "X-Bare: a\nContent-Length: 3\r\n", "Host: other.test\r\n"}) {
    Connection client = send(head("POST", url(site), fields) + chunk(""));
    EXPECT_EQ(verdict(client.read_message()), "400 bad_request") << fields;
    EXPECT_EQ(client.read_to_end(), "") << fields;
  }
  EXPECT_EQ(site.connections(), 0);
}

TEST_F(PlainHttp, RefusesRepliesThatAreMalformedOrCouldBeReadTwoWays) {
  start();
  for (const std::string& reply : std::vector<std::string>{
           "", "220 this is mail\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Le", ok_reply("abc", "Content-Length: 4\r\n"),
           ok_reply(chunk(""), chunked), "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked, gzip\r\n\r\n",
           ok_reply("", "X-Huge: " + std::string(300'000, 'x') + "\r\n"),
           fmt::format("HTTP/1.1 101 Unasked\r\n{}\r\n", websocket)}) {
    const Origin origin(answer(reply));
    EXPECT_EQ(verdict(get(url(origin))), "502 upstream_invalid") << reply.substr(0, 80);
  }
}

}  // namespace
}  // namespace hallpass::test
