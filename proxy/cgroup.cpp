#include "proxy/cgroup.hpp"

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "base/files/file.hpp"
#include "base/files/mount_table.hpp"
#include "base/system.hpp"
#include "base/text/words.hpp"

namespace hallpass {
namespace {

using Path = std::filesystem::path;

std::string text_at(const Path& file) { return read_whole(file, std::size_t{16} << 20).value_or(""); }

bool lists(std::string_view list, std::string_view word) { return std::ranges::count(split(list, ','), word) > 0; }

/// Nothing for "max" and "-1", which stand for no limit.
std::optional<std::uint64_t> limit_in(std::string_view text) {
  std::uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number > 0 ? std::optional(number) : std::nullopt;
}

/// The process's group in the hierarchy of a controller, which is empty for version 2.
std::optional<Path> group_in(std::string_view groups, std::string_view controller) {
  for (const std::string_view line : split(groups, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 3 || (fields[1] != controller && !lists(fields[1], controller))) continue;
    return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return std::nullopt;
}

/// The folders of that group and of those above it. A container's mount may begin at any of them.
std::vector<Path> group_folders(const std::vector<MountEntry>& mounts, std::string_view groups,
                                std::string_view controller) {
  std::vector<Path> folders;
  const std::optional<Path> group = group_in(groups, controller);
  if (!group) return folders;
  for (const MountEntry& mount : mounts) {
    if (mount.type != (controller.empty() ? "cgroup2" : "cgroup")) continue;
    if ((!controller.empty() && !lists(mount.options, controller)) || !is_within(*group, mount.root)) continue;
    folders.emplace_back(mount.point);
    for (const Path& step : group->lexically_relative(mount.root)) {
      if (step != ".") folders.push_back(folders.back() / step);
    }
  }
  return folders;
}

template <class T>
void lower_to(std::optional<T>& limit, std::optional<T> other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

std::optional<unsigned> cores_for(std::optional<std::uint64_t> quota, std::optional<std::uint64_t> period) {
  if (!quota || !period) return std::nullopt;
  return static_cast<unsigned>(std::min<std::uint64_t>((*quota + *period - 1) / *period, 1U << 20));
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::filesystem::path& process) {
  const auto mounts = read_mount_table(process / "mountinfo").value_or(std::vector<MountEntry>());
  const std::string groups = text_at(process / "cgroup");
  CgroupLimits limits;
  for (const Path& folder : group_folders(mounts, groups, "")) {
    lower_to(limits.memory, limit_in(text_at(folder / "memory.max")));
    lower_to(limits.memory, limit_in(text_at(folder / "memory.high")));
    const std::string cpu = text_at(folder / "cpu.max");
    lower_to(limits.cores, cores_for(limit_in(cpu), limit_in(std::string_view(cpu).substr(cpu.find(' ') + 1))));
  }
  for (const Path& folder : group_folders(mounts, groups, "memory")) {
    lower_to(limits.memory, limit_in(text_at(folder / "memory.limit_in_bytes")));
  }
  for (const Path& folder : group_folders(mounts, groups, "cpu")) {
    lower_to(limits.cores, cores_for(limit_in(text_at(folder / "cpu.cfs_quota_us")),
                                     limit_in(text_at(folder / "cpu.cfs_period_us"))));
  }
  return limits;
}

}  // namespace hallpass
