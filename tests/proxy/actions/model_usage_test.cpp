#include "base/text/encodings.hpp"
#include "tests/proxy/actions/requests.hpp"

namespace hallpass::actions::model_usage_test {
namespace {

constexpr std::string_view json = "application/json";
constexpr std::string_view events = "text/event-stream; charset=utf-8";
constexpr std::int64_t unsettled = -1;

/// What a call that reserved about 1,000 is said to cost, with its reply in pieces of this size.
std::int64_t cost_in(std::size_t size, std::string_view type, std::string_view body, bool ends) {
  Sent sent(Protocol::model, "POST /v1/messages", "Transfer-Encoding: chunked\r\n");
  sent.actions(R"({"max_tokens":1000})");
  std::int64_t cost = unsettled;
  const Oversight oversight{.settle = [&](std::uint64_t tokens) { cost = static_cast<std::int64_t>(tokens); }};
  wire::ReplyHead head;
  head.status = 200;
  head.fields.push_back({"Content-Type", type});
  wire::ContentFilter* filter = sent.reader->follow(head, oversight);
  std::string out;
  for (std::size_t at = 0; at < body.size(); at += size) {
    EXPECT_TRUE(filter->pass(body.substr(at, size), out));
    EXPECT_EQ(out.size(), std::min(at + size, body.size())) << "nothing is held back";
  }
  EXPECT_LT(sent.reader->held(), 300'000U);
  EXPECT_TRUE(!ends || filter->finish(out, out));
  EXPECT_TRUE(out == body);
  return cost;
}

std::int64_t cost(std::string_view type, std::string_view body, bool ends = true) {
  const std::int64_t whole = cost_in(body.size(), type, body, ends);
  EXPECT_EQ(cost_in(body.size() > 100'000 ? 4099 : 1, type, body, ends), whole);
  return whole;
}

const std::string start = R"({"type":"message_start","message":{"usage":{"input_tokens":10,"output_tokens":1}}})";
const std::string delta = R"({"type":"message_delta","delta":{},"usage":{"output_tokens":25}})";

std::string event(const std::string& data, const std::string& end = "\n") {
  return "event: e" + end + "data: " + data + end + end;
}

TEST(ModelUsage, OfEachVendorsJson) {
  EXPECT_EQ(cost(json, R"({"usage": {"input_tokens":1, "cache_creation_input_tokens":20, "cache_read_input_tokens":300,
                           "cache_creation":{"input_tokens":20}, "output_tokens":4000}})"),
            4321);
  EXPECT_EQ(cost(json, R"({"usage":{"input_tokens":1,"iterations":[{"input_tokens":70},{"input_tokens":1}]}})"), 71);
  EXPECT_EQ(
      cost(json, R"({"usage":{"prompt_tokens":5,"completion_tokens":6,"prompt_tokens_details":{"cached_tokens":4}}})"),
      11);
  EXPECT_EQ(cost(json, R"({"usage":{"prompt_tokens":5,"completion_tokens":6,"total_tokens":90}})"), 90);
  EXPECT_EQ(cost(json, R"([{"usageMetadata":{"promptTokenCount":5}},
                           {"usageMetadata":{"promptTokenCount":5,"candidatesTokenCount":2,"thoughtsTokenCount":30}}])"),
            37);
  EXPECT_EQ(cost(json, R"({"status":"queued","usage":null})"), unsettled);
}

TEST(ModelUsage, NothingThatAModelWritesPassesForIt) {
  EXPECT_EQ(cost(json, R"({"content":[{"input":{"usage":{"input_tokens":1}}}],"metadata":{"usage":{"input_tokens":1}},
                           "text":"\\\",\"usage\":{\"input_tokens\":1}","b":"usage","c":{"input_tokens":1},
                           "message":[{"usage":{"input_tokens":1}}],"usage and a long tail":{"input_tokens":1}})"),
            unsettled);
  EXPECT_EQ(cost(events, event(start) + event(R"({"text":"\n\ndata: [DONE]"})"), false), unsettled);
}

TEST(ModelUsage, AStreamIsSettledAtItsLastEvent) {
  for (const char* end : {"\n", "\r\n", "\r"}) {
    EXPECT_EQ(cost(events, ": {\"" + std::string(end) + end + event(start, end) + event(delta, end), false), 35);
  }
  EXPECT_EQ(
      cost(events, event(R"({"response":{"usage":null}})") + event(R"({"response":{"usage":{"total_tokens":8}}})"),
           false),
      8);
  EXPECT_EQ(cost(events, event(R"({"usage":{"total_tokens":8}})") + event("[DONE]"), false), 8);
  EXPECT_EQ(cost(events, event(R"({"usageMetadata":{"totalTokenCount":8}})")), 8);
  EXPECT_EQ(cost(events, event(R"({"type":"error","error":{"type":"overloaded_error"}})")), 0);
}

TEST(ModelUsage, AStreamThatIsCutOrSilentCostsAtLeastItsReservation) {
  EXPECT_EQ(cost(events, event(start), false), unsettled);
  EXPECT_EQ(cost(events, event(R"({"response":{"usageMetadata":{"totalTokenCount":8}}})"), false), unsettled);
  EXPECT_EQ(cost(events, event(R"({"message":{"usage":{"input_tokens":5000}}})"), false), 5000);
  EXPECT_EQ(cost(events, event(R"({"choices":[{"delta":{"content":"a"}}]})") + event("[DONE]")), unsettled);
  EXPECT_EQ(cost(events, event(R"({"choices":[]})") + event(R"({"error":{}})")), unsettled);
}

TEST(ModelUsage, AnAnswerWithoutUsageCostsItsText) {
  std::string stream;
  for (int i = 0; i < 3000; ++i) stream += event(R"({"id":"chatcmpl-1","choices":[{"delta":{"content":" word"}}]})");
  EXPECT_EQ(cost(events, stream + event("[DONE]"), false), 3005);
  EXPECT_EQ(cost(events, stream, false), 2999);
  EXPECT_EQ(cost(events, stream + event(R"({"usage":{"total_tokens":3002}})")), 3002);
  EXPECT_EQ(cost(json, R"({"choices":[{"text":")" + std::string(8000, 'a') + R"("}]})"), 2005);
}

TEST(ModelUsage, ALargeReplyIsNotKept) {
  const std::string large = '"' + std::string(1 << 20, 'a') + '"';
  EXPECT_EQ(cost(events, event(R"({"response":{"output":)" + large + R"(,"usage":{"total_tokens":8}}})")), 8);
  EXPECT_EQ(cost(json, R"({"usage":{"note":)" + large + R"(,"total_tokens":8}})"), unsettled);
}

TEST(ModelUsage, OfBedrocksFrames) {
  const auto frame = [](const std::string& payload) {
    std::string prelude(12, '\0');
    for (std::size_t i = 0; i < 4; ++i) prelude[3 - i] = static_cast<char>((payload.size() + 19) >> (8 * i));
    prelude[7] = 3;
    return prelude + "{\"{" + payload + "\"\"{{";
  };
  const auto wrapped = [&](const std::string& data) { return frame(R"({"bytes":")" + to_base64(data) + "\"}"); };
  constexpr std::string_view type = "application/vnd.amazon.eventstream";
  EXPECT_EQ(cost(type, wrapped(start) + frame(std::string(70'000, '{')) + wrapped(delta)), 35);
  EXPECT_EQ(cost(type, frame(R"({"usage":{"inputTokens":3,"outputTokens":4}})")), 7);
}

TEST(ModelUsage, AnErrorCostsNothing) {
  Sent sent(Protocol::model, "POST /v1/messages");
  sent.actions();
  std::optional<std::uint64_t> told;
  wire::ReplyHead head;
  head.status = 529;
  EXPECT_EQ(sent.reader->follow(head, {.settle = [&](std::uint64_t tokens) { told = tokens; }}), nullptr);
  EXPECT_EQ(told, 0U);
}

}  // namespace
}  // namespace hallpass::actions::model_usage_test
