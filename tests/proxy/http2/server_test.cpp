#include "tests/proxy/http2/harness.hpp"

namespace hallpass::http2::testing {
namespace {

using net::Status;
using namespace std::string_literals;

class Http2Server : public Http2 {
 protected:
  void SetUp() override { join_peer_and_server(); }

  /// Sends a request's head, and gives the user who got it.
  User& open(const Fields& fields, bool end) {
    const std::size_t before = served.size();
    id = peer->headers(-1, fields, end);
    EXPECT_TRUE(until([&] { return served.size() > before && (!served_read || !served.back().received.empty()); }));
    return served.at(before);
  }

  Peer::Seen& seen() { return peer->streams[id]; }
  bool until_frames(std::string_view end) {
    return until([&] { return seen().frames.ends_with(end); });
  }

  std::int32_t id = 0;
};

TEST_F(Http2Server, AdvertisesItsLimitsAndNoExtendedConnect) {
  const auto setting = [&](nghttp2_settings_id name) {
    return nghttp2_session_get_remote_settings(peer->session, name);
  };
  ASSERT_TRUE(until([&] { return setting(NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE) == 32768; }));
  EXPECT_EQ(setting(NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS), 100U);
  EXPECT_EQ(setting(NGHTTP2_SETTINGS_ENABLE_CONNECT_PROTOCOL), 0U);
}

TEST_F(Http2Server, GivesARequestAsTextAndHangsUpOnlyAfterTheReply) {
  User& user = open(
      request("GET", "/a?b", {{"cookie", "a=1"}, {"te", "trailers"}, {"cookie", "b=2"}, {"host", "A.test"}}), true);
  EXPECT_EQ(user.received, "GET /a?b HTTP/1.1\r\nHost: a.test\r\nte: trailers\r\ncookie: a=1; b=2\r\n\r\n");
  EXPECT_EQ(user.status, Status::blocked);
  EXPECT_FALSE(user.socket.hung_up());
  EXPECT_EQ(server->open_streams(), 1U);

  user.send(
      "HTTP/1.1 200 OK\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nHallpass-Reason: r\r\n"
      "Content-Length: 2\r\n\r\nhi");
  ASSERT_TRUE(until_frames("."));
  EXPECT_EQ(seen().lists.at(0), (Fields{{":status", "200"}, {"hallpass-reason", "r"}, {"content-length", "2"}}));
  EXPECT_EQ(seen().content, "hi");
  EXPECT_EQ(user.status, Status::closed);

  const int wakes = owner.wakes;
  user.socket.close();
  EXPECT_TRUE(until([&] { return owner.wakes > wakes && server->open_streams() == 0; }));
}

TEST_F(Http2Server, TakesAReplyByteByByteWithInterimHeadsAndTrailers) {
  User& user = open(request("GET", "/"), true);
  for (const char c :
       "HTTP/1.1 103 Hints\r\nLink: <a>\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
       "2\r\na\n\r\n1\r\nc\r\n0\r\nX-Sum: 1\r\n\r\n"s) {
    user.send({&c, 1});
  }
  ASSERT_TRUE(until_frames("H."));
  EXPECT_EQ(seen().lists,
            (std::vector<Fields>{{{":status", "103"}, {"link", "<a>"}}, {{":status", "200"}}, {{"x-sum", "1"}}}));
  EXPECT_EQ(seen().content, "a\nc");
}

TEST_F(Http2Server, SendsRepliesWithoutABodyAsOneFrame) {
  open(request("HEAD", "/"), true).send("HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n");
  ASSERT_TRUE(until_frames("H."));
  EXPECT_EQ(seen().lists, (std::vector<Fields>{{{":status", "200"}, {"content-length", "7"}}}));
  open(request("GET", "/"), true).send("HTTP/1.1 204 No Content\r\nContent-Length: 0\r\n\r\n");
  ASSERT_TRUE(until_frames("H."));
  EXPECT_EQ(seen().lists, (std::vector<Fields>{{{":status", "204"}}}));
  open(request("POST", "/"), true).send("HTTP/1.1 200 OK\r\ngrpc-status: 5\r\nContent-Length: 0\r\n\r\n");
  ASSERT_TRUE(until_frames("H."));
  EXPECT_EQ(seen().lists, (std::vector<Fields>{{{":status", "200"}, {"grpc-status", "5"}}}));
}

TEST_F(Http2Server, NeverMakesABodyOfTheWrongLengthLookWhole) {
  for (const std::string_view last : {"", "def", "de"}) {
    User& user = open(request("PUT", "/", {{"content-length", "5"}}), false);
    peer->data(id, "abc", false);
    peer->data(id, last, last != "de");
    if (last == "de") peer->data(id, "GET / HTTP/1.1\r\n\r\n", true);
    ASSERT_TRUE(until([&] { return user.status == Status::failed; }));
    EXPECT_TRUE(user.received.ends_with("Content-Length: 5\r\n\r\nabc") || user.received.ends_with("\r\n\r\nabcd"));
  }
}

TEST_F(Http2Server, ResetsRequestsThatCouldBeReadAsSomethingElse) {
  const std::vector<Fields> requests{
      request("GET", "/ HTTP/1.1\r\nHost: b.test\r\n\r\nGET /"),
      request("GET", "/a b"),
      request("GET", "/a\tb"),
      request("GET", "https://b.test/"),
      request("GET", "*"),
      request("GET /x", "/"),
      request("GET", "/", {{"host", "b.test"}}),
      request("GET", "/", {{"x", "a\r\ny: b"}}),
      request("GET", "/", {{"x", "a\nb"}}),
      request("GET", "/", {{"x", "a\0b"s}}),
      request("GET", "/", {{"x: y", "a"}}),
      request("GET", "/", {{":path", "/other"}}),
      request("POST", "/", {{"transfer-encoding", "chunked"}}),
      request("POST", "/", {{"content-length", "3"}}),
      request("POST", "/", {{"content-length", "0"}, {"content-length", "0"}}),
      request("GET", "/", {{"x", std::string(20000, 'a')}, {"y", std::string(20000, 'a')}}),
      request("CONNECT", "/", {{":protocol", "websocket"}}),
      {{":method", "CONNECT"}, {":authority", "a.test:443"}},
      {{":method", "GET"}, {":scheme", "https"}, {":authority", "a.test@b.test"}, {":path", "/"}},
      {{":method", "GET"}, {":scheme", "ftp"}, {":authority", "a.test"}, {":path", "/"}},
  };
  std::size_t reported = 0;
  server->on_malformed([&](Reason) { ++reported; });
  for (const Fields& fields : requests) {
    id = peer->headers(-1, fields, true);
    ASSERT_TRUE(until([&] { return seen().reset || !served.empty(); }));
    EXPECT_EQ(std::exchange(reported, 0), 1U) << ::testing::PrintToString(fields);
    ASSERT_TRUE(served.empty()) << ::testing::PrintToString(fields);
  }
  EXPECT_EQ(server->open_streams(), 0U);
  EXPECT_EQ(open(request("OPTIONS", "*"), true).received, "OPTIONS * HTTP/1.1\r\nHost: a.test\r\n\r\n");
}

TEST_F(Http2Server, SendsWhatThereIsOfACutReplyAndThenAReset) {
  User& user = open(request("GET", "/"), true);
  user.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n");
  user.socket.close();
  ASSERT_TRUE(until_frames("R"));
  EXPECT_EQ(seen().frames, "HDR");
  EXPECT_EQ(seen().reset, NGHTTP2_INTERNAL_ERROR);
}

TEST_F(Http2Server, SendsNothingMoreOfAStreamThatIsReset) {
  User& user = open(request("GET", "/"), true);
  user.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab");
  user.socket.reset();
  ASSERT_TRUE(until_frames("R"));
  EXPECT_EQ(seen().frames, "R");
}

TEST_F(Http2Server, EndsAReplyWithoutFramingOnlyByFinishSending) {
  User& user = open(request("GET", "/"), true);
  user.send("HTTP/1.1 200 OK\r\n\r\nab");
  ASSERT_TRUE(until_frames("D"));
  user.socket.finish_sending();
  EXPECT_TRUE(until_frames("D."));
}

TEST_F(Http2Server, DeliversAWholeReplyAfterItsSocketIsGoneAndThenStopsTheRequest) {
  User& user = open(request("POST", "/"), false);
  user.send("HTTP/1.1 403 No\r\nContent-Length: 100000\r\n\r\n" + std::string(100000, 'x'));
  ASSERT_TRUE(user.unsent.empty());
  user.socket.close();
  ASSERT_TRUE(until_frames("D.R"));
  EXPECT_EQ(seen().content.size(), 100000U);
  EXPECT_EQ(seen().reset, NGHTTP2_NO_ERROR);
  EXPECT_EQ(server->open_streams(), 0U);
}

TEST_F(Http2Server, WakesAStreamThatTheClientResets) {
  User& user = open(request("GET", "/"), true);
  peer->reset(id, NGHTTP2_NO_ERROR);
  ASSERT_TRUE(until([&] { return user.saw_failure; }));
  EXPECT_EQ(user.socket.write("HTTP").status, Status::failed);
}

TEST_F(Http2Server, ResetsAStreamThatOverrunsItsWindow) {
  served_read = false;
  User& user = open(request("POST", "/"), false);
  for (int i = 0; i < 20; ++i) peer->data(id, std::string(16384, 'x'), false);
  EXPECT_TRUE(until([&] { return user.saw_failure; }));
}

TEST_F(Http2Server, StreamsFailWhenItIsDestroyed) {
  User& user = open(request("GET", "/"), true);
  std::exchange(server, nullptr)->disown();
  ASSERT_TRUE(until([&] { return user.saw_failure && peer->closed; }));
  EXPECT_EQ(user.status, Status::failed);
  EXPECT_EQ(seen().frames, "");
}

TEST_F(Http2Server, FinishesOpenRequestsAfterGoingAway) {
  User& user = open(request("GET", "/"), true);
  server->go_away();
  ASSERT_TRUE(until([&] { return peer->goaway.has_value(); }));
  EXPECT_FALSE(server->ended());
  user.send("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na");
  ASSERT_TRUE(until([&] { return peer->closed; }));
  EXPECT_EQ(seen().frames, "HD.");
  peer->close();
  EXPECT_TRUE(until([&] { return server->ended(); }));
}

TEST_F(Http2Server, EndsOnRapidResetsWithoutServingThem) {
  std::string bytes;
  for (std::int32_t stream = 1; stream < 1400; stream += 2) {
    bytes += frame(NGHTTP2_HEADERS, 5, stream, "\x82\x87\x84\x01\x01h");
    bytes += frame(NGHTTP2_RST_STREAM, 0, stream, "\0\0\0\x08"s);
  }
  peer->raw(bytes);
  ASSERT_TRUE(until([&] { return server->ended(); }));
  EXPECT_LE(served.size(), 1U);
}

struct Flood {
  std::string name;
  std::string start;
  std::string repeated;

  friend std::ostream& operator<<(std::ostream& out, const Flood& flood) { return out << flood.name; }
};

class Http2Flood : public Http2Server, public ::testing::WithParamInterface<Flood> {};

TEST_P(Http2Flood, EndsTheConnection) {
  User& user = open(request("POST", "/"), false);
  peer->raw(GetParam().start);
  // In small helpings, with the answers read, so that no queue is what overflows.
  ASSERT_TRUE(until([&] {
    for (int i = 0; i < 20; ++i) peer->raw(GetParam().repeated);
    return server->ended();
  }));
  EXPECT_TRUE(user.socket.failed());
}

INSTANTIATE_TEST_SUITE_P(Frames, Http2Flood,
                         ::testing::Values(Flood{"Ping", "", frame(NGHTTP2_PING, 0, 0, "12345678")},
                                           Flood{"Settings", "", frame(NGHTTP2_SETTINGS, 0, 0, "")},
                                           Flood{"EmptyData", "", frame(NGHTTP2_DATA, 0, 1, "")},
                                           Flood{"Padding", "", frame(NGHTTP2_DATA, NGHTTP2_FLAG_PADDED, 1, "\0"s)},
                                           Flood{"WindowUpdate", "", frame(NGHTTP2_WINDOW_UPDATE, 0, 0, "\0\0\0\1"s)},
                                           Flood{"Unknown", "", frame(0x77, 0, 0, "")},
                                           Flood{"Continuation", frame(NGHTTP2_HEADERS, 0, 3, "\x82"),
                                                 frame(NGHTTP2_CONTINUATION, 0, 3, "")}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace hallpass::http2::testing
