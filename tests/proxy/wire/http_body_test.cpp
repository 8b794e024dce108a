#include "proxy/wire/http_body.hpp"

#include <gtest/gtest.h>

#include "tests/proxy/wire/samples.hpp"

namespace hallpass::wire {
namespace {

using namespace std::string_literals;
using test::copy_chunked;
using Kind = Framing::Kind;

std::string repeated(std::string_view text, int times) {
  std::string out;
  for (int i = 0; i < times; ++i) out += text;
  return out;
}

TEST(Body, ThatIsAbsentIsDoneAtOnce) {
  for (BodyCopier copier : {BodyCopier(), BodyCopier({Kind::none, 0}, true), BodyCopier({Kind::length, 0}, false)}) {
    std::string out;
    EXPECT_TRUE(copier.done());
    EXPECT_EQ(copier.copy("next", out), 0U);
    EXPECT_EQ(out, "");
  }
}

TEST(Body, WithALengthStopsThere) {
  for (const bool write_chunks : {false, true}) {
    BodyCopier copier({Kind::length, 5}, write_chunks);
    std::string out;
    EXPECT_EQ(copier.copy("he", out), 2U);
    EXPECT_EQ(copier.copy("", out), 0U);
    EXPECT_FALSE(copier.done());
    EXPECT_EQ(copier.copy("lloGET", out), 3U);
    EXPECT_TRUE(copier.done());
    EXPECT_EQ(out, write_chunks ? "2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n" : "hello");
  }
}

TEST(Body, ThatWasGatheredGoesOnWhereverItIsFramed) {
  const std::string sent = "3\r\nabc\r\n4;x=y\r\ndefg\r\n0\r\nSum: 7\r\n\r\n";
  for (std::size_t gathered = 0; gathered <= sent.size(); ++gathered) {
    BodyCopier copier({Kind::chunked, 0}, true);
    copier.gather();
    std::string out = "head";
    ASSERT_TRUE(copier.copy(sent.substr(0, gathered), out));
    EXPECT_TRUE("headabcdefg"s.starts_with(out)) << out;
    copier.frame(out, 4);
    ASSERT_TRUE(copier.copy(sent.substr(gathered), out));
    EXPECT_TRUE(out.ends_with("\r\n0\r\nSum: 7\r\n\r\n")) << out;

    BodyCopier origin({Kind::chunked, 0}, false);
    std::string content;
    EXPECT_EQ(origin.copy(out.substr(4), content), out.size() - 4) << out;
    EXPECT_TRUE(origin.done());
    EXPECT_EQ(content, "abcdefg");
  }
}

TEST(Body, UntilCloseEndsOnlyThen) {
  BodyCopier copier({Kind::until_close, 0}, true);
  std::string out;
  EXPECT_EQ(copier.copy("0123456789abcdef", out), 16U);
  EXPECT_FALSE(copier.done());
  EXPECT_TRUE(copier.finish_at_close(out));
  EXPECT_EQ(out, "10\r\n0123456789abcdef\r\n0\r\n\r\n");
}

TEST(Body, ThatIsCutShortIsNotMadeToLookWhole) {
  for (const Framing framing : {Framing{Kind::length, 50}, Framing{Kind::chunked, 0}}) {
    BodyCopier copier(framing, true);
    std::string out;
    EXPECT_TRUE(copier.copy("1\r\na\r\n", out));
    const std::string before = out;
    EXPECT_FALSE(copier.finish_at_close(out));
    EXPECT_EQ(out, before);
  }
}

TEST(Body, LetsTheCallerMoveBytesThatPassUnchanged) {
  BodyCopier counted({Kind::length, 5'000'000'000}, false);
  counted.skip(1'000'000'000);
  EXPECT_EQ(counted.verbatim(), 4'000'000'000U);
  counted.skip(counted.verbatim());
  EXPECT_TRUE(counted.done());

  BodyCopier chunked({Kind::chunked, 0}, true);
  std::string out;
  EXPECT_EQ(chunked.verbatim(), 0U);
  EXPECT_TRUE(chunked.copy("A\r\nabc", out));
  EXPECT_EQ(chunked.verbatim(), 7U);
  chunked.skip(7);
  EXPECT_EQ(chunked.verbatim(), 0U);
  EXPECT_TRUE(chunked.copy("\r\n0\r\n\r\n", out));
  EXPECT_EQ(out, "a\r\nabc\r\n0\r\n\r\n");

  EXPECT_GT(BodyCopier({Kind::until_close, 0}, false).verbatim(), UINT32_MAX);
  EXPECT_EQ(BodyCopier({Kind::until_close, 0}, true).verbatim(), 0U);
  EXPECT_EQ(BodyCopier({Kind::length, 5}, true).verbatim(), 0U);
}

TEST(Chunks, AreWrittenAgainWithoutExtensionsOrPadding) {
  const std::string body = "002;a=\"b;c\"\r\nhi\r\n1 \r\n!\r\n00;end\r\n\r\n";
  const test::Copied copied = copy_chunked({body + "NEXT"}, true);
  EXPECT_TRUE(copied.done);
  EXPECT_EQ(copied.used, body.size());
  EXPECT_EQ(copied.output, "2\r\nhi\r\n1\r\n!\r\n0\r\n\r\n");
  EXPECT_EQ(copy_chunked({body}, false).output, "hi!");
}

TEST(Chunks, KeepOnlyHarmlessTrailers) {
  const std::string body =
      "0\r\ngrpc-status:0 \r\nContent-Length: 9\r\ntransfer-encoding: chunked\r\nHost: b.test\r\nAuthorization: k\r\n"
      "Proxy-Authorization: k\r\nSet-Cookie: c\r\nConnection: close\r\nHallpass-Reason: x\r\nDigest: d\r\n\r\n";
  EXPECT_EQ(copy_chunked({body}, true).output, "0\r\ngrpc-status: 0\r\nDigest: d\r\n\r\n");
  EXPECT_EQ(copy_chunked({body}, false).output, "");
}

TEST(Chunks, HoldTheLastOneBackUntilTheTrailersEnd) {
  EXPECT_EQ(copy_chunked({"1\r\na\r\n0\r\nA: b\r\n\r"}, true).output, "1\r\na\r\n");
}

TEST(Chunks, ThatAreMalformedOrEndlessNeverFinish) {
  const std::vector<std::string> faults = {"\r\n",
                                           "g\r\n",
                                           " 1\r\na\r\n",
                                           "+1\r\na\r\n",
                                           "-1\r\na\r\n",
                                           "0x1\r\na\r\n",
                                           "1 1\r\na\r\n",
                                           "1\na\r\n",
                                           "1\r\r\na\r\n",
                                           "1;a\nb\r\na\r\n",
                                           "1;a=\"\r\"\r\na\r\n",
                                           "1;\0\r\na\r\n"s,
                                           "1\r\nab\r\n",
                                           "1\r\na\n",
                                           "1\r\na",
                                           "8000000000000000\r\n",
                                           "10000000000000001\r\na\r\n",
                                           "0\r\n\n",
                                           "0\r\nA\r\n",
                                           "0\r\nA : b\r\n",
                                           "0\r\nA: b\r\n c: d\r\n",
                                           "0\r\nA: b\rc\r\n",
                                           "0\r\nGET http://a/ HTTP/1.1\r\n",
                                           std::string(5000, '0'),
                                           "1;" + std::string(5000, 'e') + "\r\na\r\n",
                                           repeated("1;" + std::string(1000, 'e') + "\r\na\r\n", 20),
                                           "0\r\n" + repeated("Host: dropped\r\n", 2000),
                                           "0\r\nA: " + std::string(20'000, 'b')};
  for (const std::string& fault : faults) {
    const std::string input = fault + "0\r\n\r\n";
    for (const std::size_t piece : {std::size_t{1}, input.size()}) {
      const test::Copied copied = copy_chunked(test::in_pieces_of(piece, input), true);
      EXPECT_TRUE(copied.failed && !copied.done) << fault.substr(0, 40);
      EXPECT_FALSE(copied.output.contains("0\r\n")) << fault.substr(0, 40);
    }
  }
}

TEST(Chunks, MayEachBeSignedIfTheContentOutweighsIt) {
  const std::string chunk = "400;chunk-signature=" + std::string(64, 'f') + "\r\n" + std::string(1024, 'a') + "\r\n";
  EXPECT_TRUE(copy_chunked({repeated(chunk, 1000), "0\r\n\r\n"}, false).done);
}

TEST(Chunks, StayRefusedAfterAFault) {
  BodyCopier copier({Kind::chunked, 0}, true);
  std::string out;
  EXPECT_FALSE(copier.copy("x\r\n", out));
  EXPECT_FALSE(copier.copy("0\r\n\r\n", out));
  EXPECT_FALSE(copier.finish_at_close(out));
  EXPECT_EQ(out, "");
}

}  // namespace
}  // namespace hallpass::wire
