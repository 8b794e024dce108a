#pragma once

#include <map>
#include <string>
#include <vector>

#include "grants/terms/policy.hpp"

namespace hallpass {

/// The named lists and profiles that grants may refer to.
struct Catalog {
  std::map<std::string, std::vector<std::string>, std::less<>> presets;
  std::map<std::string, GrantSpec, std::less<>> profiles;
  /// Asked for a name that is not in `presets`. Finding a built-in preset may read files, so it waits for its use.
  Result<std::vector<std::string>> (*built_in)(std::string_view name) = nullptr;

  /// The rules that one line stands for: itself, or those of the preset that it names.
  Result<std::vector<Rule>> expand(std::string_view text, ListKind list) const;
};

/// NAME, if `rule` is "preset:NAME".
std::optional<std::string> preset_named(std::string_view rule);

}  // namespace hallpass
