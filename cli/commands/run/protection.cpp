#include "cli/commands/run/protection.hpp"

#include <set>

#include "config/lists/built_in_presets.hpp"

namespace hallpass::cli {
namespace {

namespace fs = std::filesystem;

/// Some presets are read from a package client's settings, where the command could add a host for its next run.
std::vector<fs::path> files_behind(std::string_view preset, const fs::path& home) {
  if (preset == "npm" || preset == "npm-read") {
    return {home / ".npmrc", environment_variable("npm_config_userconfig"),
            environment_variable("NPM_CONFIG_USERCONFIG"), environment_variable("npm_config_globalconfig"),
            environment_variable("NPM_CONFIG_GLOBALCONFIG")};
  }
  if (preset == "conda") {
    return {home / ".condarc", home / ".mambarc", environment_variable("CONDARC"), environment_variable("MAMBARC")};
  }
  if (preset == "apt") return {"/etc/apt/sources.list", "/etc/apt/sources.list.d"};
  return {};
}

/// Every file that the configuration names for a key, a token or a secret.
std::vector<fs::path> secret_files(const config::Settings& settings) {
  std::vector<fs::path> files{settings.audit.key_file, settings.inspect.ca_key_file, settings.admin_listener.key_file};
  for (const auto& secret : settings.secrets) files.push_back(secret.source.file);
  for (const auto& token : settings.admin_listener.tokens) files.push_back(token.file);
  for (const auto& listener : settings.listen) files.push_back(listener.key_file);
  for (const auto& grant : settings.grants) files.push_back(grant.env_file);
  if (settings.alerts.webhook) files.push_back(settings.alerts.webhook->key_file);
  return files;
}

/// The URLs of a database and of a webhook can hold one in too many ways to tell.
bool may_hold_password(const config::Settings& settings) {
  return (settings.upstream && !settings.upstream->authorization.empty()) || settings.fleet.enabled() ||
         settings.alerts.webhook.has_value();
}

}  // namespace

sandbox::Protection protection_for(const Arguments& arguments, const config::Settings& settings,
                                   const GrantSpec& spec) {
  const fs::path home = environment_variable("HOME");
  const fs::path xdg = environment_variable("XDG_STATE_HOME");
  sandbox::Protection protection{.hidden = secret_files(settings)};
  protection.hidden.insert(protection.hidden.end(), {settings.state_dir, "/var/lib/hallpass"});
  if (home.is_absolute()) protection.hidden.push_back(home / ".local/state/hallpass");
  if (xdg.is_absolute()) protection.hidden.push_back(xdg / "hallpass");

  (may_hold_password(settings) ? protection.hidden : protection.read_only).push_back(settings.file);
  for (const std::string& file : arguments.all("--allow-file")) protection.read_only.emplace_back(file);
  // Those that a server would read for the grant's rules, and those that this process has read for any list.
  std::set<std::string> presets = config::presets_behind(spec, settings.catalog, true);
  presets.merge(config::presets_read_from_clients());
  for (const std::string& preset : presets) {
    for (fs::path& file : files_behind(preset, home)) protection.read_only.push_back(std::move(file));
  }

  for (const std::string& socket : arguments.all("--socket")) protection.sockets.emplace_back(socket);
  return protection;
}

}  // namespace hallpass::cli
