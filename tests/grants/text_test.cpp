#include <gtest/gtest.h>

#include "base/sha256.hpp"
#include "base/text/encodings.hpp"
#include "base/text/escape.hpp"
#include "base/text/terminal.hpp"
#include "base/text/url.hpp"

namespace hallpass {
namespace {

TEST(Base64, HasOneStrictSpelling) {
  // RFC 4648, section 10.
  for (const auto& [bytes, text] : {std::pair{"", ""}, {"f", "Zg=="}, {"fo", "Zm8="}, {"foobar", "Zm9vYmFy"}}) {
    EXPECT_EQ(to_base64(bytes), text);
    EXPECT_EQ(from_base64(text), bytes);
  }
  for (const char* loose : {"Zg", "Zg=", "Zh=="}) {
    EXPECT_FALSE(from_base64(loose)) << loose;
    EXPECT_EQ(from_loose_base64(loose), "f") << loose;
  }
  for (const char* broken : {"Z", "Zg===", "Zg==Zg==", " Zm9v", "Zm9v\n", "Zm-_", "Zm9\xC3"}) {
    EXPECT_FALSE(from_loose_base64(broken)) << broken;
  }
}

TEST(Sha256, HashesThePrefixFirst) {
  const std::array<unsigned char, 1> prefix{'a'};
  // FIPS 180-2, appendix B.1.
  EXPECT_EQ(to_hex(sha256(prefix, "bc")), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Url, PercentDecodingNeedsTwoDigitsAndKeepsAPlus) {
  EXPECT_EQ(percent_decoded("a+%2b%2F@\\\xC3%00"), std::string("a++/@\\\xC3\0", 8));
  EXPECT_EQ(percent_decoded(""), "");
  for (const char* broken : {"%", "a%", "%4", "a%4", "%41%", "%41%4", "%zz", "%4z", "%-1", "%%41"}) {
    EXPECT_FALSE(percent_decoded(broken)) << broken;
  }
}

TEST(Url, AHostMayStartLikeAnAddress) {
  const UrlParts parts = split_url("HTTP://u:p@ss@10.0.0.1.example.com:8080/a@b");
  EXPECT_EQ(parts.scheme, "http");
  EXPECT_EQ(parts.credentials, "u:p@ss");
  EXPECT_EQ(parts.authority, "10.0.0.1.example.com:8080");
  EXPECT_EQ(parts.path, "/a@b");
}

TEST(Utf8, ABrokenCharacterCostsOnlyItsOwnBytes) {
  const std::string text = "\u00E9\xE2\x82\"\xC0\xAF\xED\xA0\x80\U0001F600\xF0";
  EXPECT_EQ(printable(text), "\u00E9\\xe2\\x82\"\\xc0\\xaf\\xed\\xa0\\x80\U0001F600\\xf0");
  std::string escaped;
  append_escaped(escaped, text);
  EXPECT_EQ(escaped, "\u00E9\\ufffd\\ufffd\\\"\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\U0001F600\\ufffd");
}

}  // namespace
}  // namespace hallpass
