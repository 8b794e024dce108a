#include "cli/commands/audit/needs.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text/lexical.hpp"
#include "grants/advice.hpp"
#include "grants/rules/action_pattern.hpp"
#include "grants/rules/path.hpp"

namespace hallpass::cli {
namespace {

constexpr std::size_t most_rules_at_a_place = 1000;
constexpr std::size_t most_paths_of_a_method = 20;
constexpr std::size_t most_methods_at_a_place = 16;

bool is_action_rule(std::string_view rule) {
  return std::ranges::any_of(verb_table, [rule](const VerbInfo& verb) { return rule.starts_with(verb.text); });
}

/// No rule for a host or a path covers it.
bool is_hosted_tool(std::string_view text) { return text.starts_with("model:tool"); }

/// The path of the narrowest rule that covers `path`: itself, or else a folder and "/**".
std::string path_pattern(std::string_view path) {
  constexpr std::size_t longest = 512;
  if (path.empty() || path == "/") return "/.";
  if (PathReading(path).unsafe()) return "/**";
  std::size_t plain = 0;
  while (plain < path.size()) {
    const std::string front(path.substr(0, path.find('/', plain + 1)));
    if (front.size() > longest || front.ends_with('/') || front.ends_with("/.") || front.contains('*')) break;
    if (!Rule::parse("a.test" + front + "/**", ListKind::allow)) break;
    plain = front.size();
  }
  return std::string(path.substr(0, plain)) + (plain == path.size() ? "" : "/**");
}

/// The pattern for the deepest folder that holds all of `paths`.
std::string common_folder(const std::set<std::string>& paths) {
  const std::string& first = *paths.begin();
  const auto shared = static_cast<std::size_t>(std::ranges::mismatch(first, *paths.rbegin()).in1 - first.begin());
  return first.substr(0, first.rfind('/', shared - 1)) + "/**";
}

/// What a rule on actions has after its verb and names.
std::string_view target_of(std::string_view rule) { return rule.substr(rule.rfind(' ') + 1); }

/// The rule for the action at that index, under the conditions that it has met.
std::optional<std::string> rule_to_keep(const Destination& destination, const Deed& deed, std::size_t at,
                                        std::string_view basis) {
  const std::optional<Rule> bare = rule_for_action(deed.actions[at], destination, deed.path);
  if (!bare) return std::nullopt;
  const std::string_view met = conditions_met_by(at, deed.conditions);
  if (met.empty()) return on_one_port(*bare, destination);
  // A record names one rule, however many actions it has.
  if (const Result<Rule> written = Rule::parse(basis, ListKind::allow); written && written->action()) {
    const ActionPattern& pattern = *written->action();
    const auto truths = deed.conditions.find(pattern.conditions_text);
    const Action action = action_of(deed.actions[at]).value_or(Action{});
    if (truths != deed.conditions.end() && at < truths->second.size() && truths->second[at] == 'y' &&
        pattern.verb == action.verb && pattern.test_name(Spelling(action.name)) == Truth::yes) {
      return written->text();
    }
  }
  const std::optional<Rule> rule = with_conditions(*bare, met);
  return rule ? std::optional(on_one_port(*rule, destination)) : std::nullopt;
}

}  // namespace

bool is_narrow_rule(std::string_view rule) {
  if (rule.find_first_of(" /") == std::string_view::npos) return false;
  const Result<Rule> parsed = Rule::parse(rule, ListKind::allow);
  return parsed && parsed->is_http();
}

bool Needs::add_tunnel(const Basis& basis) {
  if (is_narrow_rule(basis.rule)) return false;
  ++tunnels_;
  return true;
}

void Needs::add_request(const Destination& destination, const Deed& deed, const Basis& basis) {
  const bool by_line = !is_action_rule(basis.rule) && is_narrow_rule(basis.rule);
  // A model API is read whatever the rules are. Whoever has named no model does not want to be held to one.
  const bool names_models = basis.among_narrow || basis.rule.starts_with("model:");
  bool is_covered = false;
  for (std::size_t at = 0; at < deed.actions.size(); ++at) {
    const std::string& action = deed.actions[at];
    if (!is_hosted_tool(action) && (by_line || (action.starts_with("model:") && !names_models))) continue;
    if (const std::optional<std::string> rule = rule_to_keep(destination, deed, at, basis.rule)) {
      keep(*rule);
    } else {
      ++left_out_;
    }
    is_covered = is_covered || !is_hosted_tool(action);
  }
  has_actions_ = has_actions_ || is_covered;
  if (is_covered) return;
  // The operator's own rule says better than a list of paths what the work may touch.
  if (by_line || (deed.actions.empty() && is_action_rule(basis.rule))) return keep(std::string(basis.rule));
  if (deed.unreadable && is_action_endpoint(deed.path)) {
    has_actions_ = true;
    if (unread_.size() < most_paths_of_a_method) unread_.insert(path_pattern(deed.path));
    return;
  }
  has_plain_requests_ = has_plain_requests_ || !basis.among_narrow;
  add_line(deed);
}

std::vector<std::string> Needs::unread(const std::string& site) const {
  std::vector<std::string> found;
  if (whole_host()) return found;
  for (const std::string& path : unread_) found.push_back(site + path);
  return found;
}

void Needs::keep(const std::string& rule) {
  if (rules_.size() < most_rules_at_a_place) rules_.insert(rule);
  if (!rules_.contains(rule)) ++left_out_;
}

void Needs::add_line(const Deed& deed) {
  const bool has_room = paths_.size() < most_methods_at_a_place || paths_.contains(deed.method);
  if (!has_room || !lexical::is_word(deed.method, "-_") || deed.method != in_capitals(deed.method)) {
    ++left_out_;
    return;
  }
  std::set<std::string>& paths = paths_[deed.method];
  const std::string pattern = path_pattern(deed.path);
  const auto covers = [&pattern](std::string_view known) {
    return known.ends_with("/**") && pattern.starts_with(known.substr(0, known.size() - 2));
  };
  if (std::ranges::none_of(paths, covers)) paths.insert(pattern);
  if (paths.size() > most_paths_of_a_method) paths = {common_folder(paths)};
}

std::vector<std::string> Needs::rules(const std::string& site) const {
  // What only serves named actions comes with any rule of its kind.
  const auto comes_with_another = [this](const std::string& rule) {
    const std::string_view kind = rule.starts_with("mcp:session ")                                    ? "mcp:"
                                  : rule.starts_with("git:push=" + std::string(unknown_branch) + ' ') ? "git:push="
                                                                                                      : "";
    return !kind.empty() && std::ranges::any_of(rules_, [&](const std::string& other) {
      const bool is_of_kind = other.starts_with(kind) || (kind != "mcp:" && other.starts_with("git:delete="));
      return other != rule && is_of_kind && target_of(other) == target_of(rule);
    });
  };
  std::vector<std::string> found;
  for (const std::string& rule : rules_) {
    if (whole_host() ? is_hosted_tool(rule) : !comes_with_another(rule)) found.push_back(rule);
  }
  if (whole_host()) return found;
  for (const auto& [method, paths] : paths_) {
    for (const std::string& path : paths)
      found.push_back(fmt::format("{} {}{}", method, site, path == "/**" ? "" : path));
  }
  return found;
}

}  // namespace hallpass::cli
