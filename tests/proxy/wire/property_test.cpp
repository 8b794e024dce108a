#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <functional>
#include <sstream>

#include "proxy/wire/http_forward.hpp"
#include "tests/proxy/wire/samples.hpp"

namespace hallpass::wire {
namespace {

using namespace std::string_view_literals;

void check(const std::function<void()>& property, int cases = 300) {
  rc::detail::TestParams params;
  params.seed = 9112;
  params.maxSuccess = cases;
  const auto result = rc::detail::checkTestable([&] { property(); }, rc::detail::TestMetadata(), params);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << message.str();
}

std::size_t below(std::size_t end) { return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, end)); }

std::string one_of(std::initializer_list<const char*> choices) { return choices.begin()[below(choices.size())]; }

std::string text_of(std::string_view alphabet, std::size_t min_size, std::size_t max_size) {
  std::string text(min_size + below(max_size - min_size + 1), '\0');
  for (char& c : text) c = alphabet[below(alphabet.size())];
  return text;
}

/// Inserts, overwrites or removes a few bytes, favouring those that mean something to a parser.
std::string damaged(std::string text) {
  for (std::size_t edits = below(3); edits > 0 && !text.empty(); --edits) {
    const std::size_t at = below(text.size());
    const std::size_t removed = below(2);
    text.replace(at, removed, text_of("\r\n \t:;,015af#@\0\x01\xff"sv, 0, 1));
  }
  return text;
}

std::string any_request() {
  std::string text = one_of({"", "\r\n"});
  text += one_of({"GET", "POST", "M-SEARCH"});
  text += one_of({" http://a.test", " http://B.test:8080", " http://[2001:db8::1]"});
  text += "/" + text_of("ab/.%2?=@\xe9", 0, 8);
  text += one_of({" HTTP/1.1\r\n", " HTTP/1.1\r\n", " HTTP/1.0\r\n"});
  for (std::size_t fields = below(5); fields > 0; --fields) {
    text += one_of({"Host: c.test", "Content-Length: 12", "Transfer-Encoding: chunked", "X-Hop: 1", "TE: trailers",
                    "Connection: x-hop, content-length", "Connection: upgrade\r\nUpgrade: websocket",
                    "Proxy-Authorization: Bearer hp_x", "Expect: 100-continue", "Kept:  a\tb\xff "});
    text += "\r\n";
  }
  return text + "\r\n";
}

struct ChunkedBody {
  std::string content;
  std::string text;
};

ChunkedBody any_chunked_body() {
  ChunkedBody body;
  for (std::size_t chunks = below(4); chunks > 0; --chunks) {
    const std::string content = text_of("0a;\r\n\0"sv, 1, 20);
    body.content += content;
    body.text += one_of({"", "00"}) + fmt::format("{:X}", content.size());
    body.text += one_of({"", ";a", " ; a=\"b c\""}) + "\r\n" + content + "\r\n";
  }
  body.text += "0\r\n" + one_of({"", "A: b\r\n", "Host: b.test\r\nA:\r\n"}) + "\r\n";
  return body;
}

std::string any_client_hello(const std::string& name) {
  const auto other_extension = [] {
    const std::size_t type = 1 + below(65535);
    return test::extension(type, text_of("\0\x01\x16\x03"sv, 0, 12));
  };
  std::string extensions = other_extension();
  extensions += test::server_name_extension({name});
  extensions += other_extension();
  return test::in_records(test::client_hello(extensions), 1 + below(150));
}

TEST(Property, AHeadEndsAtTheSamePlaceWhereverItIsSplit) {
  check([] {
    const std::string text = damaged(any_request()) + "rest";
    const std::string_view input = text;
    const std::size_t limit = 20 + below(300);
    const auto whole = head_length(input, 0, limit);
    RC_ASSERT(bool(test::head_length_in(test::in_pieces_of(1, input), limit) == whole));
    for (std::size_t at = 0; at <= input.size(); ++at) {
      RC_ASSERT(bool(test::head_length_in({input.substr(0, at), input.substr(at)}, limit) == whole));
    }
  });
}

TEST(Property, AForwardedRequestParsesBackToTheSameRequest) {
  int forwarded_count = 0;
  const auto property = [&] {
    const std::string text = damaged(any_request());
    RequestHead sent;
    if (!parse_request_head(text, sent)) return;
    const auto target = proxy_target(sent);
    if (!target) return;
    ++forwarded_count;

    std::string forwarded;
    append_forwarded_request(forwarded, sent, *target);
    RequestHead received;
    RC_ASSERT(head_length(forwarded, 0, max_head_size).value_or(0) == forwarded.size());
    RC_ASSERT(parse_request_head(forwarded, received).has_value());
    RC_ASSERT(bool(Destination::parse(received.find("host").value_or(""), 80) == target->destination));
    RC_ASSERT(bool(received.method == sent.method && received.target.ends_with(target->path)));
    RC_ASSERT(bool(received.framing.kind == sent.framing.kind && received.framing.length == sent.framing.length));
    RC_ASSERT(bool(received.websocket == sent.websocket && received.find("kept") == sent.find("kept")));
    RC_ASSERT(!received.find("proxy-authorization").has_value());
  };
  check(property, 2000);
  EXPECT_GT(forwarded_count, 500);
}

TEST(Property, AChunkedBodyGivesItsContentWhereverItIsSplit) {
  check([] {
    const ChunkedBody body = any_chunked_body();
    const std::string text = body.text + "GET";
    const std::string_view input = text;
    const test::Copied expected{body.content, body.text.size(), true, false};
    for (std::size_t at = 0; at <= input.size(); ++at) {
      RC_ASSERT(bool(test::copy_chunked({input.substr(0, at), input.substr(at)}, false) == expected));
    }
  });
}

TEST(Property, WhateverChunksComeInTheNextReaderFindsTheSameEnd) {
  const auto property = [] {
    const std::string input = damaged(any_chunked_body().text);
    const test::Copied first = test::copy_chunked({input}, true);
    RC_ASSERT(bool(test::copy_chunked(test::in_pieces_of(1, input), true) == first));
    const test::Copied second = test::copy_chunked({first.output}, true);
    RC_ASSERT(bool(second == test::Copied{first.output, first.output.size(), first.done, false}));
  };
  check(property, 1000);
}

TEST(Property, AClientHelloGivesItsNameWhereverItIsSplit) {
  check([] {
    const std::string name = text_of("abc", 1, 8) + ".test";
    const std::string hello = any_client_hello(name);
    RC_ASSERT(test::outcome(sniff_opening(hello)) == name);
    for (std::size_t size = 0; size < hello.size(); ++size) {
      const std::size_t needs = sniff_opening(std::string_view(hello).substr(0, size)).needs;
      RC_ASSERT(bool(needs > size && needs <= hello.size()));
    }
  });
}

TEST(Property, ADamagedClientHelloIsNeverReadDifferentlyForTrickling) {
  const auto property = [] {
    const std::string hello = damaged(any_client_hello("a.test"));
    const std::string whole = test::outcome(sniff_opening(hello));
    const std::string trickled = test::outcome(test::sniff_trickling(hello).sniffed);
    // A fault may lie in bytes that the trickling reader is still waiting to be shown.
    RC_ASSERT(bool(trickled == whole || (trickled == "undecided" && whole == "unreadable")));
  };
  check(property, 1000);
}

}  // namespace
}  // namespace hallpass::wire
