#include "proxy/actions/reader.hpp"

#include <algorithm>

#include "base/text/escape.hpp"
#include "proxy/actions/charset.hpp"
#include "proxy/actions/model/call.hpp"
#include "proxy/actions/model/form.hpp"
#include "proxy/actions/model/route.hpp"
#include "proxy/actions/model/usage.hpp"
#include "proxy/wire/http_syntax.hpp"

// Requests to model APIs: how their bodies are read, how they are refused, and what they cost.
namespace hallpass::actions {
namespace model {
namespace {

/// Whether an origin that heeds this Content-Type reads the body as JSON in UTF-8, or not at all.
bool reads_as_json(std::string_view content_type, std::string_view content) {
  const std::string type = lexical::lowered(content_type);
  const Charset charset = charset_of(type);
  const auto is_ascii = [](unsigned char c) { return c < 0x80; };
  if (charset == Charset::other || (charset == Charset::ascii_only && !std::ranges::all_of(content, is_ascii)))
    return false;
  // `curl -d` calls its JSON a form.
  if (type.contains("urlencoded")) return !content.contains('&');
  return !type.contains("multipart") && !type.contains("proto") && !type.contains("grpc");
}

bool is_openai(std::string_view authority) {
  const std::string host = lexical::lowered(authority.substr(0, authority.find(':')));
  return host == "api.openai.com" || host.ends_with(".api.openai.com") || host == "chatgpt.com";
}

std::string error_for(Vendor vendor, std::string_view reason, const std::string& message) {
  switch (vendor) {
    case Vendor::anthropic:
      return R"({"type":"error","error":{"type":"permission_error","message":")" + message + "\"}}";
    case Vendor::google:
      return R"({"error":{"code":403,"status":"PERMISSION_DENIED","message":")" + message + "\"}}";
    case Vendor::amazon:
      return R"({"message":")" + message + "\"}";
    case Vendor::openai:
      break;
  }
  return R"({"error":{"type":"permission_error","param":null,"code":")" + std::string(reason) + R"(","message":")" +
         message + "\"}}";
}

class ModelReader final : public Reader {
 public:
  ModelReader(const wire::RequestHead& head, Route route) : head_(head), route_(std::move(route)) {}

  Outcome read(std::string_view content, bool whole) override {
    if (!route_.fault.empty()) return std::unexpected(route_.fault);
    if (route_.work == Work::serves) return Found{.actions = {{Verb::model_use}}};
    if (!whole) return std::nullopt;

    ActionList actions(is_openai(head_.find("Host").value_or("")));
    if (!route_.model.empty()) actions.use(route_.model);
    const Estimate estimate = read_body(content, actions);
    const bool asks_a_model = actions.names_model() || route_.work != Work::keeps;
    if (asks_a_model && !actions.names_model()) actions.use(default_model);
    if (!actions.fault().empty()) return std::unexpected(actions.fault());

    Found found{.actions = actions.take()};
    if (asks_a_model && route_.work != Work::counts) found.model_tokens = estimate.input;
    if (route_.work == Work::generates) {
      found.model_tokens += estimate.stated_output + estimate.assumed_output;
      found.assumed_tokens = estimate.assumed_output;
    }
    input_ = estimate.input;
    reserved_ = found.model_tokens;
    return found;
  }

  std::optional<wire::LocalReply> refusal(const Refused& refused) const override {
    std::string message = "hallpass: " + std::string(name(refused.reason)) + ": ";
    append_escaped(message, refused.sentence);
    if (refused.reason == Reason::action_unreadable && !refused.sentence.contains("model:tool")) {
      message +=
          " It passes unread with a rule for the host and 'model:tool HOST' without a name, unless the grant has "
          "max_model_tokens or a rule on actions that denies or asks.";
    }
    // Codex turns to HTTP at once after a 426, and after any other status only when it has tried for a while.
    const bool wants_http = head_.websocket && refused.reason == Reason::action_unreadable;
    wire::LocalReply reply{.status = wants_http ? 426 : 403,
                           .content_type = "application/json",
                           .body = error_for(route_.vendor, name(refused.reason), message),
                           .fields = {{"X-Should-Retry", "false"}}};
    if (route_.vendor == Vendor::amazon) reply.fields.emplace_back("X-Amzn-ErrorType", "AccessDeniedException");
    return reply;
  }

  Following following() const override { return reserved_ > 0 ? Following::watches : Following::none; }

  wire::ContentFilter* follow(const wire::ReplyHead& reply, const Oversight& oversight) override {
    if (reply.status / 100 != 2) {
      oversight.settle(0);
      return nullptr;
    }
    using enum UsageWatch::Format;
    const std::string type = lexical::lowered(reply.find("Content-Type").value_or(""));
    // Speech is the sender's to shape, and could hold anything.
    if (route_.work == Work::digests && !type.contains("json") && !type.contains("event-stream")) return nullptr;
    const auto format = type.contains("amazon.eventstream") ? amazon_frames
                        : type.contains("event-stream")     ? events
                                                            : json;
    const UsageWatch::Call call{.reserved = reserved_, .input = input_, .is_budgeted = oversight.has_token_budget()};
    return &watch_.emplace(format, call, oversight.settle);
  }

  std::size_t held() const override { return sizeof *this + (watch_ ? watch_->held() : 0); }

 private:
  Estimate read_body(std::string_view content, ActionList& actions) const {
    const auto is_type = [](const wire::Field& field) { return wire::equals_any_case(field.name, "Content-Type"); };
    if (std::ranges::count_if(head_.fields, is_type) > 1) actions.fail("It has more than one Content-Type.");
    const std::string_view type = head_.find("Content-Type").value_or("");
    if (route_.work == Work::digests && wire::starts_with_any_case(type, "multipart/")) {
      return read_form(type, content, actions);
    }
    if (!reads_as_json(type, content)) actions.fail("A call to a model must be sent as application/json, in UTF-8.");
    const auto document = strict::Document::parse(content.empty() ? "{}" : content);
    if (!document || document->root().type() != strict::Type::object) {
      actions.fail(document ? "A call to a model must be a JSON object." : document.error());
      return {};
    }
    const Estimate estimate = read_call(document->root(), actions);
    // The walk has counted these in any letter case, but not every origin does.
    for (const std::string_view key : {"model", "tools", "max_tokens"}) document->root().find(key);
    if (document->ambiguous()) actions.fail("A key in the JSON differs from one of the API's only in letter case.");
    return estimate;
  }

  const wire::RequestHead& head_;
  Route route_;
  std::uint64_t reserved_ = 0;
  std::uint64_t input_ = 0;
  std::optional<UsageWatch> watch_;
};

}  // namespace
}  // namespace model

std::unique_ptr<Reader> read_model(const Message& message) {
  std::optional<model::Route> route = model::find_route(message);
  return route ? std::make_unique<model::ModelReader>(message.head, std::move(*route)) : nullptr;
}

}  // namespace hallpass::actions
