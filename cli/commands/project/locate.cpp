#include "cli/commands/project/locate.hpp"

#include <algorithm>

#include "cli/commands/project/ledger.hpp"
#include "config/load_document.hpp"
#include "sandbox/files/plan/working_tree.hpp"

namespace hallpass::cli {

namespace fs = std::filesystem;

std::optional<fs::path> repository_root(const fs::path& folder) {
  return sandbox::working_tree_of(folder, sandbox::home_folder());
}

bool is_in_project_of(const fs::path& folder, const fs::path& path) {
  // The home folder holds credentials too.
  return !is_within(sandbox::home_folder(), folder) &&
         is_within(destination_of(path), repository_root(folder).value_or(folder));
}

std::vector<fs::path> project_file_places() {
  std::error_code error;
  fs::path folder = fs::current_path(error);
  if (folder.empty()) return {};
  const fs::path root = repository_root(folder).value_or(folder);
  std::vector places{folder / project_file_name};
  while (folder != root) places.push_back((folder = folder.parent_path()) / project_file_name);
  return places;
}

std::optional<fs::path> find_project_file() {
  for (const fs::path& place : project_file_places()) {
    if (sandbox::status_of(place)) return place;
  }
  return std::nullopt;
}

std::optional<fs::path> named_configuration(const Arguments& arguments) {
  config::Sources sources = config_sources(arguments);
  sources.use_system_file = false;
  return or_misuse(config::chosen_file(sources));
}

fs::path entry_of(const fs::path& file) { return destination_of(fs::absolute(file).parent_path()) / file.filename(); }

fs::path runs_state_dir(const Arguments& arguments) {
  config::Sources sources = config_sources(arguments);
  sources.use_system_file = false;
  sources.inspect_on_demand = true;
  if (!config::names_state_dir(sources)) {
    // The ledger's answer and not the file's, so that a run cannot hide its log, or itself, by editing the file.
    const auto named = named_configuration(arguments);
    const auto own = config::own_state_dir(sources);
    Ledger ledger(own ? Ledger::folder_for(arguments) : fs::path());
    for (const fs::path& file : named ? std::vector{*named} : project_file_places()) {
      const Watched* record = ledger.find(Input::Kind::content, file);
      if (record == nullptr || (named ? !record->changed : record->policies.empty())) continue;
      if (!record->changed && !sandbox::status_of(file)) continue;
      return record->state_dir.empty() ? or_misuse(own) : record->state_dir;
    }
  }
  return or_misuse(config::locate_state_dir(sources));
}

}  // namespace hallpass::cli
