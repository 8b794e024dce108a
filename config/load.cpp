#include "config/load.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <system_error>
#include <utility>

#include "base/account.hpp"
#include "base/system.hpp"
#include "config/lists/built_in_presets.hpp"
#include "config/load_document.hpp"
#include "config/sections/sections.hpp"

namespace hallpass::config {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view system_file = "/etc/hallpass/hallpass.yaml";
constexpr std::uint16_t default_port = 3128;
constexpr unsigned max_threads = 1024;

/// A profile or grant that names a client's preset neither slows every command nor fails it where that client is
/// missing.
void with_listed_presets(Catalog& catalog, const std::function<void()>& read) {
  const auto built_in = std::exchange(catalog.built_in, listed_rules);
  read();
  catalog.built_in = built_in;
}

/// For an inert reading, which asks no client: one host stands in for those of its preset.
Result<std::vector<std::string>> stand_in_rules(std::string_view name) {
  const BuiltInPreset* preset = find_built_in_preset(name);
  if (preset == nullptr || preset->from_client == nullptr) return listed_rules(name);
  return std::vector{fmt::format("{}.invalid", name)};
}

void read_settings(const Field& root, Settings& settings, const RunReader& read_run) {
  root.section({
      {"listen", [&](const Field& f) { read_listen(f, settings.listen); }},
      {"state_dir", [&](const Field& f) { assign(settings.state_dir, f.path()); }},
      {"threads", [&](const Field& f) { assign(settings.threads, f.number(max_threads)); }},
      {"dns", [&](const Field& f) { read_dns(f, settings); }},
      // Before the sections whose rules may name presets.
      {"presets", [&](const Field& f) { read_presets(f, settings.catalog); }},
      // Before the sections whose rules may need inspection, or that may name secrets.
      {"inspect", [&](const Field& f) { read_inspect(f, settings); }},
      {"secrets", [&](const Field& f) { read_secrets(f, settings); }},
      {"policy", [&](const Field& f) { read_policy(f, settings.catalog, settings.policy); }},
      {"profiles",
       [&](const Field& f) { with_listed_presets(settings.catalog, [&] { read_profiles(f, settings.catalog); }); }},
      {"timeouts", [&](const Field& f) { read_timeouts(f, settings.timeouts); }},
      {"audit", [&](const Field& f) { read_audit(f, settings.audit); }},
      {"admin", [&](const Field& f) { read_admin(f, settings); }},
      {"store", [&](const Field& f) { read_store(f, settings); }},
      {"upstream_proxy", [&](const Field& f) { read_upstream(f, settings.catalog, settings.upstream); }},
      {"metrics", [&](const Field& f) { read_metrics(f, settings); }},
      {"alerts", [&](const Field& f) { read_alerts(f, settings); }},
      {"grants", [&](const Field& f) { with_listed_presets(settings.catalog, [&] { read_grants(f, settings); }); }},
      {"gateway", [&](const Field& f) { read_gateway(f, settings); }},
      {"run",
       [&](const Field& f) {
         if (read_run) read_run(f, settings);
       }},
  });
  check_inspection(root, settings.policy);
}

std::optional<fs::path> from_environment(const char* name) {
  const std::string value = environment_variable(name);
  return value.empty() ? std::nullopt : std::optional<fs::path>(value);
}

/// Absolute, without "." and a final slash. ".." stays: behind a symbolic link it is not the parent in the text.
Result<fs::path> settle(const fs::path& path) {
  if (path.empty()) return std::unexpected("--config and --state-dir need a path, and one of them is empty");
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  if (error) return std::unexpected(fmt::format("{}: cannot be found: {}", path.string(), error.message()));
  fs::path settled;
  for (const auto& part : absolute) {
    if (!part.empty() && part != ".") settled /= part;
  }
  return settled;
}

std::optional<fs::path> choose_file(const Sources& sources) {
  if (sources.file) return sources.file;
  if (auto named = from_environment("HALLPASS_CONFIG")) return named;
  // A file that is there but out of reach is an error later on: running without its policy would allow more.
  std::error_code error;
  if (sources.use_system_file && fs::symlink_status(system_file, error).type() != fs::file_type::not_found) {
    return system_file;
  }
  return std::nullopt;
}

std::optional<fs::path> named_state_dir(const Sources& sources) {
  return sources.state_dir ? sources.state_dir : from_environment("HALLPASS_STATE_DIR");
}

Result<fs::path> choose_state_dir(const Sources& sources, const fs::path& configured) {
  if (const auto named = named_state_dir(sources)) return settle(*named);
  if (!configured.empty()) return settle(configured);
  // The XDG Base Directory Specification has a relative path ignored.
  if (const auto xdg = from_environment("XDG_STATE_HOME"); xdg && xdg->is_absolute()) return settle(*xdg / "hallpass");
  if (const auto home = home_directory()) return settle(*home / ".local/state/hallpass");
  return std::unexpected("there is no home directory to keep state in; pass --state-dir DIR");
}

/// Fills in as much of `settings` as the document gets right.
Result<void> read_document(const Sources& sources, const Node& document, Reading& reading, const RunReader& read_run,
                           Settings& settings) {
  forget_client_settings();
  settings.catalog.built_in = reading.inert ? stand_in_rules : built_in_rules;
  settings.policy.inspect = settings.inspect.on_demand = sources.inspect_on_demand;
  if (!sources.file) return {};
  const auto absolute = settle(*sources.file);
  if (!absolute) return std::unexpected(absolute.error());
  settings.file = *absolute;
  reading.directory = absolute->parent_path();
  read_settings(Field(document, "", reading), settings, read_run);
  if (!reading.faults.empty()) return std::unexpected(describe(*sources.file, reading.faults));
  return {};
}

Result<void> read_file(Sources sources, Settings& settings) {
  Reading reading;
  const auto& file = sources.file = choose_file(sources);
  if (!file) return read_document(sources, {}, reading, {}, settings);
  if (const auto absolute = settle(*file); !absolute) return std::unexpected(absolute.error());
  const auto text = read_text_file(*file);
  if (!text) return std::unexpected(text.error());
  // It was most likely caught half written, and taking it would drop the ceiling and the deny list.
  if (sources.reloading && text->find_first_not_of(" \t\n") == std::string::npos) {
    return std::unexpected(file->string() + ": is empty; to go back to the defaults, write {} in it");
  }
  const auto document = parse_document(*text);
  if (!document) return std::unexpected(describe(*file, {&document.error(), 1}));
  return read_document(sources, *document, reading, {}, settings);
}

Result<Settings> with_defaults(const Sources& sources, Settings settings) {
  auto state_dir = choose_state_dir(sources, settings.state_dir);
  if (!state_dir) return std::unexpected(state_dir.error());
  settings.state_dir = std::move(*state_dir);
  if (settings.listen.empty()) {
    constexpr std::array<std::uint8_t, 4> loopback{127, 0, 0, 1};
    settings.listen.push_back({.address = {Address::v4(loopback), default_port}});
  }
  return settings;
}

}  // namespace

Result<Settings> load(const Sources& sources) {
  Settings settings;
  if (const auto read = read_file(sources, settings); !read) return std::unexpected(read.error());
  return with_defaults(sources, std::move(settings));
}

Result<Settings> load_document(const Sources& sources, const Node& document, Reading& reading,
                               const RunReader& read_run) {
  Settings settings;
  const auto read = read_document(sources, document, reading, read_run, settings);
  if (!read) return std::unexpected(read.error());
  return with_defaults(sources, std::move(settings));
}

Result<std::optional<fs::path>> chosen_file(const Sources& sources) {
  const auto file = choose_file(sources);
  if (!file) return std::nullopt;
  return settle(*file);
}

bool names_state_dir(const Sources& sources) { return named_state_dir(sources).has_value(); }

Result<fs::path> own_state_dir(const Sources& sources) { return choose_state_dir(sources, {}); }

Result<fs::path> locate_state_dir(const Sources& sources) {
  if (const auto named = named_state_dir(sources)) return settle(*named);
  Settings settings;
  if (const auto read = read_file(sources, settings); !read && settings.state_dir.empty()) {
    return std::unexpected(read.error() + "\nto go on without this file, pass --state-dir DIR");
  }
  return choose_state_dir(sources, settings.state_dir);
}

}  // namespace hallpass::config
