#include "base/json/document.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace hallpass::strict {
namespace {

using testing::HasSubstr;

std::string fault_in(std::string_view text) {
  const auto document = Document::parse(text);
  return document ? "" : std::string(document.error());
}

TEST(StrictJson, ValuesKeepTheirTextKeysAndOrder) {
  const auto document = Document::parse(R"( {"b" : [ 1.5e3 , "x\"" , { } ] , "\u0061":null,"":true} )");
  const Value& root = document.value().root();
  ASSERT_EQ(root.items().size(), 3);
  EXPECT_EQ(root.items()[1].key(), "a");
  EXPECT_EQ(root.find("a")->type(), Type::null);
  EXPECT_EQ(root.find("")->type(), Type::boolean);
  const Value& list = *root.find("b");
  EXPECT_EQ(list.raw(), R"([ 1.5e3 , "x\"" , { } ])");
  EXPECT_EQ(list.items()[0].raw(), "1.5e3");
  EXPECT_EQ(list.items()[0].string(), std::nullopt);
  EXPECT_EQ(list.items()[1].string(), "x\"");
  EXPECT_EQ(list.items()[2].raw(), "{ }");
  EXPECT_EQ(list.find(""), nullptr);
  EXPECT_FALSE(document->ambiguous());
}

TEST(StrictJson, RefusesAllThatIsNotJson) {
  for (const char* text : {"",          " ",           "1 2",         "1,2",        "1],[2",
                           "[1",        "1]",          "{}{}",        "[1,]",       "[,]",
                           R"({"a":})", R"({"a":1,})", R"({"a"})",    R"(["a":1])", R"({"a":"b":"c"})",
                           "{1:2}",     "01",          "-",           "1.",         ".5",
                           "1e",        "+1",          "NaN",         "tru",        "nulll",
                           "'a'",       R"(1"a")",     R"("a"1)",     R"("a)",      R"("\x")",
                           R"("\\\x")", R"("\u12g4")", R"("\u+123")", R"("\u12")",  "\"\t\"",
                           "[1\f]",     "/**/1"}) {
    EXPECT_THAT(fault_in(text), HasSubstr("not valid JSON")) << text;
  }
  EXPECT_THAT(fault_in("\"\xc0\xaf\""), HasSubstr("UTF-8"));
  EXPECT_THAT(fault_in("\xef\xbb\xbf{}"), HasSubstr("byte order mark"));
}

TEST(StrictJson, ChecksAnEscapeWhereverItLies) {
  for (std::size_t gap = 0; gap < 140; ++gap) {
    const std::string start = '"' + std::string(gap, 'a');
    EXPECT_EQ(fault_in(start + R"(\\q\u00e9")"), "") << gap;
    EXPECT_NE(fault_in(start + R"(\q")"), "") << gap;
    EXPECT_EQ(fault_in('"' + std::string(gap, '\\') + "q\"").empty(), gap % 2 == 0) << gap;
  }
}

TEST(StrictJson, TakesNumbersOfAnySize) {
  EXPECT_EQ(fault_in("[1e99999999999999999999,-0,0.1E-400," + std::string(5000, '9') + "]"), "");
}

TEST(StrictJson, RefusesARepeatedKeyInAnySpellingAndPlace) {
  EXPECT_THAT(fault_in(R"([{"x":{"a":1,"b":2,"\u0061":3}}])"), HasSubstr("twice"));
  EXPECT_THAT(fault_in(R"({"😀":1,"\ud83d\ude00":2})"), HasSubstr("twice"));
  EXPECT_EQ(fault_in(R"([{"a":{"a":1},"A":2},{"a":3}])"), "");
  std::string wide = "{";
  for (int key = 0; key < 2000; ++key) wide += '"' + std::to_string(key) + "\":0,";
  EXPECT_EQ(fault_in(wide + R"("x":0})"), "");
  EXPECT_THAT(fault_in(wide + R"("777":0})"), HasSubstr("twice"));
}

TEST(StrictJson, ALoneSurrogateIsAValueOfItsOwnAndNoKey) {
  const auto document = Document::parse(R"(["\ud83d","\ud83d\u0041","\ud83d\ude00\n\/"])");
  const auto items = document.value().root().items();
  EXPECT_EQ(items[0].string(), "\xed\xa0\xbd");
  EXPECT_EQ(items[1].string(), "\xed\xa0\xbd\x41");
  EXPECT_EQ(items[2].string(), "😀\n/");
  EXPECT_THAT(fault_in(R"({"\ud83d":1})"), HasSubstr("surrogate"));
}

TEST(StrictJson, AKeyThatAnOriginCouldTakeForTheWantedOneIsAmbiguous) {
  const auto is_ambiguous = [](const std::string& key, std::string_view wanted) {
    const std::string text = "{\"" + key + "\":1}";
    const auto document = Document::parse(text);
    EXPECT_EQ(document.value().root().find(wanted), nullptr);
    return document->ambiguous();
  };
  for (const char* key : {"Task", "ta\\u017fk", "tas\\u212a", "task\\u0000x"}) EXPECT_TRUE(is_ambiguous(key, "task"));
  for (const char* key : {"tasks", "tas", "t\\u0000ask", "täsk"}) EXPECT_FALSE(is_ambiguous(key, "task"));
  EXPECT_TRUE(is_ambiguous("É", "é"));
  EXPECT_FALSE(is_ambiguous("名", "所"));
}

TEST(StrictJson, BoundsDepthAndValues) {
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(fault_in(nested(max_depth)), "");
  EXPECT_THAT(fault_in(nested(max_depth + 1)), HasSubstr("nested"));
  EXPECT_THAT(fault_in(nested(1'000'000)), HasSubstr("nested"));
  std::string many(2 * max_values + 1, '0');
  for (std::size_t at = 0; at < many.size(); at += 2) many[at] = ',';
  many.front() = '[';
  many.back() = ']';
  EXPECT_THAT(fault_in(many), HasSubstr("values"));
  // Tokens are counted before they are indexed, and only outside strings.
  const std::string commas(6 * max_values, ',');
  EXPECT_THAT(fault_in(commas), HasSubstr("values"));
  EXPECT_THAT(fault_in("\\\"" + commas), HasSubstr("values"));
  EXPECT_EQ(fault_in("\"\\\"" + commas + "\""), "");
}

}  // namespace
}  // namespace hallpass::strict
