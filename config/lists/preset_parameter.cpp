#include "config/lists/preset_parameter.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text/words.hpp"

namespace hallpass::config {
namespace {

std::vector<std::string_view> parameter_parts(std::string_view name) {
  return split(name.substr(name.find(':') + 1), '/');
}

/// It has nothing that means something in a rule or a path.
bool is_plain_part(std::string_view part) {
  constexpr std::size_t longest = 100;
  return part.size() <= longest && lexical::is_word(part, "._-") && part.find_first_not_of('.') != std::string::npos;
}

}  // namespace

Result<std::vector<std::string>> filled_in_rules(const BuiltInPreset& preset, std::string_view name) {
  const auto placeholders = parameter_parts(preset.name);
  // People copy the name from a remote's URL.
  const auto values = parameter_parts(name.substr(0, name.size() - (name.ends_with(".git") ? 4 : 0)));
  if (values.size() != placeholders.size() || !std::ranges::all_of(values, is_plain_part)) {
    return std::unexpected(fmt::format(
        R"(preset {}: write {}, each part in up to 100 letters, digits, ".", "_" and "-")", quote(name), preset.name));
  }
  std::vector<std::string> rules;
  for (std::string_view rest : preset.rules) {
    // In one pass, since a value may itself spell a placeholder.
    for (std::string& rule = rules.emplace_back(); !rest.empty();) {
      const auto found =
          std::ranges::find_if(placeholders, [&](std::string_view one) { return rest.starts_with(one); });
      const bool fills = found != placeholders.end();
      rule += fills ? values[static_cast<std::size_t>(found - placeholders.begin())] : rest.substr(0, 1);
      rest.remove_prefix(fills ? found->size() : 1);
    }
  }
  return rules;
}

}  // namespace hallpass::config
