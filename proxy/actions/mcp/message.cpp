#include "proxy/actions/mcp/message.hpp"

#include <algorithm>
#include <array>

#include "base/text/lexical.hpp"
#include "proxy/actions/mcp/names.hpp"

namespace hallpass::actions::mcp {
namespace {

using strict::Type;
using strict::Value;
using Added = std::expected<void, std::string_view>;

struct Method {
  std::string_view name;
  Verb verb = Verb::mcp_session;
  std::string_view subject;  ///< The parameter that names what it acts on.
  bool lists = false;
};

constexpr auto known_methods = std::to_array<Method>({
    {"tools/call", Verb::mcp_tool, "name"},
    {"prompts/get", Verb::mcp_prompt, "name"},
    {"resources/read", Verb::mcp_resource, "uri"},
    {"resources/subscribe", Verb::mcp_resource, "uri"},
    {"resources/unsubscribe", Verb::mcp_resource, "uri"},
    {"resources/directory/read", Verb::mcp_resource, "uri", true},
    {"skills/get", Verb::mcp_resource, "uri"},
    {.name = "tools/list", .lists = true},
    {.name = "prompts/list", .lists = true},
    {.name = "resources/list", .lists = true},
    {.name = "resources/templates/list", .lists = true},
    {.name = "skills/list", .lists = true},
    {.name = "tasks/get", .subject = "taskId"},
    {.name = "tasks/result", .subject = "taskId"},
    {.name = "tasks/update", .subject = "taskId"},
    {.name = "tasks/cancel", .subject = "taskId"},
    {"tasks/list"},
    {"initialize"},
    {"server/discover"},
    {"ping"},
    {"logging/setLevel"},
    {"notifications/initialized"},  // Some clients give it an id.
});

const Value* member(const Value* object, std::string_view key) {
  const Value* found = object != nullptr ? object->find(key) : nullptr;
  return found != nullptr && found->type() != Type::null ? found : nullptr;
}

std::optional<std::string> text_of(const Value* value) { return value != nullptr ? value->string() : std::nullopt; }

/// Where JavaScript copies such an object, the members of its `__proto__` become its own.
bool sets_prototype(const Value& value) {    // NOLINT(misc-no-recursion): a document's depth is bounded.
  for (const Value& item : value.items()) {  // NOLINT(readability-use-anyofallof)
    if (item.key() == "__proto__" || sets_prototype(item)) return true;
  }
  return false;
}

Added add_named(Call& call, Verb verb, const Value* name, Naming naming) {
  const std::optional<std::string> sent = text_of(name);
  if (!sent) return std::unexpected("An MCP request does not name its tool, prompt or resource with a string.");
  auto names = names_of(*sent, naming);
  if (!names) return std::unexpected(names.error());
  for (std::string& each : *names) {
    call.actions.push_back({verb, std::move(each), std::string(call.arguments ? call.arguments->raw() : "")});
  }
  return {};
}

Added add_with_arguments(Call& call, Verb verb, const Value* name, const Value* arguments) {
  if (arguments != nullptr && arguments->type() != Type::object) {
    return std::unexpected("The arguments of an MCP request are not an object.");
  }
  call.arguments = arguments;
  return add_named(call, verb, name, Naming::literal);
}

Added add_completion(Call& call, const Value* params) {
  const Value* ref = member(params, "ref");
  const std::optional<std::string> type = text_of(member(ref, "type"));
  const Value* name = member(ref, "name");
  const Value* uri = member(ref, "uri");
  if (type == "ref/prompt" && uri == nullptr) {
    return add_with_arguments(call, Verb::mcp_prompt, name, member(member(params, "context"), "arguments"));
  }
  if (type == "ref/resource" && name == nullptr) {
    const bool is_template = text_of(uri).value_or("").contains('{');
    return add_named(call, Verb::mcp_resource, uri, is_template ? Naming::literal : Naming::uri);
  }
  return std::unexpected("An MCP completion does not refer to exactly one prompt or resource.");
}

Added add_subscriptions(Call& call, const Value* params) {
  const Value* wanted = member(params, "notifications");
  const Value* uris = member(wanted, "resourceSubscriptions");
  if ((wanted != nullptr && wanted->type() != Type::object) || (uris != nullptr && uris->type() != Type::array)) {
    return std::unexpected("An MCP subscription does not have its resources in a list.");
  }
  if (uris == nullptr) return {};
  if (uris->items().size() > max_actions) return std::unexpected("It has more than 1,000 actions.");
  for (const Value& uri : uris->items()) {
    if (const Added added = add_named(call, Verb::mcp_resource, &uri, Naming::uri); !added) return added;
  }
  return {};
}

Added add_request(Call& call, std::string_view name, const Value& message) {
  const Value* params = member(&message, "params");
  // Parameters by position would have no names to judge. PHP writes an empty object as an empty list.
  if (params != nullptr && params->type() != Type::object && params->raw() != "[]") {
    return std::unexpected("The params of an MCP request are not an object.");
  }
  if (params != nullptr && sets_prototype(*params)) return std::unexpected("An MCP request has the key __proto__.");
  if (name == "completion/complete") return add_completion(call, params);
  if (name == "subscriptions/listen") return add_subscriptions(call, params);

  const auto* method = std::ranges::find(known_methods, name, &Method::name);
  if (method == known_methods.end()) {
    if (name.starts_with("notifications/") && lexical::is_word(name, "/_-") && !member(&message, "id")) return {};
    return std::unexpected(
        "Its JSON-RPC method is none that hallpass knows of MCP, so what it does cannot be judged. Only a rule for the "
        "whole path, with no deny or ask rule on MCP there, lets it pass.");
  }
  const Value* subject = method->subject.empty() ? nullptr : member(params, method->subject);
  call.subject = text_of(subject);
  call.lists = method->lists;
  if (method->verb == Verb::mcp_session) return {};
  if (method->verb == Verb::mcp_resource) return add_named(call, method->verb, subject, Naming::uri);
  return add_with_arguments(call, method->verb, subject, member(params, "arguments"));
}

/// Anything else could be meant for another API on the same host, with the message as its cover.
bool is_envelope_member(const Value& value) {
  static constexpr auto keys =
      std::to_array<std::string_view>({"jsonrpc", "id", "method", "params", "result", "error"});
  return std::ranges::find(keys, value.key()) != keys.end();
}

}  // namespace

bool resembles_message(const Value& value) {  // NOLINT(misc-no-recursion): a document's depth is bounded.
  if (value.type() == Type::array) {
    return std::ranges::any_of(
        value.items(), [](const Value& item) { return item.type() != Type::string && resembles_message(item); });
  }
  // Some servers parse a string again.
  if (value.type() == Type::string) return value.raw().contains("method") || value.raw().contains("\\u00");
  // Other APIs have a "method" too, but each of MCP's that does something has a slash.
  const Value* method = value.find("method");
  return value.find("jsonrpc") != nullptr || value.find("__proto__") != nullptr ||
         (method != nullptr && method->raw().find_first_of("/\\") != std::string_view::npos);
}

std::expected<Call, std::string_view> read_call(const Value& message) {
  constexpr std::string_view malformed =
      "The body is not a JSON-RPC message or a batch of them, or a message has a member that JSON-RPC does not define.";
  if (message.type() != Type::object || !std::ranges::all_of(message.items(), is_envelope_member)) {
    return std::unexpected(malformed);
  }
  Call call;
  if (const Value* method = message.find("method")) {
    call.method = method->string();
    if (!call.method) return std::unexpected(malformed);
    if (const Added added = add_request(call, *call.method, message); !added) return std::unexpected(added.error());
  } else if (message.find("params") != nullptr || (!message.find("result") && !message.find("error"))) {
    return std::unexpected(malformed);
  }
  if (call.actions.empty()) call.actions.push_back({Verb::mcp_session});
  return call;
}

}  // namespace hallpass::actions::mcp
