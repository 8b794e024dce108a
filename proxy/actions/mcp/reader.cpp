#include "proxy/actions/reader.hpp"

#include <algorithm>

#include "base/json/document.hpp"
#include "base/text/escape.hpp"
#include "proxy/actions/charset.hpp"
#include "proxy/actions/mcp/fields.hpp"
#include "proxy/actions/mcp/lists.hpp"
#include "proxy/actions/mcp/message.hpp"
#include "proxy/wire/http_syntax.hpp"

// MCP over HTTP: which requests are of it, and how they are refused.
namespace hallpass::actions {
namespace mcp {
namespace {

constexpr std::size_t longest_echoed_id = 256;

/// The values of all fields of that name, in lower case.
std::string joined_field(const wire::Head& head, std::string_view name) {
  std::string values;
  for (const wire::Field& field : head.fields) {
    if (wire::equals_any_case(field.name, name)) values.append(lexical::lowered(field.value)).append(";");
  }
  return values;
}

bool takes_events(const wire::Head& head) { return joined_field(head, "accept").contains("text/event-stream"); }

/// Whether the head says that it is MCP. Clients also send Mcp-Protocol-Version to OAuth's endpoints.
bool is_declared(const Message& message) {
  const auto is_mark = [](const wire::Field& field) {
    return wire::starts_with_any_case(field.name, "mcp-") && !wire::equals_any_case(field.name, "mcp-protocol-version");
  };
  const bool is_usual_path = message.path.ends_with("/mcp") || message.path.ends_with("/mcp/");
  return std::ranges::any_of(message.head.fields, is_mark) ||
         (is_usual_path && !message.path.contains("/.well-known/"));
}

bool reads_as_utf8(std::string_view type, std::string_view content) {
  const Charset charset = charset_of(type);
  return charset == Charset::utf8 ||
         (charset == Charset::ascii_only && std::ranges::all_of(content, [](unsigned char c) { return c < 0x80; }));
}

/// False once `content` starts as no JSON does, even with comments, a byte order mark, or in UTF-16 or UTF-32.
bool may_start_json(std::string_view content) {
  for (const char c : content.substr(0, 64)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte > ' ') return std::string_view("{[\"'/#)").contains(c) || byte >= 0xef;
  }
  return true;
}

/// Whether a more lenient parser could find a method in text that is not strict JSON.
bool may_hide_method(std::string_view content) {
  std::string letters = lexical::lowered(content);
  std::erase(letters, '\0');
  return letters.contains("method") || letters.contains("\\u00");
}

class McpReader final : public Reader {
 public:
  McpReader(const Message& message, bool declared)
      : head_(message.head), type_(joined_field(head_, "content-type")), declared_(declared) {}

  Outcome read(std::string_view content, bool whole) override {
    if (head_.websocket) return std::unexpected("What MCP does over a WebSocket cannot be judged. Use HTTP.");
    if (!head_.framing.has_body() || (whole && content.empty())) return read_bodiless();
    if (streams() && !may_start_json(content)) return Found{};
    if (!whole) return std::nullopt;

    const auto document = strict::Document::parse(content);
    if (!document && streams() && !may_hide_method(content)) return Found{};
    is_rpc_ = declared_ || (document ? resembles_message(document->root()) : content.contains("\"jsonrpc\""));
    if (document && is_rpc_) note_ids(document->root());
    if (!reads_as_utf8(type_, content)) return std::unexpected("A body that could be MCP must be in UTF-8.");
    if (!document) return std::unexpected(document.error());

    Outcome outcome = is_rpc_ ? read_messages(document->root()) : Found{};
    if (!document->ambiguous()) return outcome;
    return std::unexpected("A key in the JSON differs from one of MCP's only in letter case or after a NUL.");
  }

  /// An upload or a form elsewhere on the host need not be read whole. Servers look for "application/json" anywhere in
  /// the type, so a form with that in a parameter can reach them as a message.
  bool streams() const override { return !declared_ && !type_.contains("json") && reads_as_utf8(type_, ""); }

  std::optional<wire::LocalReply> refusal(const Refused& refused) const override {
    if (!is_rpc_) return std::nullopt;
    // The code lies outside the range that JSON-RPC and MCP keep for themselves.
    std::string error = R"(,"error":{"code":403,"message":"hallpass: )";
    error.append(name(refused.reason)).append(": ");
    append_escaped(error, refused.sentence);
    error.append(R"(","data":{"reason":")").append(name(refused.reason)).append("\"}}}");

    std::string body;
    for (const std::string& id : ids_.empty() ? std::vector<std::string>{"null"} : ids_) {
      body.append(body.empty() ? "" : ",").append(R"({"jsonrpc":"2.0","id":)").append(id).append(error);
    }
    // To streamable HTTP's clients any other status is a failure of the transport. Those of the old HTTP+SSE, which
    // take no events here, ignore the body of a 200 and would wait for an answer on their stream.
    const bool is_answer = !ids_.empty() && takes_events(head_);
    return wire::LocalReply{.status = is_answer ? 200 : 403,
                            .content_type = "application/json",
                            .body = is_batch_ && !ids_.empty() ? "[" + body + "]" : body};
  }

  Following following() const override {
    return lists_ || head_.method == "GET" ? Following::rewrites : Following::none;
  }

  wire::ContentFilter* follow(const wire::ReplyHead& reply, const Oversight& oversight) override {
    using enum ListFilter::Source;
    if (reply.status / 100 != 2) return nullptr;
    if (joined_field(reply, "content-type").contains("text/event-stream")) {
      return &filter_.emplace(lists_ ? events : channel, oversight);
    }
    return lists_ ? &filter_.emplace(json, oversight) : nullptr;
  }

  std::size_t held() const override {
    return type_.capacity() + ids_.capacity() * longest_echoed_id + (filter_ ? filter_->held() : 0);
  }

 private:
  /// GET opens the server's stream, and DELETE ends the session.
  Outcome read_bodiless() const {
    if (head_.method != "GET" && head_.method != "DELETE") return Found{};
    if (!declared_ && !(head_.method == "GET" && takes_events(head_))) return Found{};
    const auto claims = Claims::of(head_);
    if (!claims || !claims->empty()) return std::unexpected("Its Mcp- headers describe a body that it does not have.");
    return Found{.actions = {{Verb::mcp_session}}};
  }

  static std::span<const strict::Value> messages_in(const strict::Value& root) {
    return root.type() == strict::Type::array ? root.items() : std::span(&root, 1);
  }

  void note_ids(const strict::Value& root) {
    is_batch_ = root.type() == strict::Type::array;
    for (const strict::Value& message : messages_in(root)) {
      const strict::Value* id = message.find("id");
      if (id == nullptr || message.find("method") == nullptr || id->raw().size() > longest_echoed_id) continue;
      if (id->type() == strict::Type::string || id->type() == strict::Type::number) ids_.emplace_back(id->raw());
      if (ids_.size() > max_actions) return ids_.clear();
    }
  }

  Outcome read_messages(const strict::Value& root) {
    if (head_.method != "POST") return std::unexpected("MCP's messages are sent with POST.");
    const auto claims = Claims::of(head_);
    if (!claims) return std::unexpected(claims.error());
    if (is_batch_ && root.items().empty()) return std::unexpected("Its batch of JSON-RPC messages is empty.");
    if (is_batch_ && !claims->params.empty()) return std::unexpected("A batch cannot have Mcp-Param headers.");
    Found found;
    for (const strict::Value& message : messages_in(root)) {
      auto call = read_call(message);
      if (!call) return std::unexpected(call.error());
      if (const auto agreed = claims->check(*call); !agreed) return std::unexpected(agreed.error());
      lists_ = lists_ || call->lists;
      std::ranges::move(call->actions, std::back_inserter(found.actions));
      if (found.actions.size() > max_actions) return std::unexpected("It has more than 1,000 actions.");
    }
    return found;
  }

  const wire::RequestHead& head_;
  std::string type_;
  bool declared_;
  bool is_rpc_ = false;
  bool is_batch_ = false;
  bool lists_ = false;
  std::vector<std::string> ids_;  ///< Of its requests, as they were written.
  std::optional<ListFilter> filter_;
};

}  // namespace
}  // namespace mcp

std::unique_ptr<Reader> read_mcp(const Message& message) {
  return std::make_unique<mcp::McpReader>(message, mcp::is_declared(message));
}

}  // namespace hallpass::actions
