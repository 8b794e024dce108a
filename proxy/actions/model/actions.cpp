#include "proxy/actions/model/actions.hpp"

#include <algorithm>

#include "base/text/lexical.hpp"

namespace hallpass::actions::model {
namespace {

/// OpenAI's search models, OpenRouter's suffix, Perplexity's models and Groq's systems.
bool searches_by_itself(std::string_view model) {
  const std::string name = lexical::lowered(model);
  const std::string_view own = std::string_view(name).substr(name.rfind('/') + 1);
  return own.contains("-search-") || own.ends_with("-search") || own.contains("deep-research") ||
         name.contains(":online") || own.starts_with("sonar") || own.starts_with("compound");
}

}  // namespace

void ActionList::use(std::string_view model) {
  if (model.starts_with("models/")) model.remove_prefix(model.find('/') + 1);
  if (model.empty()) model = default_model;
  names_model_ = true;
  add(Verb::model_use, model, {});
  if (searches_by_itself(model)) tool("web_search");
  if (model.contains("@preset/")) tool("preset");
}

void ActionList::tool(std::string_view type, std::string_view arguments) { add(Verb::model_tool, type, arguments); }

void ActionList::url(std::string_view quoted) { tool("url", std::string(R"({"url":)").append(quoted).append("}")); }

void ActionList::fail(std::string_view fault) {
  if (fault_.empty()) fault_ = fault;
}

void ActionList::add(Verb verb, std::string_view name, std::string_view arguments) {
  // Gateways split a name at commas, trim it, and put it into a URL.
  if (name.size() > max_action_name || !lexical::is_word(name, "-_.:/@$+=~#[]") || name.contains("..")) {
    return fail("The name of a model or a tool is empty, too long, or has characters that no such name has.");
  }
  if (!fault_.empty() || actions_.contains(std::tuple(verb, name, arguments))) return;
  if (actions_.size() == max_actions) return fail("It names more than 1,000 models, hosted tools and URLs.");
  actions_.emplace(verb, name, arguments);
}

std::vector<Action> ActionList::take() {
  std::vector<Action> list;
  list.reserve(actions_.size());
  while (!actions_.empty()) {
    auto [verb, name, arguments] = std::move(actions_.extract(actions_.begin()).value());
    list.push_back({verb, std::move(name), std::move(arguments)});
  }
  return list;
}

}  // namespace hallpass::actions::model
