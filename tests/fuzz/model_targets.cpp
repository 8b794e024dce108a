#include <algorithm>

#include "base/json/document.hpp"
#include "proxy/actions/model/usage.hpp"
#include "proxy/actions/reader.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

/// The actions' texts, or nothing if the request is unreadable.
std::optional<Texts> model_actions(std::string_view target, std::string_view type, std::string_view body) {
  wire::RequestHead head;
  head.method = "POST";
  head.fields.push_back({"Content-Type", type});
  head.framing.kind = wire::Framing::Kind::chunked;
  const std::string_view path = take_until(target, '?');
  const actions::Message message{head, path, target};
  const auto reader = actions::read_model(message);
  if (!reader) return Texts();
  const actions::Outcome outcome = reader->read(body, true);
  const auto refusal = reader->refusal({Reason::quota_exceeded, "\"No.\""});
  require(refusal && strict::Document::parse(refusal->body).has_value(), "a refusal is JSON");
  if (!outcome) return std::nullopt;
  require(outcome->has_value(), "a whole request has an outcome");
  const actions::Found& found = **outcome;
  require(found.actions.size() <= max_actions, "the actions are bounded");
  require(found.model_tokens < std::uint64_t{1} << 42, "a reservation is bounded");
  require(found.assumed_tokens == 0 || found.assumed_tokens < found.model_tokens, "no call is for nothing");
  Texts texts;
  for (const Action& action : found.actions) {
    require(!action.name.empty() && action.name.size() <= max_action_name, "a name is there, and bounded");
    require(action.arguments.empty() || strict::Document::parse(action.arguments).has_value(), "arguments are JSON");
    texts.push_back(action.text());
  }
  return texts;
}

/// The input is "target|type|body".
void model_request(std::string_view input) {
  const std::string_view target = take_until(input, '|');
  const std::string_view type = take_until(input, '|');
  const auto found = model_actions(target, type, input);
  if (!target.contains('?') && target.ends_with("/v1/messages")) require(found != Texts(), "a call is never foreign");
}

void model_body(std::string_view input) {
  const auto alone = model_actions("/v1/messages", "application/json", input);
  if (!alone || input.empty()) return;
  const auto has = [](const Texts& texts, const std::string& text) { return std::ranges::count(texts, text) > 0; };
  const auto document = strict::Document::parse(input);
  require(document.has_value(), "what is read is strict JSON");
  if (const strict::Value* model = document->root().find("model")) {
    const std::string name = model->string().value_or("");
    require(name.empty() || name.starts_with("models/") || has(*alone, "model:use=" + name), "the model is named");
  }
  const std::string batch = R"({"requests":[{"params":)" + std::string(input) + "}]}";
  const auto batched = model_actions("/v1/messages/batches", "application/json", batch);
  require(!batched || batched == alone, "a batch hides nothing");
}

/// The first byte chooses the format.
void model_usage(std::string_view input) {
  using actions::model::UsageWatch;
  if (input.empty()) return;
  const auto format = static_cast<UsageWatch::Format>(static_cast<unsigned char>(input.front()) % 3);
  input.remove_prefix(1);
  const auto told_by = [&](const Pieces& pieces) {
    std::vector<std::uint64_t> told;
    const std::function<void(std::uint64_t)> settle = [&](std::uint64_t cost) { told.push_back(cost); };
    UsageWatch watch(format, {.reserved = 100}, settle);
    std::string out;
    for (const std::string_view piece : pieces) require(watch.pass(piece, out).has_value(), "a reply is never stopped");
    require(out == input && watch.finish(out, out).has_value() && out == input, "a reply passes unchanged, at once");
    require(watch.held() < std::size_t{512} * 1024, "what it keeps is bounded");
    require(std::ranges::is_sorted(told), "a cost only rises");
    return told;
  };
  require(told_by({input}) == told_by(in_pieces(input)), "the pieces do not matter");
}

}  // namespace

Targets model_targets() {
  using namespace std::string_literals;
  const std::string call =
      R"({"model":"m","max_tokens":9,"n":2,"tools":[{"type":"web_search","model":"b"},{"google_search":{}}],)"
      R"("messages":[{"content":[{"type":"image","source":{"url":"https://a.test"}},{"data":"AA"}]}]})";
  const std::string form = "--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nw\r\n--b--";
  return {
      {"model_request",
       model_request,
       {"/v1/messages?beta=true|application/json|" + call, "/v1beta/models/g:generateContent||{}",
        "/model/a%3A0/invoke||{}", "/openai/deployments/d/chat/completions||{}",
        "/v1/audio/x|multipart/form-data; boundary=b|" + form},
       {"/batches", "/cancel", "%2f", ";", "; filename=\"", "Content-Type:", "charset="}},
      {"model_body",
       model_body,
       {call, R"({"model":"m","prompt":{"id":"p","variables":{}},"fallbacks":[{"model":"b"}],"requests":[{}]})"},
       {"\"mcp_servers\":", "\"definition\":", "\"namespace\"", "\"input\":", "\"fileUri\":", "\"data:", "\\u017f"}},
      {"model_usage",
       model_usage,
       {R"(0[{"usageMetadata":{"totalTokenCount":8}},{"usage":{"iterations":[{"input_tokens":700}]}}])",
        "1data: {\"message\":{\"usage\":{\"input_tokens\":1}}}\n\ndata: {\"usage\":{}}\r\n\r\ndata: [DONE]\n\n",
        "2\0\0\0\x2b\0\0\0\0crc!{\"usage\":{\"inputTokens\":3}}crc!"s},
       {"\"response\":", "\"error\":{", "\"bytes\":", "\"output_tokens\":"}}};
}

}  // namespace hallpass::fuzz
