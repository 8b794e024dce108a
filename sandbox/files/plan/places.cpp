#include "sandbox/files/plan/places.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/account.hpp"
#include "sandbox/files/plan/working_tree.hpp"

namespace hallpass::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr std::array system_folders{"/bin",    "/boot", "/etc",  "/lib", "/lib32", "/lib64",
                                    "/libx32", "/opt",  "/sbin", "/usr", "/var"};

fs::path usable_home(const fs::path& named) {
  const fs::path real = named.is_absolute() ? real_path(named) : fs::path();
  return real.has_relative_path() && is_folder(real) ? real : fs::path();
}

void set_access(MountPlan& plan, const fs::path& path, Access access) {
  if (!path.empty() && plan.access_at(path) != access) plan.places[path] = access;
}

/// Such as /etc or ~/.config, where working in one folder is no reason to open the rest.
bool holds_settings(const fs::path& root, const fs::path& home) {
  if (!home.empty() && is_within(root, home)) return is_dot_file(*root.lexically_relative(home).begin());
  return std::ranges::count(system_folders, root) > 0;
}

/// git passes over a file that it cannot write, and still switches the branch. So it gets all of a repository or none.
void open_repository(const Repository& repository, MountPlan& plan) {
  const bool whole = repository.root == plan.working_directory || !holds_settings(repository.root, plan.home);
  const bool was_real = plan.access_at(repository.root) == Access::real;
  set_access(plan, repository.root, whole || was_real ? Access::real : Access::read_only);
  // Never layered, or commits would seem to be made and then be gone.
  const bool open = (whole && repository.is_vouched_for) || plan.access_at(repository.common_folder) == Access::real;
  set_access(plan, repository.common_folder, open ? Access::real : Access::read_only);
}

void open_defaults(Places& places, bool keep_root) {
  MountPlan& plan = places.plan;
  const fs::path& here = plan.working_directory;
  const bool above_home = !plan.home.empty() && is_within(plan.home, here);
  if (above_home || here == "/") plan.places[here] = Access::real;
  for (const char* folder : system_folders) {
    if (keep_root || here == "/") set_access(plan, real_path(folder), keep_root ? Access::real : Access::read_only);
  }
  const Paths temporary{real_path("/tmp"), real_path("/var/tmp")};
  for (const fs::path& folder : temporary) set_access(plan, folder, Access::real);
  if (!plan.home.empty()) {
    plan.places[plan.home] = Access::layered;
    places.works_in_home = above_home || temporary.contains(plan.home);
  }
  for (const fs::path& entry : places.works_in_home ? entries_of(plan.home) : std::vector<fs::path>()) {
    if (!is_dot_file(entry) && is_folder(entry)) plan.places[entry] = Access::real;
  }
  // Layered, it would take commits and checkouts that the real files do not match.
  if (!plan.home.empty() && is_folder(plan.home / ".git")) plan.places[plan.home / ".git"] = Access::read_only;
  if (places.repository) open_repository(*places.repository, plan);
  if (!above_home) set_access(plan, here, Access::real);
}

Result<void> open_named(const FileWishes& wishes, Places& places) {
  MountPlan& plan = places.plan;
  for (const fs::path& named : wishes.write) {
    const Result<fs::path> path = follow("--write", named, plan);
    if (!path) return std::unexpected(path.error());
    if (path->empty()) {
      places.warnings.push_back(
          fmt::format("--write: {} does not exist, so it is not opened; create it first", named.native()));
      continue;
    }
    std::erase_if(plan.places, [&](const auto& place) { return is_within(place.first, *path); });
    set_access(plan, *path, Access::real);
    places.writable.insert(*path);
  }
  // Once more, now that every place is known in which a command could have left a link.
  for (const fs::path& named : wishes.write) {
    if (const Result<fs::path> path = follow("--write", named, plan); !path) return std::unexpected(path.error());
  }
  for (const fs::path& named : wishes.read) {
    const Result<fs::path> path = follow("--read", named, plan);
    if (!path) return std::unexpected(path.error());
    if (path->empty()) places.warnings.push_back(fmt::format("--read: {} does not exist", named.native()));
    if (!path->empty()) places.readable.insert(*path);
  }
  return {};
}

}  // namespace

fs::path home_folder() { return usable_home(home_directory().value_or("")); }

std::vector<fs::path> linked_dot_files(const fs::path& home) {
  std::vector<fs::path> links = entries_of(home);
  std::erase_if(links, [](const fs::path& entry) { return !is_dot_file(entry) || entry.filename() == ".cache"; });
  std::ranges::move(entries_of(home / ".config"), std::back_inserter(links));
  std::erase_if(links, [](const fs::path& entry) {
    std::error_code error;
    return !fs::is_symlink(entry, error);
  });
  return links;
}

Paths home_folders() {
  Paths homes{home_folder(), usable_home(account_home().value_or(""))};
  homes.erase(fs::path());
  return homes;
}

Result<fs::path> follow(std::string_view flag, const fs::path& named, const MountPlan& plan) {
  if (named.empty()) return std::unexpected(fmt::format("{} needs a path, and this one is empty", flag));
  const fs::path absolute = plan.working_directory / named;
  fs::path real = real_path(absolute);
  for (const fs::path& step : real.empty() ? Paths() : steps_to(absolute)) {
    const auto place = nearest(plan.places, step.parent_path());
    std::error_code error;
    if (place == plan.places.end() || place->second != Access::real || !fs::is_symlink(step, error)) continue;
    if (place->first != "/" && is_within(real, place->first) && plan.access_at(real) == Access::real) continue;
    // Only root writes there, and these are the system's own, such as /var/run.
    if (step.parent_path() == "/" || std::ranges::count(system_folders, step.parent_path()) > 0) continue;
    return std::unexpected(fmt::format("{}: {} is a link that a command could have made; if you mean {}, name that",
                                       flag, step.native(), real.native()));
  }
  return real;
}

Result<Places> choose_places(const FileWishes& wishes) {
  Places places;
  MountPlan& plan = places.plan;
  std::error_code error;
  plan.working_directory = fs::current_path(error);
  if (error) return std::unexpected("the working directory is gone; change to another");
  plan.home = home_folder();
  if (const auto root = working_tree_of(plan.working_directory, plan.home)) places.repository = Repository::at(*root);
  open_defaults(places, wishes.keep_root);
  if (const Result<void> opened = open_named(wishes, places); !opened) return std::unexpected(opened.error());
  if (plan.access_at(plan.home) != Access::layered) {
    plan.home.clear();
    places.works_in_home = false;
  }
  return places;
}

}  // namespace hallpass::sandbox
