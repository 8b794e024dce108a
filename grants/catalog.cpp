#include "grants/catalog.hpp"

#include "grants/lexical.hpp"

namespace hallpass {

Result<std::vector<Rule>> Catalog::expand(std::string_view text, ListKind list) const {
  constexpr std::string_view marker = "preset:";
  text = lexical::trimmed(text);
  std::vector<Rule> rules;
  if (lexical::lowered(text.substr(0, marker.size())) != marker) {
    auto rule = Rule::parse(text, list);
    if (!rule) return std::unexpected(std::move(rule.error()));
    rules.push_back(std::move(*rule));
    return rules;
  }

  const std::string_view preset = lexical::trimmed(text.substr(marker.size()));
  const auto found = presets.find(preset);
  if (found == presets.end()) {
    return std::unexpected(
        "unknown preset " + lexical::quote(preset) +
        ": define it under presets in the configuration (built-in presets are not supported by this version)");
  }
  for (const std::string& line : found->second) {
    auto rule = Rule::parse(line, list);
    if (!rule) return std::unexpected("preset " + lexical::quote(preset) + ": " + rule.error());
    rules.push_back(std::move(*rule));
  }
  return rules;
}

}  // namespace hallpass
