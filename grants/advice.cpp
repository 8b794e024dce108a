#include "grants/advice.hpp"

#include <algorithm>
#include <utility>

#include "base/text/lexical.hpp"
#include "grants/rules/action_pattern.hpp"
#include "grants/rules/git_endpoint.hpp"
#include "grants/rules/graphql_endpoint.hpp"
#include "grants/rules/path.hpp"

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
  if (is_graphql_endpoint(path)) return "graphql:query";
  return path.ends_with("/mcp") ? "mcp:session" : "";
}

std::optional<Rule> rule_for_line(const Destination& destination, const HttpLine& line) {
  // A rule takes a final slash for all that lies below it. That is near enough only for reading a deep folder.
  const bool reads = line.method == "GET" || line.method == "HEAD";
  const bool spans_much =
      line.path.size() > 1 && line.path.ends_with('/') && (!reads || std::ranges::count(line.path, '/') < 3);
  if (spans_much || !lexical::is_word(line.method, "-_") || !lexical::is_word(line.path, "/._-~@+%:="))
    return std::nullopt;
  return narrowest_rule(destination, line);
}

/// `text` as a key or a value that stands for itself alone.
std::string literal_word(const std::string& text) {
  const std::string pattern = pattern_for({Verb::mcp_tool, text});
  const std::string word = text.empty() ? "" : pattern.substr(pattern.find('=') + 1);
  return word.starts_with('"') ? word : '"' + word + '"';
}

std::string_view longest_with(std::string_view letters, std::size_t action, const Conditions& weighed) {
  std::string_view longest;
  for (const auto& [text, truths] : weighed) {
    if (action < truths.size() && letters.contains(truths[action]) && text.size() > longest.size()) longest = text;
  }
  return longest;
}

}  // namespace

Provisos provisos_of(std::span<const std::string> actions, const Conditions& weighed) {
  Provisos provisos;
  for (std::size_t at = 0; at < actions.size(); ++at) {
    if (const std::string_view text = longest_with("yn?", at, weighed); !text.empty())
      provisos.emplace(actions[at], text);
  }
  return provisos;
}

std::string_view conditions_met_by(std::size_t action, const Conditions& weighed) {
  return longest_with("y", action, weighed);
}

std::optional<Rule> with_conditions(const Rule& rule, std::string_view conditions) {
  Result<Rule> narrowed =
      Rule::parse(std::string(rule.text()).insert(rule.action()->text.size(), conditions), ListKind::allow);
  return narrowed ? std::optional(std::move(*narrowed)) : std::nullopt;
}

std::optional<Rule> with_keys_of(const Rule& rule, std::string_view conditions, const ValueAt& value_at) {
  const Result<ActionPattern> pattern = ActionPattern::parse(std::string(info(Verb::mcp_tool).text).append(conditions));
  if (!pattern) return std::nullopt;
  std::string text;
  for (const Condition& condition : pattern->conditions) {
    char mark = text.empty() ? '{' : ',';
    for (const std::string& key : condition.keys) text.append(1, std::exchange(mark, '.')).append(literal_word(key));
    const std::optional<std::string> value = value_at ? value_at(condition.keys) : std::nullopt;
    text.append("=").append(literal_word(value.value_or(in_capitals(condition.keys.back()))));
  }
  return with_conditions(rule, text.empty() ? text : text + '}');
}

bool is_action_endpoint(std::string_view path) { return !least_action_at(path).empty(); }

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
                                    std::span<const std::string> actions, const Provisos& provisos) {
  std::vector<Rule> rules;
  const auto add = [&rules](std::optional<Rule> rule) {
    if (rule && std::ranges::count(rules, rule->text(), &Rule::text) == 0) rules.push_back(std::move(*rule));
  };
  for (const std::string& action : actions) {
    const std::optional<Rule> rule = rule_for_action(action, destination, line.path);
    const auto proviso = provisos.find(action);
    add(rule && proviso != provisos.end() ? with_keys_of(*rule, proviso->second) : rule);
  }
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
