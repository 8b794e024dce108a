#include "grants/terms/catalog.hpp"

#include "base/text/lexical.hpp"
#include "grants/rules/name_patterns.hpp"

namespace hallpass {
namespace {

constexpr std::string_view repository_marker = "github:";

/// "github:acme/app" needs no "preset:", but "github:8080/app" is a host, a port and a path.
bool is_repository(std::string_view rule) {
  if (lexical::lowered(rule.substr(0, repository_marker.size())) != repository_marker) return false;
  rule.remove_prefix(repository_marker.size());
  return rule.substr(0, rule.find('/')).find_first_not_of("0123456789,-*") != std::string_view::npos;
}

/// Stored rules are not held to the list of suffixes, which changes from one release to the next.
Result<Rule> parse_new_rule(std::string_view text, ListKind list) {
  auto rule = Rule::parse(text, list);
  if (!rule || list == ListKind::deny || !spans_registry(*rule)) return rule;
  const std::string suffix(fixed_domain(rule->name()));
  return std::unexpected("rule " + lexical::quote(rule->text()) +
                         ": it would allow anyone's names under the public suffix " + suffix +
                         ": name a domain, as in *.example." + suffix + ", or write * for every host");
}

Result<void> add_rule(std::string_view preset, std::string_view line, ListKind list, std::vector<Rule>& rules) {
  auto rule = parse_new_rule(line, list);
  if (!rule) return std::unexpected("preset " + lexical::quote(preset) + ": " + rule.error());
  rules.push_back(std::move(*rule));
  return {};
}

Result<void> add_built_in(const Catalog& catalog, std::string_view preset, ListKind list, std::vector<Rule>& rules) {
  if (catalog.built_in == nullptr) {
    return std::unexpected("unknown preset " + lexical::quote(preset) +
                           ": define it under presets in the configuration");
  }
  const auto lines = catalog.built_in(preset);
  if (!lines) return std::unexpected(lines.error());
  for (const std::string& line : *lines) {
    if (auto added = add_rule(preset, line, list, rules); !added) return added;
  }
  return {};
}

Result<void> add_preset(const Catalog& catalog, std::string_view preset, ListKind list, std::vector<Rule>& rules) {
  const auto found = catalog.presets.find(preset);
  if (found == catalog.presets.end()) return add_built_in(catalog, preset, list, rules);
  for (const std::string& line : found->second) {
    // The catalog holds no chains, so a preset that is named in another is a built-in one.
    const auto inner = preset_named(line);
    auto added = inner ? add_built_in(catalog, *inner, list, rules) : add_rule(preset, line, list, rules);
    if (!added) return added;
  }
  return {};
}

}  // namespace

std::optional<std::string> preset_named(std::string_view rule) {
  constexpr std::string_view marker = "preset:";
  rule = lexical::trimmed(rule);
  if (is_repository(rule)) return std::string(repository_marker).append(rule.substr(repository_marker.size()));
  if (lexical::lowered(rule.substr(0, marker.size())) != marker) return std::nullopt;
  return std::string(lexical::trimmed(rule.substr(marker.size())));
}

Result<std::vector<Rule>> Catalog::expand(std::string_view text, ListKind list) const {
  std::vector<Rule> rules;
  if (const auto preset = preset_named(text)) {
    if (const auto added = add_preset(*this, *preset, list, rules); !added) return std::unexpected(added.error());
    return rules;
  }
  auto rule = parse_new_rule(text, list);
  if (!rule) return std::unexpected(std::move(rule.error()));
  rules.push_back(std::move(*rule));
  return rules;
}

}  // namespace hallpass
