#include "cli/commands/check_actions.hpp"

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/text/words.hpp"
#include "grants/rules/action_pattern.hpp"
#include "grants/rules/git_endpoint.hpp"

namespace hallpass::cli {
namespace {

Result<std::string> arguments_of(std::span<const Condition> conditions) {
  boost::json::value root;
  for (const Condition& condition : conditions) {
    boost::json::value* place = &root;
    for (const std::string& key : condition.keys) {
      if (!place->is_null() && !place->is_object()) break;
      place = &(place->is_null() ? place->emplace_object() : place->get_object())[key];
    }
    if (!place->is_null()) return std::unexpected("it gives an argument twice; keep one");
    boost::json::error_code error;
    *place = boost::json::parse(condition.value.pattern(), error);
    if (error || place->is_structured() || place->is_string()) *place = condition.value.pattern();
  }
  return root.is_null() ? "" : boost::json::serialize(root);
}

Result<void> add_actions(std::string_view text, std::vector<Action>& actions) {
  if (ActionPattern::size_in(text) != text.size() || text.empty()) {
    return std::unexpected("write one action without a host, such as git:push=main or mcp:tool=search{repo=acme/app}");
  }
  const Result<ActionPattern> pattern = ActionPattern::parse(text);
  if (!pattern) return std::unexpected(pattern.error());
  const bool has_names = pattern->verb != Verb::git_fetch && pattern->verb != Verb::mcp_session;
  if ((has_names && pattern->names.empty()) || !std::ranges::all_of(pattern->names, &Glob::is_literal) ||
      !std::ranges::all_of(pattern->conditions, &Glob::is_literal, &Condition::value)) {
    return std::unexpected("it stands for many actions; name one, without *, as in git:push=main");
  }
  const Result<std::string> arguments = arguments_of(pattern->conditions);
  if (!arguments) return std::unexpected(arguments.error());
  if (!has_names) actions.push_back({pattern->verb});
  for (const Glob& name : pattern->names) actions.push_back({pattern->verb, name.pattern(), *arguments});
  return {};
}

}  // namespace

Result<std::vector<Action>> parse_actions(std::span<const std::string> texts) {
  std::vector<Action> actions;
  for (const std::string& text : texts) {
    const Result<void> added = add_actions(trimmed(text), actions);
    if (!added) return std::unexpected(quote(text) + ": " + added.error());
  }
  return actions;
}

std::string path_for(std::span<const Action> actions, std::string_view path) {
  if (actions.empty() || info(actions.front().verb).protocol != Protocol::git || split_git_path(path)) {
    return std::string(path);
  }
  if (path.ends_with('/')) path.remove_suffix(1);
  return std::string(path) + (actions.front().verb == Verb::git_fetch ? "/git-upload-pack" : "/git-receive-pack");
}

}  // namespace hallpass::cli
