#include "config/lists/rule_line.hpp"

#include <algorithm>

#include "base/text/words.hpp"
#include "grants/rules/action_pattern.hpp"
#include "grants/rules/rule.hpp"

namespace hallpass::config {
namespace {

using lexical::take_while;

bool is_separator(char c) { return c == ',' || c == ' ' || c == '\t'; }

std::string_view take_piece(std::string_view& text) {
  return take_while(text, [](char c) { return !is_separator(c); });
}

bool is_method_name(std::string_view piece) {
  return piece.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") == std::string_view::npos;
}

/// A method, a keyword of another format, or a `*` that a slip parted from its domain.
bool is_bare_word(std::string_view piece) {
  return piece.find_first_of(".:/", 1) == std::string_view::npos && lowered(piece) != "localhost";
}

bool names_action(std::string_view piece) { return ActionPattern::size_in(piece) > 0; }

bool continues_over_comma(std::string_view rule, std::string_view next) {
  // Too long to be a rule already, and searching it at every comma would take quadratic time.
  if (rule.size() > 1024) return true;
  const auto so_far = rule.contains('/') ? Rule::parse(rule, ListKind::deny) : std::unexpected("");
  if (so_far && !so_far->path().empty()) return !rule.ends_with('*') && !next.contains("://");
  const std::string_view ports = next.substr(0, next.find('/'));
  return rule.contains(':') && ports.find_first_not_of("0123456789-") == std::string_view::npos;
}

/// `rest` is what follows `next`.
bool continues_over_space(std::string_view rule, std::string_view next, std::string_view rest) {
  // The first two begin the lines of a hosts file, which lists names to block.
  if (rule == "0.0.0.0" || rule == "127.0.0.1" || lowered(rule.substr(0, 8)) == "preset:") return true;
  return rest.empty() && is_bare_word(next);
}

std::string_view take_plain_rule(std::string_view& text) {
  const char* const start = text.begin();
  bool has_host = false;
  for (std::string_view last = take_piece(text);;) {
    has_host = has_host || !is_bare_word(last);
    const std::string_view rule(start, text.begin());
    std::string_view rest = text;
    const std::string_view gap = take_while(rest, is_separator);
    const std::string_view next = take_piece(rest);
    if (next.empty() || (has_host && names_action(next))) return rule;
    const bool continues = gap.contains(',')
                               ? (!has_host && is_method_name(last)) || (gap == "," && continues_over_comma(rule, next))
                               : !has_host || continues_over_space(rule, next, rest);
    if (!continues) return rule;
    last = next;
    text = rest;
  }
}

std::string_view take_rule(std::string_view& text) {
  const char* const start = text.begin();
  std::string_view rest = text;
  if (names_action(take_piece(rest))) {
    text.remove_prefix(ActionPattern::size_in(text));
    take_while(text, [](char c) { return c == ' ' || c == '\t'; });
  }
  return {start, take_plain_rule(text).end()};
}

}  // namespace

std::vector<std::string_view> rules_in_line(std::string_view line) {
  std::vector<std::string_view> rules;
  for (take_while(line, is_separator); !line.empty(); take_while(line, is_separator)) {
    // Spreadsheets and people who think of YAML put quotes around rules.
    const std::size_t close = line[0] == '"' || line[0] == '\'' ? line.find(line[0], 1) : std::string_view::npos;
    if (close == std::string_view::npos) {
      rules.push_back(take_rule(line));
      continue;
    }
    std::ranges::copy(rules_in_line(line.substr(1, close - 1)), std::back_inserter(rules));
    line.remove_prefix(close + 1);
  }
  return rules;
}

}  // namespace hallpass::config
