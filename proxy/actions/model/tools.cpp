#include "proxy/actions/model/tools.hpp"

#include <algorithm>

#include "base/text/lexical.hpp"

namespace hallpass::actions::model {
namespace {

using strict::Type;
using strict::Value;

constexpr auto clients_types = std::to_array<std::string_view>(
    {"custom", "function", "local_shell", "apply_patch", "computer", "computer_use", "computer_use_preview"});
/// Anthropic's, which end in a date. Its hosted bash_code_execution starts alike.
constexpr auto clients_dated_types = std::to_array<std::string_view>(
    {"bash_", "text_editor_", "computer_", "computer_toolset_", "browser_toolset_", "memory_", "wait_"});
/// Gemini and Bedrock tell a tool by its key.
constexpr auto clients_keys =
    std::to_array<std::string_view>({"functionDeclarations", "computerUse", "toolSpec", "cachePoint"});
/// Those that a gateway may act on in a tool of another format.
constexpr auto hosted_keys = std::to_array<std::string_view>(
    {"googleSearch", "googleSearchRetrieval", "enterpriseWebSearch", "googleMaps", "urlContext", "codeExecution"});

bool member_is(const Value* object, std::string_view name, std::string_view text) {
  const Value* member = object->find(name);
  return member != nullptr && member->string() == text;
}

bool reaches_nowhere(const Value& tool, std::string_view type) {
  if (type == "tool_search") return member_is(&tool, "execution", "client");
  // Anthropic runs this one, but only over the request's own tools.
  if (type.starts_with("tool_search_tool_")) return true;
  if (type == "shell") {
    const Value* environment = tool.find("environment");
    return environment == nullptr || environment->type() == Type::null || member_is(environment, "type", "local");
  }
  const std::size_t date = type.find_last_not_of("0123456789") + 1;
  return std::ranges::count(clients_types, type) > 0 ||
         (date < type.size() && std::ranges::count(clients_dated_types, type.substr(0, date)) > 0);
}

/// Codex's default, which reads only what OpenAI has indexed. web_search_preview and other servers ignore the flag.
bool searches_offline(const Value& tool, std::string_view type) {
  const Value* access = type == "web_search" ? tool.find("external_web_access") : nullptr;
  return access != nullptr && access->raw() == "false";
}

std::string in_camel_case(std::string_view key) {
  std::string name;
  for (std::size_t at = 0; at < key.size(); ++at) {
    const bool starts_word = key[at] == '_' && at + 1 < key.size() && key[at + 1] >= 'a' && key[at + 1] <= 'z';
    name += starts_word ? static_cast<char>(key[++at] - 'a' + 'A') : key[at];
  }
  return name;
}

void read_keyed_tools(const Value& tool, bool has_other_format, ActionList& actions) {
  for (const Value& member : tool.items()) {
    if (member.type() == Type::null || (has_other_format && member.type() != Type::object)) continue;
    const std::string name = in_camel_case(member.key());
    const bool is_hosted =
        has_other_format ? std::ranges::count(hosted_keys, name) > 0 : std::ranges::count(clients_keys, name) == 0;
    if (is_hosted) actions.tool(name, member.type() == Type::object ? member.raw() : "");
  }
}

// NOLINTNEXTLINE(misc-no-recursion): a document's depth is bounded.
void add_tools(const Value& tools, ActionList& actions, std::vector<const Value*>& content) {
  for (const Value& tool : one_or_many(tools)) {
    if (tool.type() == Type::null) continue;
    if (tool.type() != Type::object) return actions.fail("One of its tools is no object.");
    const Value* typed = tool.find("type");
    if (typed != nullptr && typed->type() == Type::null) typed = nullptr;
    read_keyed_tools(tool, typed != nullptr || tool.find("name") != nullptr || tool.find("function") != nullptr,
                     actions);
    if (typed == nullptr) continue;
    const std::string type = typed->string().value_or("");
    if (type == "namespace") {
      if (const Value* inner = tool.find("tools")) add_tools(*inner, actions, content);
    } else if (!reaches_nowhere(tool, type) && !(actions.is_for_openai() && searches_offline(tool, type))) {
      actions.tool(type, tool.raw());
      if (const Value* model = tool.find("model")) read_model_name(*model, actions);
      if (const Value* mask = tool.find("input_image_mask")) content.push_back(mask);
    }
  }
}

}  // namespace

void read_model_name(const strict::Value& name, ActionList& actions) {
  if (const auto text = name.string()) return actions.use(*text);
  if (name.type() != Type::null) actions.fail("The name of a model is no string.");
}

std::vector<const strict::Value*> read_tools(const strict::Value& tools, ActionList& actions) {
  std::vector<const Value*> content;
  add_tools(tools, actions, content);
  return content;
}

}  // namespace hallpass::actions::model
