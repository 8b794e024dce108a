#include "proxy/wire/dns_message.hpp"

#include <gtest/gtest.h>

#include <random>

namespace hallpass::wire::dns {
namespace {

using namespace std::string_literals;

std::string query_for(const std::string& labels, char type = 1) {
  return "\x12\x34\1\0\0\1\0\0\0\0\0\0"s + labels + "\0\0"s + type + "\0\1"s;
}

TEST(DnsMessage, AnAnswerEchoesTheQuestionAsSentAndLeavesOptionsOut) {
  const std::string message = query_for("\2Ok\4TEST") + "\0\0\x29\x10\0\0\0\0\0\0\0"s;
  const Query query = parse_query(message).value();
  EXPECT_EQ(query.name.value().text(), "ok.test");
  EXPECT_TRUE(query.wants_address);
  EXPECT_EQ(reply(query, Address::parse("198.18.0.9").value(), 10),
            "\x12\x34\x85\x80\0\1\0\1\0\0\0\0\2Ok\4TEST\0\0\1\0\1\xC0\x0C\0\1\0\1\0\0\0\x0A\0\4\xC6\x12\0\x09"s);
  EXPECT_EQ(reply(query, Code::no_such_name), "\x12\x34\x85\x83\0\1\0\0\0\0\0\0\2Ok\4TEST\0\0\1\0\1"s);
  EXPECT_FALSE(parse_query(query_for("\2ok\4test", 28)).value().wants_address);
}

TEST(DnsMessage, ANameThatCouldBeReadAsAnotherIsNoHost) {
  for (const std::string& labels : {"\7ok.test"s, "\3ok\0\4test"s, "\0011\0012\0013\0014"s, "\5[::1]"s, ""s}) {
    const std::string message = query_for(labels);
    const Query query = parse_query(message).value();
    EXPECT_EQ(query.fault, Code::ok);
    EXPECT_FALSE(query.name) << labels;
  }
}

TEST(DnsMessage, RefusesWhatIsNotOneWholeQuestion) {
  const std::string good = query_for("\2ok\4test");
  for (std::size_t size = 0; size < good.size(); ++size) {
    const auto query = parse_query(std::string_view(good).substr(0, size));
    EXPECT_TRUE(size < 12 ? !query : query.value().fault == Code::malformed) << size;
  }
  std::string long_name;
  for (int i = 0; i < 128; ++i) long_name += "\1x";
  for (const std::string& message :
       {query_for("\xC0\x0C"), query_for(long_name), std::string(good).replace(5, 1, "\2")}) {
    EXPECT_EQ(parse_query(message).value().fault, Code::malformed);
  }
  EXPECT_EQ(parse_query(std::string(good).replace(2, 1, "\x28")).value().fault, Code::not_implemented);
  EXPECT_FALSE(parse_query(std::string(good).replace(2, 1, "\x81")));
}

TEST(DnsMessage, ARefusalIsNeverLongerThanItsQueryNorItselfAnswered) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a failure must repeat.
  for (int round = 0; round < 20000; ++round) {
    std::string message = query_for("\3www\2ok\4test");
    for (int i = 0; i < 3; ++i) message[random() % message.size()] = static_cast<char>(random());
    const auto query = parse_query(message);
    if (!query) continue;
    const std::string refusal = reply(*query, Code::no_such_name);
    ASSERT_LE(refusal.size(), message.size());
    ASSERT_FALSE(parse_query(refusal));
  }
}

}  // namespace
}  // namespace hallpass::wire::dns
