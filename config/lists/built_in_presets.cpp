#include "config/lists/built_in_presets.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>

#include "base/text/words.hpp"
#include "config/lists/preset_parameter.hpp"
#include "grants/terms/fields.hpp"

namespace hallpass::config {
namespace {

using Rules = Result<std::vector<std::string>>;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::minutes retry_failure_after{1};

BuiltInPreset read_preset(std::string_view name, std::string_view text) {
  constexpr std::string_view own_name = "# name: ";
  constexpr std::string_view summary = "# summary: ";
  constexpr std::string_view warning = "# warning: ";
  BuiltInPreset preset{.name = name};
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with(own_name)) preset.name = trimmed(line.substr(own_name.size()));
    if (line.starts_with(summary)) preset.summary = trimmed(line.substr(summary.size()));
    if (line.starts_with(warning)) preset.warnings.push_back(trimmed(line.substr(warning.size())));
    if (const auto rule = trimmed(line.substr(0, line.find('#'))); !rule.empty()) preset.rules.emplace_back(rule);
  }
  if (name == "npm" || name == "npm-read") preset.from_client = npm_registries;
  if (name == "apt") preset.from_client = apt_registries;
  if (name == "conda") preset.from_client = conda_registries;
  return preset;
}

/// What the clients have said. Its lock is never held while one is asked.
class ClientAnswers {
 public:
  bool is_current(const BuiltInPreset& preset) {
    const std::lock_guard lock(mutex_);
    const auto found = answers_.find(preset.name);
    if (found == answers_.end()) return false;
    const Answer& answer = found->second;
    return answer.generation == generation_ && (answer.rules || Clock::now() < answer.retry_at);
  }

  void read(const BuiltInPreset& preset) {
    if (is_current(preset)) return;
    const unsigned generation = generation_;
    Rules rules = ask(preset);
    const std::lock_guard lock(mutex_);
    answers_.insert_or_assign(preset.name, Answer{std::move(rules), Clock::now() + retry_failure_after, generation});
  }

  Rules latest(const BuiltInPreset& preset) {
    const std::lock_guard lock(mutex_);
    if (const auto found = answers_.find(preset.name); found != answers_.end()) return found->second.rules;
    return std::unexpected(fmt::format("preset:{} came in with a reload just now; try again", preset.name));
  }

  std::set<std::string> names() {
    const std::lock_guard lock(mutex_);
    std::set<std::string> asked;
    for (const auto& [name, answer] : answers_) {
      if (answer.generation == generation_) asked.emplace(name);
    }
    return asked;
  }

  /// The answers stay, for requests that are being worked out.
  void outdate() { ++generation_; }

 private:
  struct Answer {
    Rules rules;
    Clock::time_point retry_at;
    unsigned generation;
  };

  static Rules ask(const BuiltInPreset& preset) {
    const auto registries = preset.from_client();
    if (registries && !registries->rules().empty()) {
      std::vector<std::string> rules = registries->rules();
      if (preset.name.ends_with("-read")) {
        for (std::string& rule : rules) rule.insert(0, "GET,HEAD ");
      }
      return rules;
    }
    return std::unexpected(fmt::format(
        "preset:{0} takes its hosts from this machine's settings, but {1}; list them in the configuration, as in "
        "\"presets: {{{0}: [mirror.example.com]}}\"",
        preset.name, registries ? "those name no HTTP or HTTPS host" : registries.error()));
  }

  std::atomic<unsigned> generation_ = 0;
  std::mutex mutex_;
  std::map<std::string_view, Answer> answers_;
};

ClientAnswers& client_answers() {
  static ClientAnswers answers;
  return answers;
}

/// "github:" for "github:acme/app".
std::string_view without_parameter(std::string_view name) {
  return name.contains(':') ? name.substr(0, name.find(':') + 1) : name;
}

const BuiltInPreset* find_client_preset(std::string_view name) {
  const BuiltInPreset* preset = find_built_in_preset(name);
  return preset != nullptr && preset->from_client != nullptr ? preset : nullptr;
}

std::string describe_unknown(std::string_view name) {
  std::vector<std::string_view> names;
  for (const BuiltInPreset& preset : built_in_presets()) names.push_back(preset.name);
  const auto meant = closest(name, names);
  return fmt::format("unknown preset {}: {}", quote(name),
                     meant ? fmt::format("did you mean \"{}\"?", *meant)
                           : "choose from \"hallpass preset list\", or define it under presets in the configuration");
}

}  // namespace

std::span<const BuiltInPreset> built_in_presets() {
  static const std::vector<BuiltInPreset> presets{
#include "preset_files.inc"
  };
  return presets;
}

const BuiltInPreset* find_built_in_preset(std::string_view name) {
  const auto presets = built_in_presets();
  const auto found = std::ranges::find(presets, without_parameter(name),
                                       [](const BuiltInPreset& preset) { return without_parameter(preset.name); });
  return found == presets.end() ? nullptr : &*found;
}

Rules built_in_rules(std::string_view name) {
  if (const BuiltInPreset* preset = find_client_preset(name)) client_answers().read(*preset);
  return remembered_rules(name);
}

Rules remembered_rules(std::string_view name) {
  const BuiltInPreset* preset = find_client_preset(name);
  return preset != nullptr ? client_answers().latest(*preset) : listed_rules(name);
}

std::set<std::string> presets_behind(const GrantSpec& spec, const Catalog& catalog, bool with_configured) {
  std::vector<RuleLine> lines = rule_lines(spec);
  if (const auto profile = catalog.profiles.find(spec.profile); profile != catalog.profiles.end()) {
    std::ranges::copy(rule_lines(profile->second), std::back_inserter(lines));
  }
  std::set<std::string> names;
  for (const RuleLine& line : lines) {
    const std::optional<std::string> name = preset_named(line.text);
    if (!name) continue;
    const auto configured = catalog.presets.find(*name);
    if (with_configured || configured == catalog.presets.end()) names.insert(*name);
    if (configured == catalog.presets.end()) continue;
    for (const std::string& inner : configured->second) {
      if (const std::optional<std::string> built_in = preset_named(inner)) names.insert(*built_in);
    }
  }
  return names;
}

ClientPresetSet unread_client_presets(const GrantSpec& spec, const Catalog& catalog) {
  ClientPresetSet unread;
  for (const std::string& name : presets_behind(spec, catalog, false)) {
    const BuiltInPreset* preset = find_client_preset(name);
    if (preset != nullptr && !client_answers().is_current(*preset)) unread.insert(preset);
  }
  return unread;
}

void read_client_presets(const ClientPresetSet& presets) {
  for (const BuiltInPreset* preset : presets) client_answers().read(*preset);
}

Rules listed_rules(std::string_view name) {
  const BuiltInPreset* preset = find_built_in_preset(name);
  if (preset == nullptr) return std::unexpected(describe_unknown(name));
  return name.contains(':') ? filled_in_rules(*preset, name) : preset->rules;
}

std::set<std::string> presets_read_from_clients() { return client_answers().names(); }

void forget_client_settings() { client_answers().outdate(); }

}  // namespace hallpass::config
