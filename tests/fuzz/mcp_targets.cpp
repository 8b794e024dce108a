#include <algorithm>
#include <boost/json.hpp>

#include "base/json/document.hpp"
#include "proxy/actions/mcp/lists.hpp"
#include "proxy/actions/reader.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

/// The string at a JSON pointer, or an empty one.
std::string json_text_at(const boost::json::value& value, std::string_view pointer) {
  boost::system::error_code error;
  const boost::json::value* found = value.find_pointer(pointer, error);
  return found != nullptr && found->is_string() ? std::string(found->get_string()) : "";
}

/// The tools that a server with another parser would run.
Texts mcp_tools_run(const boost::json::value& body) {
  Texts tools;
  for (const boost::json::value& message : body.is_array() ? body.get_array() : boost::json::array({body, nullptr})) {
    if (json_text_at(message, "/method") == "tools/call") tools.push_back(json_text_at(message, "/params/name"));
  }
  return tools;
}

/// The input is "path|Content-Type|name of a field|its value|body".
void mcp_request(std::string_view input) {
  wire::RequestHead head;
  head.method = "POST";
  head.framing.kind = wire::Framing::Kind::chunked;
  const actions::Message message{head, take_until(input, '|')};
  head.fields.push_back({"Content-Type", take_until(input, '|')});
  const wire::Field claim{take_until(input, '|'), take_until(input, '|')};
  head.fields.push_back(claim);

  const auto reader = actions::read_mcp(message);
  const actions::Outcome early = reader->read(input.substr(0, reader->streams() ? input.size() / 2 : 0), false);
  const actions::Outcome outcome = reader->read(input, true);
  require(!outcome || outcome->has_value(), "a whole request has an outcome");
  require(!early || !*early || (outcome && (*outcome)->actions.empty()), "what is foreign by its front is so in full");
  if (const auto reply = reader->refusal({Reason::action_not_allowed, "\"No\""})) {
    require(strict::Document::parse(reply->body).has_value(), "the refusal is JSON");
  }
  if (!outcome) return;

  Texts tools;
  for (const Action& action : (*outcome)->actions) {
    require(action.name.empty() == (action.verb == Verb::mcp_session), "only the session has no name");
    require(action.name.size() <= max_action_name, "a name is bounded");
    require(action.arguments.empty() || strict::Document::parse(action.arguments).has_value(), "arguments are JSON");
    const bool is_uri = action.verb == Verb::mcp_resource && !action.name.contains('{');
    require(!is_uri || !action.name.contains("/../"), "no resource climbs out of its folder");
    if (action.verb != Verb::mcp_tool) continue;
    tools.push_back(action.name);
    require(claim.name != "Mcp-Name" || claim.value.starts_with("=?") || claim.value == action.name, "Mcp-Name agrees");
  }
  boost::system::error_code error;
  const boost::json::value body = boost::json::parse(input, error);
  require(error || mcp_tools_run(body) == tools, "another parser finds the same tools");
}

std::optional<std::string> mcp_filtered(actions::mcp::ListFilter::Source source, const Pieces& pieces) {
  const actions::Oversight oversight{.may_use = [](Verb, std::string_view name) { return name.contains("ok"); }};
  actions::mcp::ListFilter filter(source, oversight);
  std::string out;
  std::string trailers;
  const bool passed =
      std::ranges::all_of(pieces, [&](std::string_view piece) { return filter.pass(piece, out).has_value(); });
  return passed && filter.finish(out, trailers) ? std::optional(out) : std::nullopt;
}

void mcp_lists(std::string_view input) {
  using enum actions::mcp::ListFilter::Source;
  for (const auto source : {json, events, channel}) {
    const auto out = mcp_filtered(source, {input});
    const auto cut = mcp_filtered(source, in_pieces(input));
    require(out == cut, "the cuts change nothing");
    if (!out) continue;
    require(input.contains('[') || *out == input, "what has no list is unchanged");
    require(mcp_filtered(source, {*out}) == out, "nothing is left to take out");
    if (source != json || !strict::Document::parse(input)) continue;

    const auto document = strict::Document::parse(*out);
    require(document.has_value(), "JSON stays JSON");
    const strict::Value* result = document->root().find("result");
    const strict::Value* tools = result != nullptr && !result->find("content") ? result->find("tools") : nullptr;
    if (tools == nullptr || tools->type() != strict::Type::array) continue;
    for (const strict::Value& tool : tools->items()) {
      const strict::Value* name = tool.find("name");
      require(name != nullptr && name->string().value_or("").contains("ok"), "each tool that is listed may be used");
    }
  }
}

}  // namespace

Targets mcp_targets() {
  const std::string call =
      R"({"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"b":4}}})";
  const std::string list = R"({"id":1,"result":{"tools":[{"name":"no"}, {"name":"ok"},{}],"cacheScope":"public"}})";
  return {
      {"mcp",
       mcp_request,
       {"/mcp|application/json|Mcp-Name|a|" + call, "/x|text/plain; charset=utf-8|Accept|*/*|[" + call + "]",
        "/mcp||Mcp-Param-B|4|" + call, R"(/mcp||||{"method":"resources/read","params":{"uri":"file:///a/b%2Fc"}})",
        R"(/mcp||||{"method":"completion/complete","params":{"ref":{"type":"ref/prompt","name":"p"}}})",
        R"(/mcp||||{"method":"subscriptions/listen","params":{"notifications":{"resourceSubscriptions":["a:b"]}}})"},
       {"Mcp-Method", "=?base64?w6k=?=", "\"Method\":", "\"result\":", "prompts/get", "notifications/", "/../", "%2e",
        "https://", "ref/resource", "\\u0061", "__proto__"}},
      {"mcp_lists",
       mcp_lists,
       {list, "[" + list + "]", ": a\r\n\r\nid: 1\r\ndata: " + list + "\r\n\r\ndata: {\ndata: }\n\n"},
       {"\ndata: ", "\"resources\"", "\"uri\":", "\"resourceTemplates\"", "\"uriTemplate\":", "\"content\":"}}};
}

}  // namespace hallpass::fuzz
