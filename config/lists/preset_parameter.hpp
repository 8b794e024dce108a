#pragma once

#include "config/lists/built_in_presets.hpp"

namespace hallpass::config {

/// The rules of a preset whose name has placeholders, as "github:OWNER/REPO" has, for a `name` that fills them in.
Result<std::vector<std::string>> filled_in_rules(const BuiltInPreset& preset, std::string_view name);

}  // namespace hallpass::config
