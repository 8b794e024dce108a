#include <algorithm>

#include "base/json/document.hpp"
#include "base/text/escape.hpp"
#include "base/text/url.hpp"
#include "proxy/actions/graphql/lexer.hpp"
#include "proxy/actions/reader.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace hallpass::fuzz {
namespace {

/// Each action with its arguments, or nothing if the request is unreadable.
std::optional<Texts> graphql_actions(std::string_view path, std::string_view query, std::string_view type,
                                     std::string_view body) {
  wire::RequestHead head;
  head.method = "POST";
  head.fields.push_back({"Content-Type", type});
  head.framing.kind = wire::Framing::Kind::chunked;
  const actions::Message message{head, path, query};
  const auto reader = actions::read_graphql(message);
  const actions::Outcome early = reader->read(body.substr(0, reader->streams() ? body.size() / 2 : 0), false);
  const actions::Outcome outcome = reader->read(body, true);
  require(!outcome || outcome->has_value(), "a whole request has an outcome");
  require(!early || !*early || (outcome && (*outcome)->actions.empty()), "what is foreign by its front is so in full");
  if (const auto reply = reader->refusal({Reason::action_not_allowed, "\"No\""})) {
    require(strict::Document::parse(reply->body).has_value(), "the refusal is JSON");
  }
  if (!outcome) return std::nullopt;
  require((*outcome)->actions.size() <= max_actions, "the actions are bounded");
  Texts texts;
  for (const Action& action : (*outcome)->actions) {
    require(action.name.empty() || strict::Document::parse(action.arguments).has_value(), "arguments are JSON");
    texts.push_back(action.text() + action.arguments);
  }
  return texts;
}

/// The input is "Content-Type|query|body".
void graphql_request(std::string_view input) {
  const std::string_view type = take_until(input, '|');
  const std::string_view query = take_until(input, '|');
  const auto at_endpoint = graphql_actions("/graphql", query, type, input);
  const auto elsewhere = graphql_actions("/api", query, type, input);
  require(!at_endpoint || at_endpoint == elsewhere, "what is GraphQL is so on every path");
}

void graphql_document(std::string_view input) {
  const auto raw = graphql_actions("/graphql", "", "application/graphql", input);
  if (input.empty() || !actions::graphql::is_utf8(input)) return;
  require(!raw || !raw->empty(), "a document has an action");
  std::string json = R"({"query":")";
  append_escaped(json, input);
  json += "\"}";
  require(raw == graphql_actions("/graphql", "", "application/json", json), "JSON gives the same actions");
  require(raw == graphql_actions("/graphql", "query=" + url_encode(input), "", ""), "a URL gives the same actions");
  if (!raw) return;
  require(raw == graphql_actions("/api", "", "text/plain", json), "a document is never taken for a search");
  std::string spaced;
  while (!input.empty()) spaced.append(actions::graphql::take_token(input).text).append(",#}\n");
  require(raw == graphql_actions("/graphql", "", "application/graphql", spaced), "only the tokens matter");
}

}  // namespace

Targets graphql_targets() {
  const Texts words{"query", "mutation", "subscription", "fragment", "...", " on ", "__typename", R"(""")", "\\u{1}"};
  return {{"graphql_document",
           graphql_document,
           {R"(mutation M($v: [I!] = [1.5e3]) { x: a(s: "\uD83D\uDE00", o: {v: $v}) @skip(if: true) { id } ...F } # c)"
            "\nfragment F on M { ... on M { b(t: \"\"\"\n  \\\"\"\" x\n\"\"\") } __typename } { c }"},
           words},
          {"graphql_request",
           graphql_request,
           {R"(application/json|operationName=A|[{"query":"query A($v:I){a(v:$v)}","variables":{"v":1}}])",
            R"(text/plain; charset=utf-8||{"query":"{a}","operationName":"A","variables":"{}","extensions":{}})",
            "application/x-www-form-urlencoded||query=%7Ba%7D&variables=%7B%7D", "|query={a}&x=1;y=2|"},
           {"persistedQuery", "sha256Hash", "documentId", "_json", "application/graphql", "multipart", "query="}}};
}

}  // namespace hallpass::fuzz
