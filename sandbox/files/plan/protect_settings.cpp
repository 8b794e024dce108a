#include "sandbox/files/plan/steps.hpp"
#include "sandbox/files/plan/working_tree.hpp"

namespace hallpass::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_dot_file = std::size_t{1} << 20;

void protect_firmly(const fs::path& path, Covers& all) {
  for (const fs::path& shown : all.aliases.added_to({path})) {
    all.protect(shown);
    all.pin_way_to(shown);
  }
}

/// The project's, those around it, and where the home folder is the place of work, those directly in it.
void add_repositories(GitControls& git, const Places& places) {
  const MountPlan& plan = places.plan;
  const auto is_writable = [&plan](const fs::path& path) { return plan.access_at(path) == Access::real; };
  std::vector<fs::path> roots;
  if (places.works_in_home && is_within(plan.home, plan.working_directory)) roots = entries_of(plan.home);
  for (fs::path root = plan.working_directory; root.has_relative_path(); root = root.parent_path())
    roots.push_back(root);
  roots.insert(roots.end(), places.writable.begin(), places.writable.end());
  for (const fs::path& root : Paths(roots.begin(), roots.end())) {
    if (const auto repository = is_writable(root) ? Repository::at(root) : std::nullopt)
      git.add(*repository, is_writable);
  }
}

void protect_repositories(GitControls& git, Covers& all) {
  add_repositories(git, all.places);
  // A flag for a whole project is not one for its hooks.
  const auto is_open = [&writable = all.places.writable](const fs::path& file) {
    const auto named = nearest(writable, file);
    return named != writable.end() && (*named == file || is_git_folder(*named));
  };
  for (const fs::path& file : git.files()) {
    const fs::path real = real_path(file);
    if (real.empty() || is_open(real)) continue;
    // Hooks are often a link to a tracked folder.
    if (real == file || !all.is_tracked(real)) protect_firmly(real, all);
    // `git submodule update` writes this anew, with the same settings, and gives up if it cannot.
    if (real.filename() == "config" && !git_settings(real, "worktree").empty()) all.plan.copied.insert(real);
    if (real != file) all.plan.pinned.insert(file);
  }
  // No mount on the way to these: git could not move files in and out of their folders.
  for (const fs::path& file : git.pointers()) {
    if (const fs::path real = real_path(file); !real.empty() && !is_folder(real) && !is_open(real)) all.protect(real);
  }
}

void protect_home(Covers& all) {
  MountPlan& plan = all.plan;
  all.pin_way_to(plan.home);
  for (const fs::path& alias : all.aliases.of(plan.home)) {
    if (all.places.writable.contains(alias)) continue;
    all.protect(alias);
    all.pin_way_to(alias);
  }
  // A dot-file that is a link into a writable place would be written there.
  std::map<fs::path, fs::path> links;
  for (const fs::path& link : linked_dot_files(plan.home)) {
    const fs::path real = real_path(link);
    if (real.empty() || covers(all.places.writable, real)) continue;
    if (plan.access_at(real) == Access::real || all.is_published(real)) links[link] = real;
  }
  for (const auto& [link, real] : links) {
    if (all.places.works_in_home && is_within(real, plan.home)) {
      // git must find all of a working tree writable, or none.
      protect_firmly(working_tree_of(real, plan.home).value_or(real), all);
    }
    // The command could make that a link in turn, to have a hidden file copied for it.
    if (covers(plan.credentials, link) || covers(plan.hidden, real) || covers(plan.credentials, real)) continue;
    const auto cleaned = plan.written.find(real);
    const auto text = cleaned == plan.written.end() ? content_of(real, largest_dot_file) : cleaned->second;
    if (text && link.parent_path() == plan.home) plan.written[link] = *text;
  }
}

}  // namespace

void protect_settings(const FileWishes& wishes, GitControls& git, Covers& all) {
  for (const fs::path& named : wishes.read_only) {
    const fs::path real = real_path(named);
    if (real.empty() || all.is_tracked(real) || all.places.writable.contains(real)) continue;
    protect_firmly(real, all);
    all.pin_way_to(all.plan.working_directory / named);
  }
  protect_repositories(git, all);
  if (!all.plan.home.empty()) protect_home(all);
}

}  // namespace hallpass::sandbox
