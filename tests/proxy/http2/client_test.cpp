#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "proxy/wire/http_body.hpp"
#include "tests/proxy/http2/harness.hpp"

namespace hallpass::http2::testing {
namespace {

using net::Status;

constexpr std::string_view get = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
constexpr std::string_view post = "POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n";

class Http2Client : public Http2 {
 protected:
  void SetUp() override { join_client_and_peer({{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 3}}); }

  /// Asks, and waits until the origin has the head.
  User& open(std::string_view text) {
    User& user = ask(text);
    id += 2;
    EXPECT_TRUE(until([&] { return !seen().lists.empty(); }));
    return user;
  }

  Peer::Seen& seen() { return peer->streams[id]; }
  Status end_of(User& user) {
    EXPECT_TRUE(until([&] { return user.status != Status::blocked; }));
    return user.status;
  }

  std::int32_t id = -1;
};

TEST_F(Http2Client, SendsARequestAsFieldsAndKeepsTheLengthOfAReply) {
  User& user = open("GET /a?b HTTP/1.1\r\nHost: a.test:443\r\nX-A: B\r\nConnection: TE\r\nTE: trailers\r\n\r\n");
  EXPECT_EQ(seen().lists.at(0), request("GET", "/a?b", {{"x-a", "B"}, {"te", "trailers"}}));
  EXPECT_EQ(seen().frames, "H.");
  EXPECT_EQ(nghttp2_session_get_remote_settings(peer->session, NGHTTP2_SETTINGS_ENABLE_PUSH), 0U);
  peer->headers(id, {{":status", "100"}}, false);
  peer->headers(id, {{":status", "200"}, {"content-length", "2"}, {"x-b", "c "}}, false);
  peer->data(id, "hi", true);
  EXPECT_EQ(end_of(user), Status::closed);
  EXPECT_EQ(user.received, "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nx-b: c\r\nContent-Length: 2\r\n\r\nhi");
}

TEST_F(Http2Client, GivesUpALengthForTrailersThatAreForetold) {
  for (const auto& sign : Fields{{"content-type", "application/grpc+proto"}, {"trailer", "grpc-status"}}) {
    User& user = open(get);
    peer->headers(id, {{":status", "200"}, {"content-length", "2"}, sign}, false);
    peer->data(id, "hi", false);
    ASSERT_TRUE(until([&] { return user.received.ends_with("chunked\r\n\r\n2\r\nhi\r\n"); }));
    peer->headers(id, {{"grpc-status", "0"}}, true);
    EXPECT_EQ(end_of(user), Status::closed);
    EXPECT_TRUE(user.received.ends_with("hi\r\n0\r\ngrpc-status: 0\r\n\r\n"));
  }
}

TEST_F(Http2Client, FramesRepliesThatEndWithTheirHead) {
  const auto reply_to = [&](std::string_view text, const Fields& fields) {
    User& user = open(text);
    peer->headers(id, fields, true);
    EXPECT_EQ(end_of(user), Status::closed);
    user.socket.close();
    return user.received;
  };
  EXPECT_EQ(reply_to(get, {{":status", "200"}, {"content-type", "application/grpc"}, {"grpc-status", "5"}}),
            "HTTP/1.1 200 OK\r\ncontent-type: application/grpc\r\ngrpc-status: 5\r\nContent-Length: 0\r\n\r\n");
  EXPECT_EQ(reply_to("HEAD / HTTP/1.1\r\nHost: a.test\r\n\r\n", {{":status", "200"}, {"content-length", "9"}}),
            "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n");
  EXPECT_EQ(reply_to(get, {{":status", "304"}}), "HTTP/1.1 304 Not Modified\r\n\r\n");
}

TEST_F(Http2Client, TakesALargeHeadAndFailsOnOneThatIsTooLargeOrMalformed) {
  const std::string large(50000, 'a');
  User& user = open(get);
  peer->headers(id, {{":status", "200"}, {"a", large}, {"b", large}}, true);
  EXPECT_EQ(end_of(user), Status::closed);
  for (const Fields& fields : {Fields{{":status", "200"}, {"a", large}, {"b", large}, {"c", large}},
                               Fields{{":status", "200"}, {"a", "b\r\n\r\n"}}, Fields{{":status", "101"}},
                               Fields{{":status", "200"}, {"content-length", "1"}}}) {
    User& other = open(get);
    peer->headers(id, fields, true);
    EXPECT_EQ(end_of(other), Status::failed);
    EXPECT_EQ(other.received, "");
  }
}

TEST_F(Http2Client, TellsARefusedStreamFromOneThatWasReset) {
  User& refused = open(get);
  peer->reset(id, NGHTTP2_REFUSED_STREAM);
  EXPECT_EQ(end_of(refused), Status::closed);
  EXPECT_EQ(refused.received, "");

  User& cut = open(get);
  peer->headers(id, {{":status", "200"}}, false);
  peer->data(id, "ab", false);
  peer->reset(id, NGHTTP2_NO_ERROR);
  EXPECT_EQ(end_of(cut), Status::failed);
  EXPECT_TRUE(cut.received.ends_with("2\r\nab\r\n"));
  EXPECT_TRUE(cut.saw_failure);
}

TEST_F(Http2Client, FinishesWhatAGoawayCoversAndRefusesTheRest) {
  User& covered = open(get);
  User& beyond = open(get);
  nghttp2_submit_goaway(peer->session, NGHTTP2_FLAG_NONE, 1, NGHTTP2_NO_ERROR, nullptr, 0);
  peer->raw("");
  EXPECT_EQ(end_of(beyond), Status::closed);
  EXPECT_FALSE(client->usable());
  EXPECT_EQ(end_of(ask(get)), Status::closed);
  peer->headers(1, {{":status", "204"}}, true);
  ASSERT_TRUE(until([&] { return client->ended(); }));
  EXPECT_EQ(end_of(covered), Status::closed);
  EXPECT_EQ(covered.received, "HTTP/1.1 204 No Content\r\n\r\n");
  EXPECT_EQ(end_of(ask(get)), Status::closed);
}

TEST_F(Http2Client, KeepsAnEarlyReplyWhenTheOriginStopsTheRequest) {
  User& user = open(post);
  peer->headers(id, {{":status", "200"}}, true);
  ASSERT_TRUE(until([&] { return !user.received.empty(); }));
  EXPECT_FALSE(user.socket.hung_up());
  peer->reset(id, NGHTTP2_NO_ERROR);
  EXPECT_EQ(end_of(user), Status::closed);
  EXPECT_TRUE(user.socket.hung_up());
  EXPECT_EQ(user.socket.write("1\r\na\r\n").status, Status::failed);
}

TEST_F(Http2Client, CancelsARequestThatIsAbandoned) {
  open(post).socket.close();
  ASSERT_TRUE(until([&] { return seen().reset == NGHTTP2_CANCEL; }));
  EXPECT_EQ(seen().frames, "HR");
  open(get).socket.finish_sending();
  ASSERT_TRUE(until([&] { return seen().reset == NGHTTP2_CANCEL; }));

  ask(get).socket.close();
  id += 2;
  open(get);
  EXPECT_FALSE(peer->streams.contains(id - 2));
}

TEST_F(Http2Client, FailsAWebSocketHandshake) {
  User& user = ask("GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
  EXPECT_EQ(end_of(user), Status::failed);
}

TEST_F(Http2Client, IsUsableBelowTheOriginsLimitAndUntilItCloses) {
  open(get);
  open(get);
  EXPECT_TRUE(client->usable());
  open(get);
  EXPECT_FALSE(client->usable());
  asked.back().socket.close();
  EXPECT_TRUE(client->usable());
  peer->close();
  EXPECT_EQ(end_of(asked.front()), Status::failed);
  EXPECT_TRUE(client->ended());
  EXPECT_FALSE(client->usable());
}

TEST_F(Http2Client, LivesAsLongAsItsStreams) {
  User& user = open(get);
  const std::weak_ptr<Connection> weak = std::exchange(client, nullptr);
  peer->headers(id, {{":status", "204"}}, true);
  EXPECT_EQ(end_of(user), Status::closed);
  user.socket.close();
  EXPECT_TRUE(weak.expired());
  EXPECT_TRUE(until([&] { return peer->closed && peer->goaway == NGHTTP2_NO_ERROR; }));
}

class Http2Pair : public Http2 {
 protected:
  void SetUp() override { join_client_and_server(); }

  User& serving(std::size_t index) {
    EXPECT_TRUE(until([&] { return served.size() > index; }));
    return served.at(index);
  }
};

TEST_F(Http2Pair, PassesEachPieceAtOnceInBothDirectionsAndThenTrailers) {
  User& near = ask(post);
  User& far = serving(0);
  far.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
  for (const std::string_view piece : {"1\r\na\r\n", "2\r\nbc\r\n", "0\r\nx-end: 1\r\n\r\n"}) {
    near.send(piece);
    ASSERT_TRUE(until([&] { return far.received.ends_with(piece); }));
    far.send(piece);
    ASSERT_TRUE(until([&] { return near.received.ends_with(piece); }));
  }
  EXPECT_EQ(far.received, std::string(post) + "1\r\na\r\n2\r\nbc\r\n0\r\nx-end: 1\r\n\r\n");
  EXPECT_EQ(near.status, Status::closed);
}

TEST_F(Http2Pair, MovesBulkInBothDirectionsUnchanged) {
  std::string content;
  for (int i = 0; content.size() < 6'000'000; ++i) content += std::to_string(i);
  const std::string framing = "Content-Length: " + std::to_string(content.size()) + "\r\n\r\n";
  User& near = ask("PUT / HTTP/1.1\r\nHost: a.test\r\n" + framing + content);
  User& far = serving(0);
  far.send("HTTP/1.1 200 OK\r\n\r\n" + content);
  ASSERT_TRUE(until([&] { return far.unsent.empty(); }));
  far.socket.finish_sending();
  ASSERT_TRUE(until([&] { return near.status == Status::closed && far.status == Status::closed; }));
  EXPECT_TRUE(far.received.ends_with(framing + content));

  std::string decoded;
  wire::BodyCopier body({wire::Framing::Kind::chunked, 0}, false);
  ASSERT_TRUE(body.copy(std::string_view(near.received).substr(near.received.find("\r\n\r\n") + 4), decoded));
  EXPECT_TRUE(body.done() && decoded == content);
}

// Takes too long for every run: use --gtest_also_run_disabled_tests.
TEST_F(Http2Pair, DISABLED_MovesTenGibibytesInConstantMemory) {
  const auto peak_kibibytes = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const long before = peak_kibibytes();
  constexpr std::uint64_t size = std::uint64_t{10} << 30U;
  const std::string head = "HTTP/1.1 200 OK\r\nContent-Length: " + std::to_string(size) + "\r\n\r\n";
  const std::string piece(std::size_t{128} * 1024, 'x');
  User& near = ask(get);
  User& far = serving(0);
  far.send(head);
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  for (std::uint64_t step = 1; step <= 10; ++step) {
    ASSERT_TRUE(until([&] {
      sent += far.socket.write(std::string_view(piece).substr(0, size - sent)).bytes;
      received += near.received.size();
      near.received.clear();
      return received >= head.size() + size / 10 * step;
    }));
  }
  EXPECT_EQ(near.status, Status::closed);
  EXPECT_EQ(received, head.size() + size);
  EXPECT_LT(peak_kibibytes() - before, 16 * 1024);
}

TEST_F(Http2Pair, StalledStreamsHoldLittleAndStallNoOther) {
  const std::string reply = "HTTP/1.1 200 OK\r\nContent-Length: 600000\r\n\r\n" + std::string(600000, 'x');
  for (std::size_t i = 0; i < 100; ++i) {
    ASSERT_TRUE(client->usable());
    ask(get).reads = i == 99;
  }
  EXPECT_FALSE(client->usable());
  for (std::size_t i = 0; i < 100; ++i) serving(i).send(reply);
  ASSERT_TRUE(until([&] { return asked.back().status == Status::closed; }));
  settle();
  for (std::size_t i = 0; i < 99; ++i) EXPECT_GE(served[i].unsent.size(), 600000U - 256 * 1024);

  asked.front().reads = true;
  asked.front().wake();
  ASSERT_TRUE(until([&] { return asked.front().status == Status::closed; }));
  EXPECT_TRUE(asked.front().received == reply);
}

TEST_F(Http2Pair, ManyRequestsAreNoFlood) {
  for (std::size_t round = 0; round < 60; ++round) {
    for (int i = 0; i < 100; ++i) ask(get);
    serving(99);
    for (User& user : served) user.send("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na");
    served.clear();
    ASSERT_TRUE(
        until([&] { return std::ranges::none_of(asked, [](User& u) { return u.status == Status::blocked; }); }));
    for (const User& user : asked) ASSERT_EQ(user.status, Status::closed);
    asked.clear();
  }
  EXPECT_TRUE(client->usable());
  EXPECT_EQ(server->open_streams(), 0U);
}

TEST_F(Http2Pair, AResetOfTheServerFailsBothEnds) {
  User& near = ask(get);
  User& far = serving(0);
  server->reset();
  EXPECT_TRUE(server->ended());
  EXPECT_TRUE(until([&] { return near.saw_failure && far.saw_failure; }));
}

}  // namespace
}  // namespace hallpass::http2::testing
