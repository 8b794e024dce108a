#include "sandbox/files/plan/aliases.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/files/mount_table.hpp"

namespace hallpass::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr auto kernel_types =
    std::to_array<std::string_view>({"proc", "sysfs", "cgroup", "cgroup2", "debugfs", "tracefs", "securityfs",
                                     "configfs", "binfmt_misc", "bpf", "efivarfs"});

}  // namespace

Result<Aliases> Aliases::read() {
  const auto table = read_mount_table("/proc/self/mountinfo");
  if (!table) return std::unexpected(table.error());
  Aliases aliases;
  for (const MountEntry& mount : *table) {
    const Source source{mount.device, mount.root};
    aliases.by_point_[mount.point] = source;
    aliases.by_source_.emplace(source, mount.point);
    if (std::ranges::count(kernel_types, mount.type) > 0) aliases.kernel_mounts_[mount.point] = mount.type;
  }
  return aliases;
}

Aliases::Source Aliases::source_of(const fs::path& path) const {
  // A mount may lie beneath one that was made later, further up. Only the one that shows counts.
  for (fs::path point = path;; point = point.parent_path()) {
    if (const auto mount = by_point_.find(point); mount != by_point_.end()) {
      struct statx status{};
      ::statx(AT_FDCWD, point.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status);
      if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
        return {mount->second.device, rebased(path, point, mount->second.root)};
      }
    }
    if (!point.has_relative_path()) return {};
  }
}

Paths Aliases::of(const fs::path& path) const {
  Paths found;
  const Source source = source_of(path);
  for (fs::path root = source.root;; root = root.parent_path()) {
    for (auto [mount, end] = by_source_.equal_range({source.device, root}); mount != end; ++mount) {
      fs::path alias = rebased(source.root, root, mount->second);
      if (alias != path && is_same_file(alias, path)) found.insert(std::move(alias));
    }
    if (!root.has_relative_path()) return found;
  }
}

Paths Aliases::added_to(const Paths& paths) const {
  Paths all = paths;
  for (const fs::path& path : paths) {
    all.merge(of(path));
    const Source source = source_of(path);
    const std::string below = source.root.ends_with('/') ? source.root : source.root + '/';
    for (auto mount = by_source_.lower_bound({source.device, below});
         mount != by_source_.end() && mount->first.device == source.device && mount->first.root.starts_with(below);
         ++mount) {
      if (is_same_file(mount->second, rebased(mount->first.root, source.root, path))) all.insert(mount->second);
    }
  }
  return all;
}

}  // namespace hallpass::sandbox
