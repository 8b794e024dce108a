#include "grants/advice.hpp"

#include <algorithm>

#include "base/text/lexical.hpp"
#include "grants/rules/git_endpoint.hpp"

namespace hallpass {
namespace {

/// Providers date their hosted tools, as in web_search_20250305, and a client's update moves the date.
std::size_t undated_size(std::string_view tool) {
  const std::size_t date = tool.find("_20");
  const bool is_dated = date != std::string_view::npos && date > 0 && tool.size() - date > 8 &&
                        tool.find_first_not_of("0123456789_", date) == std::string_view::npos;
  return is_dated ? date : tool.size();
}

/// At these endpoints, a rule for the method and path would allow every action. So advice starts with the least.
std::string_view least_action_at(std::string_view path) {
  if (const auto git = split_git_path(path); git && git->service != GitService::files) {
    return git->service == GitService::receive ? "git:push" : "git:fetch";
  }
  if (path.ends_with('/')) path.remove_suffix(1);
  if (path.ends_with("/graphql")) return "graphql:query";
  return path.ends_with("/mcp") ? "mcp:session" : "";
}

std::optional<Rule> rule_for_line(const Destination& destination, const HttpLine& line) {
  // A rule takes a final slash for all that lies below it.
  const bool spans_much = line.path.size() > 1 && line.path.ends_with('/') && std::ranges::count(line.path, '/') < 3;
  if (spans_much || !lexical::is_word(line.method, "-_") || !lexical::is_word(line.path, "/._-~@+%:="))
    return std::nullopt;
  return narrowest_rule(destination, line);
}

}  // namespace

std::optional<Action> action_of(std::string_view text) {
  const std::string_view verb = text.substr(0, text.find('='));
  const auto* found = std::ranges::find(verb_table, verb, &VerbInfo::text);
  if (found == verb_table.end()) return std::nullopt;
  return Action{.verb = static_cast<Verb>(found - verb_table.begin()),
                .name = std::string(text.substr(std::min(text.size(), verb.size() + 1)))};
}

std::optional<Rule> rule_for_action(std::string_view text, const Destination& destination, std::string_view path) {
  std::optional<Action> action = action_of(text);
  if (!action) return std::nullopt;
  std::string& name = action->name;
  if (name.empty() && action->verb == Verb::git_push) name = unknown_branch;
  if (name.empty() && info(action->verb).protocol == Protocol::graphql) name = "__typename";
  const bool is_dated =
      action->verb == Verb::model_tool && lexical::is_word(name, "_") && undated_size(name) < name.size();
  if (is_dated) name.resize(undated_size(name));
  std::optional<Rule> rule = narrowest_rule(*action, destination, path);
  if (!rule || !is_dated) return rule;
  return Rule::parse(std::string(rule->text()).insert(rule->text().find(' '), "*"), ListKind::allow).value_or(*rule);
}

std::vector<Rule> rules_for_refused(const Destination& destination, const HttpLine& line,
                                    std::span<const std::string> actions) {
  std::vector<Rule> rules;
  const auto add = [&rules](std::optional<Rule> rule) {
    if (rule && std::ranges::count(rules, rule->text(), &Rule::text) == 0) rules.push_back(std::move(*rule));
  };
  for (const std::string& action : actions) add(rule_for_action(action, destination, line.path));
  if (!actions.empty()) return rules;
  const std::string_view least = least_action_at(line.path);
  if (least == "graphql:query") {
    // Queries only read, and the refused one is not known.
    const std::optional<Rule> endpoint = narrowest_rule(destination, HttpLine{"", line.path});
    const Result<Rule> queries = Rule::parse("graphql:query " + (endpoint ? endpoint->text() : ""), ListKind::allow);
    if (queries) add(*queries);
  } else {
    add(least.empty() ? rule_for_line(destination, line) : rule_for_action(least, destination, line.path));
  }
  return rules;
}

std::string on_one_port(const Rule& rule, const Destination& destination) {
  std::string text = rule.text();
  if (rule.ports().size() == 1) return text;
  return text.insert(text.rfind(' ') + 1, destination.port == https_port ? "https://" : "http://");
}

}  // namespace hallpass
