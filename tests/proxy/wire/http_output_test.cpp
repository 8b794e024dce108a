#include <gtest/gtest.h>

#include <boost/json/parse.hpp>

#include "base/text/token.hpp"
#include "proxy/wire/http_forward.hpp"
#include "proxy/wire/http_reply.hpp"

namespace hallpass::wire {
namespace {

std::string forwarded_request(const std::string& text) {
  RequestHead head;
  if (!parse_request_head(text, head)) return "refused";
  std::string out;
  append_forwarded_request(out, head, proxy_target(head).value());
  return out;
}

std::string forwarded_reply(const std::string& text, Delivery delivery = {.keep_alive = true}, bool to_head = false) {
  ReplyHead head;
  if (!parse_reply_head(text, to_head, head)) return "refused";
  std::string out;
  append_forwarded_reply(out, head, delivery);
  return out;
}

std::string refusal(Reason reason, std::string_view authority = "example.com:443", const ReplyStyle& style = {}) {
  const Destination destination = Destination::parse(authority).value();
  std::string out;
  append_refusal(out, reason, &destination, "d-17", style);
  return out;
}

std::string body_of(const std::string& reply) { return reply.substr(reply.find("\r\n\r\n") + 4); }

TEST(ForwardedRequest, NamesTheCheckedHostAndKeepsThePath) {
  EXPECT_EQ(
      forwarded_request("GET http://A.test.:8080/./a%2Fb//?c HTTP/1.0\r\nHost: b.test\r\nx-a: 1\r\nX-A: 2\r\n\r\n"),
      "GET /./a%2Fb//?c HTTP/1.1\r\nHost: a.test:8080\r\nx-a: 1\r\nX-A: 2\r\n\r\n");
  EXPECT_EQ(forwarded_request("GET http://a.test:80 HTTP/1.1\r\n\r\n"), "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n");
  EXPECT_EQ(forwarded_request("GET http://[::2]?q HTTP/1.1\r\n\r\n"), "GET /?q HTTP/1.1\r\nHost: [::2]\r\n\r\n");
}

TEST(ForwardedRequest, LosesWhatWasMeantForThisHop) {
  EXPECT_EQ(forwarded_request("GET http://a/ HTTP/1.1\r\nX-Hop: 1\r\nProxy-Authorization: Bearer t\r\nProxy-X: 1\r\n"
                              "Proxy-Connection: close\r\nKeep-Alive: 5\r\nTE: gzip\r\nConnection: Upgrade\r\n"
                              "Upgrade: h2c\r\nHTTP2-Settings: AA\r\nConnection: x-hop\r\nAuthorization: k\r\n\r\n"),
            "GET / HTTP/1.1\r\nHost: a\r\nAuthorization: k\r\n\r\n");
}

TEST(ForwardedRequest, KeepsHostAndFramingWhateverConnectionNames) {
  const std::string start = "PUT http://a/ HTTP/1.1\r\nConnection: host, content-length, transfer-encoding\r\n";
  EXPECT_EQ(forwarded_request(start + "Content-Length: 007\r\n\r\n"),
            "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 7\r\n\r\n");
  EXPECT_EQ(forwarded_request(start + "transfer-encoding: CHUNKED\r\n\r\n"),
            "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
}

TEST(ForwardedRequest, KeepsExpectTrailersAndAnEmptyLength) {
  EXPECT_EQ(forwarded_request(
                "PUT http://a/ HTTP/1.1\r\nExpect: 100-continue\r\nTE: gzip, trailers\r\nContent-Length: 0\r\n\r\n"),
            "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 0\r\nConnection: TE\r\nTE: "
            "trailers\r\n\r\n");
}

TEST(ForwardedRequest, OffersWebSocketAndNoOtherUpgrade) {
  EXPECT_EQ(forwarded_request("GET http://a/ HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: h2c, websocket\r\n"
                              "Sec-WebSocket-Key: k\r\n\r\n"),
            "GET / HTTP/1.1\r\nHost: a\r\nSec-WebSocket-Key: k\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
}

TEST(ForwardedReply, CannotPoseAsARefusal) {
  EXPECT_EQ(forwarded_reply("HTTP/1.1 407 hallpass: token_invalid\r\nHallpass-Reason: x\r\nProxy-Status: hallpass\r\n"
                            "proxy-authenticate: Basic\r\nWWW-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n"),
            "HTTP/1.1 407 \r\nWWW-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n");
}

TEST(ForwardedReply, HasTheFramingAndPersistenceOfItsDelivery) {
  const std::string chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close, a\r\nA: 1\r\n\r\n";
  EXPECT_EQ(forwarded_reply(chunked, {true, true, 1}), "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
  EXPECT_EQ(forwarded_reply(chunked, {false, false, 0}), "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
  EXPECT_EQ(forwarded_reply("HTTP/1.0 200\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\n", {false, true, 0}),
            "HTTP/1.1 200 \r\nContent-Length: 2\r\nConnection: keep-alive\r\n\r\n");
}

TEST(ForwardedReply, WithoutABodyKeepsOnlyALengthThatMeansSomething) {
  const std::string ok = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n";
  const std::string not_modified = "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n";
  EXPECT_EQ(forwarded_reply(ok, {true, true, 1}, true), ok);
  EXPECT_EQ(forwarded_reply(not_modified), not_modified);
  EXPECT_EQ(forwarded_reply("HTTP/1.1 204 X\r\nContent-Length: 9\r\n\r\n"), "HTTP/1.1 204 X\r\n\r\n");
}

TEST(ForwardedReply, ThatIsInterimSaysNothingOfTheConnection) {
  EXPECT_EQ(forwarded_reply("HTTP/1.1 103 Hints\r\nLink: </a>\r\nContent-Length: 0\r\n\r\n", {}),
            "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n");
  EXPECT_EQ(forwarded_reply("HTTP/1.1 101 Go\r\nupgrade: WebSocket\r\nconnection: upgrade\r\nA: 1\r\n\r\n", {}),
            "HTTP/1.1 101 Go\r\nA: 1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
}

TEST(Refusal, StartsAsDocumented) {
  const std::string start =
      "HTTP/1.1 403 hallpass: host_not_allowed example.com:443 (see http://hallpass.internal/)\r\n"
      "Hallpass-Reason: host_not_allowed\r\n"
      "Hallpass-Decision: d-17\r\n"
      "Proxy-Status: hallpass; error=http_request_denied\r\n";
  EXPECT_EQ(refusal(Reason::host_not_allowed).substr(0, start.size()), start);
}

TEST(Refusal, IsAWholeReplyWithAProblemDocumentForEveryReason) {
  for (auto code = std::to_underlying(Reason::token_missing); code <= std::to_underlying(Reason::shutdown); ++code) {
    const ReasonInfo& about = info(static_cast<Reason>(code));
    SCOPED_TRACE(about.name);
    const std::string text = refusal(static_cast<Reason>(code));
    const std::string body = body_of(text);
    ReplyHead head;
    ASSERT_TRUE(parse_reply_head(std::string_view(text).substr(0, text.size() - body.size()), false, head));
    EXPECT_EQ(head.status, about.status == 0 ? 403 : about.status);
    EXPECT_EQ(head.content_length, body.size());
    EXPECT_EQ(head.find("content-type"), "application/problem+json");
    EXPECT_EQ(head.find("proxy-authenticate").value_or(""), head.status == 407 ? "Basic realm=\"hallpass\"" : "");
    EXPECT_EQ(head.find("retry-after").has_value(), head.status == 429);
    EXPECT_FALSE(head.keep_alive);

    const boost::json::value problem = boost::json::parse(body);
    const auto member = [&](const char* key) { return std::string(problem.at(key).as_string()); };
    EXPECT_EQ(problem.at("status").as_int64(), head.status);
    EXPECT_EQ(member("reason"), about.name);
    EXPECT_EQ(member("detail"), about.sentence);
    EXPECT_TRUE(member("type").ends_with(about.name));
    EXPECT_TRUE(member("error").contains("example.com:443"));
    EXPECT_NE(member("title"), "");
  }
}

TEST(Refusal, LeavesOutWhatIsNotKnown) {
  std::string out = "earlier";
  append_refusal(out, Reason::bad_request, nullptr, {}, {});
  EXPECT_TRUE(out.starts_with("earlierHTTP/1.1 400 hallpass: bad_request (see http://hallpass.internal/)\r\n")) << out;
  EXPECT_FALSE(out.contains("Hallpass-Decision"));
}

TEST(Refusal, SuitsTheRequest) {
  const std::string whole = refusal(Reason::token_missing, "a:1", {.keep_alive = true});
  EXPECT_FALSE(whole.contains("Connection:"));
  EXPECT_EQ(refusal(Reason::token_missing, "a:1", {.keep_alive = true, .head_only = true}) + body_of(whole), whole);
  EXPECT_TRUE(refusal(Reason::token_missing, "a:1", {.keep_alive = true, .client_minor_version = 0})
                  .contains("Connection: keep-alive\r\n"));

  const std::string for_git = refusal(Reason::grant_expired, "a:1", {.form = Form::plain_text});
  EXPECT_TRUE(for_git.contains("Content-Type: text/plain"));
  EXPECT_TRUE(body_of(for_git).starts_with("hallpass: grant_expired a:1"));
}

TEST(Refusal, DoesNotRepeatATokenInTheHost) {
  const std::string host = Host::parse(new_token() + ".test").value().text();
  const std::string text = refusal(Reason::host_not_allowed, host + ":443");
  EXPECT_FALSE(text.contains(host.substr(10, 20))) << text;
  EXPECT_TRUE(text.contains(".test:443"));
}

TEST(LocalReply, HasItsLengthAndNoInjectedField) {
  std::string out;
  append_local_reply(out, {201, "text/plain", "hi", {{"Location", "/a"}, {"Echo", "x\r\nSet-Cookie: y"}}}, {});
  EXPECT_EQ(out,
            "HTTP/1.1 201 Created\r\nContent-Type: text/plain\r\nLocation: /a\r\nContent-Length: 2\r\n"
            "Connection: close\r\n\r\nhi");
  out.clear();
  append_local_reply(out, {.status = 204}, {.keep_alive = true});
  EXPECT_EQ(out, "HTTP/1.1 204 No Content\r\n\r\n");
}

}  // namespace
}  // namespace hallpass::wire
