#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/lists/registries.hpp"
#include "grants/terms/catalog.hpp"

namespace hallpass::config {

/// One file of config/presets.
struct BuiltInPreset {
  std::string_view name;
  std::string_view summary;
  std::vector<std::string_view> warnings;
  std::vector<std::string> rules;
  /// Set in place of `rules` where the hosts come from a client's settings.
  Result<Registries> (*from_client)() = nullptr;
};

/// In the order of their names.
std::span<const BuiltInPreset> built_in_presets();
const BuiltInPreset* find_built_in_preset(std::string_view name);

/// For Catalog::built_in. A client's settings are read at their first use and then remembered, so that a server waits
/// for a slow client once. Any thread may call it.
Result<std::vector<std::string>> built_in_rules(std::string_view name);

/// The same for a thread that must not wait: a client's preset is what was last read for it.
Result<std::vector<std::string>> remembered_rules(std::string_view name);

/// The built-in presets that `spec` or its profile names, also by way of one in the configuration.
/// `with_configured` adds the names of those.
std::set<std::string> presets_behind(const GrantSpec& spec, const Catalog& catalog, bool with_configured);

using ClientPresetSet = std::set<const BuiltInPreset*>;
/// Those that `spec` or its profile names, and for which `built_in_rules` would turn to a client. It does not wait.
ClientPresetSet unread_client_presets(const GrantSpec& spec, const Catalog& catalog);
/// This may take seconds.
void read_client_presets(const ClientPresetSet& presets);

/// The listed rules without turning to any client, whose preset comes out empty.
Result<std::vector<std::string>> listed_rules(std::string_view name);

/// The presets for which a client's settings have been read since the configuration was loaded.
std::set<std::string> presets_read_from_clients();

/// Makes the next use read the clients' settings again.
void forget_client_settings();

}  // namespace hallpass::config
