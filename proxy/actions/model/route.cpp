#include "proxy/actions/model/route.hpp"

#include <algorithm>
#include <ranges>

#include "base/text/url.hpp"
#include "base/text/words.hpp"
#include "grants/rules/path.hpp"
#include "proxy/actions/model/actions.hpp"
#include "proxy/wire/http_syntax.hpp"
#include "proxy/wire/method_override.hpp"

namespace hallpass::actions::model {
namespace {

using wire::equals_any_case;
using Words = std::vector<std::string_view>;

struct Ending {
  std::string_view word;
  Work work;
  Vendor vendor = Vendor::openai;
};

constexpr auto endings = std::to_array<Ending>({
    {"messages", Work::generates, Vendor::anthropic},
    {"complete", Work::generates, Vendor::anthropic},
    {"count_tokens", Work::counts, Vendor::anthropic},
    {"completions", Work::generates},
    {"responses", Work::generates},
    {"chat", Work::generates},
    {"generate", Work::generates},
    {"input_tokens", Work::counts},
    {"conversations", Work::keeps},
    {"embeddings", Work::digests},
    {"embed", Work::digests},
    {"rerank", Work::digests},
    {"moderations", Work::digests},
    {"images", Work::digests},
    {"audio", Work::digests},
    {"videos", Work::digests},
    {"ocr", Work::digests},
    {"interactions", Work::generates, Vendor::google},
    {"cachedContents", Work::keeps, Vendor::google},
    {"invoke", Work::generates, Vendor::amazon},
    {"invoke-with-response-stream", Work::generates, Vendor::amazon},
    {"converse", Work::generates, Vendor::amazon},
    {"converse-stream", Work::generates, Vendor::amazon},
    {"count-tokens", Work::counts, Vendor::amazon},
});

/// Parts of Google's methods, which follow a colon. The first that matches counts.
constexpr auto google_methods = std::to_array<Ending>({
    {"generate", Work::generates, Vendor::google},
    {"rawpredict", Work::generates, Vendor::anthropic},
    {"counttokens", Work::counts, Vendor::google},
    {"computetokens", Work::counts, Vendor::google},
    {"embed", Work::digests, Vendor::google},
    {"predict", Work::digests, Vendor::google},
});

/// Under these, the provider runs models and tools that the request does not name.
constexpr auto stored_work = std::to_array<std::string_view>(
    {"agents", "assistants", "async-invoke", "batches", "batchPredictionJobs", "chatkit", "conversation", "dreams",
     "evals", "fine_tuning", "invoke-with-bidirectional-stream", "predictions", "realtime", "reasoningEngines",
     "sessions", "tasks", "threads", "tuningJobs"});

constexpr std::string_view websocket_fault =
    "What a model is asked over a WebSocket cannot be judged. Use HTTP, or have rules for the host and for model:tool "
    "without a name, and no max_model_tokens.";

bool is_among(std::string_view word, std::span<const std::string_view> list) {
  return std::ranges::any_of(list, [word](std::string_view known) { return equals_any_case(word, known); });
}

const Ending* ending_of(std::string_view word) {
  const std::string_view bare = word.substr(0, word.find_first_of(".:"));
  const auto found = std::ranges::find_if(endings, [bare](const Ending& e) { return equals_any_case(bare, e.word); });
  return found != endings.end() ? &*found : nullptr;
}

const Ending* google_method_of(std::string_view word) {
  const std::size_t colon = word.rfind(':');
  if (colon == std::string_view::npos) return nullptr;
  const std::string method = lowered(word.substr(colon));
  const auto found = std::ranges::find_if(google_methods, [&](const Ending& e) { return method.contains(e.word); });
  return found != google_methods.end() ? &*found : nullptr;
}

/// A service of Google's, as gRPC and WebSockets name it.
bool is_rpc_service(std::string_view word) { return wire::starts_with_any_case(word, "google."); }

bool is_telling(std::string_view word) {
  return ending_of(word) != nullptr || google_method_of(word) != nullptr || is_rpc_service(word) ||
         is_among(word, stored_work) || word == "batch" || word == "deployments";
}

/// Bedrock's clients escape the ":" and "/" of a model's id. Nothing if anything else is escaped.
std::optional<std::string> bedrock_id(std::string_view word) {
  std::string id;
  for (; !word.empty(); word.remove_prefix(word.front() == '%' ? 3 : 1)) {
    const bool is_colon = wire::starts_with_any_case(word, "%3a");
    if (word.front() == '%' && !is_colon && !wire::starts_with_any_case(word, "%2f")) return std::nullopt;
    id += word.front() != '%' ? word.front() : is_colon ? ':' : '/';
  }
  return id;
}

bool is_bedrock_call(const Words& words) {
  const Ending* last = words.size() >= 3 ? ending_of(words.back()) : nullptr;
  return last != nullptr && last->vendor == Vendor::amazon && words[words.size() - 3] == "model";
}

/// Whether every origin finds these words in the path, and no others.
bool is_plain(const Words& words) {
  return std::ranges::all_of(words, [&](const std::string_view& word) {
    if (word.ends_with('.') || word.contains("..") || word.contains("::")) return false;
    if (!is_bedrock_call(words) || &word != &words[words.size() - 2]) return lexical::is_word(word, "-_.:@");
    return lexical::is_word(bedrock_id(word).value_or(""), "-_.:/");
  });
}

bool may_hide_endpoint(std::string_view path) {
  const PathReading reading(path);
  return reading.unsafe() || std::ranges::any_of(reading.pieces(), is_telling, &PathReading::Piece::name);
}

/// Google's front end takes a method, a body and single fields from the query, and many frameworks the first.
bool is_overridden(const Message& message) {
  for (const std::string_view pair : split(message.query, '&')) {
    const std::string key = lowered(pair.substr(0, pair.find('=')));
    if (key == "$alt" || key == "%24alt") continue;
    if (key.starts_with('$') || key.starts_with('%') || key.contains("method")) return true;
  }
  return wire::overrides_method(message.head);
}

bool query_adds_fields(std::string_view query) {
  return std::ranges::any_of(split(query, '&'), [](std::string_view pair) {
    const std::string key = lowered(percent_decoded(pair.substr(0, pair.find('='))).value_or("%"));
    const auto is_odd = [](unsigned char c) { return c == '%' || c < ' ' || c > '~'; };
    return std::ranges::any_of(key, is_odd) || key.contains("model") || key.contains("tool") || key.contains("method");
  });
}

bool only_fetches(const Message& message) {
  const std::string_view method = message.head.method;
  return (method == "GET" || method == "HEAD" || method == "DELETE" || method == "OPTIONS") &&
         !message.head.framing.has_body() && !message.head.websocket && !is_overridden(message);
}

/// Whether it names one thing that a call has begun. Their lists show what other tasks have done.
bool names_a_result(std::span<const std::string_view> words) {
  constexpr std::array<std::string_view, 3> results{"batches", "responses", "interactions"};
  return words.size() >= 2 && std::ranges::find_first_of(words.first(words.size() - 1), results) != words.end() - 1;
}

bool is_empty_post(const Message& message) {
  constexpr std::uint64_t empty_object = 2;
  const wire::Framing& framing = message.head.framing;
  return message.head.method == "POST" &&
         (!framing.has_body() || (framing.length > 0 && framing.length <= empty_object));
}

bool only_stops_work(const Message& message, const Words& words) {
  return is_empty_post(message) && words.size() >= 3 && (words.back() == "cancel" || words.back() == "pause") &&
         message.query.empty() && !message.head.websocket && !is_overridden(message);
}

/// Replicate's /v1/models/OWNER/NAME/predictions. Its other predictions run a version or a deployment.
bool is_replicate_call(const Words& words) {
  return words.size() == 5 && words[0] == "v1" && words[1] == "models" && words[4] == "predictions";
}

bool is_service(const Message& message, const Words& words) {
  const std::string_view method = message.head.method;
  if (only_fetches(message)) {
    const bool lists_models = std::ranges::count(words | std::views::reverse | std::views::take(2), "models") > 0;
    return method == "GET" && (lists_models || names_a_result(words));
  }
  if (!is_empty_post(message) || words.empty()) return false;
  return words.back() == "cancel" ? names_a_result(std::span(words).first(words.size() - 1))
                                  : words.back().ends_with(":cancel") && names_a_result(words);
}

bool runs_stored_work(const Words& words) {
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string_view before = at > 0 ? words[at - 1] : "";
    const std::string_view word = words[at].substr(0, words[at].find(':'));
    if (equals_any_case(word, "batches") && equals_any_case(before, "messages")) continue;
    if (is_among(word, stored_work) || is_rpc_service(word)) return true;
    // Google's wraps other requests. Azure's deployments are models, and Anthropic's are agents.
    if (equals_any_case(word, "batch") && at == 0) return true;
    if (equals_any_case(word, "deployments") && equals_any_case(before, "v1")) return true;
  }
  return false;
}

Route google_route(const Words& words, const Ending& method) {
  Route route{method.work, method.vendor};
  // Code Assist has its methods on the version, and the model in the body.
  if (words.size() < 2) return route;
  const std::string_view collection = words[words.size() - 2];
  const std::string_view name = words.back().substr(0, words.back().rfind(':'));
  if (name == "count-tokens") return {Work::counts, Vendor::anthropic};
  route.model = collection == "models" ? std::string(name) : std::string(collection).append("/").append(name);
  return route;
}

std::optional<Route> named_route(const Words& words) {
  if (words.empty()) return std::nullopt;
  if (const Ending* method = google_method_of(words.back())) return google_route(words, *method);
  if (is_replicate_call(words)) return Route{.model = std::string(words[2]).append("/").append(words[3])};
  if (is_bedrock_call(words)) {
    return Route{ending_of(words.back())->work, Vendor::amazon, *bedrock_id(words[words.size() - 2])};
  }
  std::optional<Route> route;
  std::string_view model;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const bool names_model = equals_any_case(words[at], "deployments") || equals_any_case(words[at], "engines");
    if (names_model && at + 2 < words.size()) {
      if (!model.empty()) return Route{.fault = "Its path names two models."};
      model = words[++at];
    } else if (google_method_of(words[at]) != nullptr) {
      return Route{.vendor = Vendor::google, .fault = "Its path goes on after the name of a method."};
    } else if (const Ending* ending = ending_of(words[at])) {
      const bool ends_an_upload = ending->word == "complete" && at >= 2 && words[at - 2] == "uploads";
      if (!ends_an_upload) route = Route{ending->work, ending->vendor};
    }
  }
  if (route) route->model = model;
  return route;
}

}  // namespace

std::optional<Route> find_route(const Message& message) {
  Words words = split(message.path, '/');
  std::erase(words, "");
  if (!is_plain(words)) {
    if (only_fetches(message) || !may_hide_endpoint(message.path)) return std::nullopt;
    return Route{.fault = "Its path could lead to a model, but is not spelt as clients spell it."};
  }
  if (is_service(message, words) && !is_overridden(message)) return Route{Work::serves};
  if (only_fetches(message)) return std::nullopt;

  std::optional<Route> route = named_route(words);
  const bool is_stored = !is_replicate_call(words) && runs_stored_work(words);
  if (!route && (!is_stored || only_stops_work(message, words))) return std::nullopt;
  if (!route) route.emplace();
  if (message.head.websocket) {
    route->fault = websocket_fault;
  } else if (is_stored) {
    route->fault = stored_fault;
  } else if (is_overridden(message) || query_adds_fields(message.query)) {
    route->fault = "Its query or a header could stand in for its method or for a part of its body.";
  }
  return route;
}

}  // namespace hallpass::actions::model
