#include "cli/run/protection.hpp"

#include "config/rule_file.hpp"

namespace hallpass::cli {
namespace {

namespace fs = std::filesystem;

/// Some presets are read from a package client's settings, where the command could add a host for its next run.
std::vector<fs::path> files_behind(const RuleSpec& rule, const fs::path& home) {
  const std::optional<std::string> preset = config::preset_named(rule.text);
  if (preset == "npm") {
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

}  // namespace

Protection protection_for(const Arguments& arguments, const config::Settings& settings, const GrantSpec& spec) {
  const fs::path home = environment_variable("HOME");
  const fs::path xdg = environment_variable("XDG_STATE_HOME");
  Protection protection{.hidden = {settings.state_dir, settings.audit.key_file, "/var/lib/hallpass"}};
  if (home.is_absolute()) protection.hidden.push_back(home / ".local/state/hallpass");
  if (xdg.is_absolute()) protection.hidden.push_back(xdg / "hallpass");

  const bool has_password = settings.upstream && !settings.upstream->authorization.empty();
  (has_password ? protection.hidden : protection.read_only).push_back(settings.file);
  for (const std::string& file : arguments.all("--allow-file")) protection.read_only.emplace_back(file);
  std::vector<RuleSpec> rules = spec.allow;
  if (const auto profile = settings.catalog.profiles.find(spec.profile); profile != settings.catalog.profiles.end()) {
    rules.insert(rules.end(), profile->second.allow.begin(), profile->second.allow.end());
  }
  for (const RuleSpec& rule : rules) {
    for (fs::path& file : files_behind(rule, home)) protection.read_only.push_back(std::move(file));
  }

  for (const std::string& socket : arguments.all("--socket")) protection.sockets.emplace_back(socket);
  return protection;
}

}  // namespace hallpass::cli
