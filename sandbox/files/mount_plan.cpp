#include "sandbox/files/mount_plan.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

namespace hallpass::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr int most_links = 40;

struct Mount {
  std::string device;
  fs::path root;  ///< Within its file system.
  fs::path point;
};

/// mountinfo writes a space as \040.
std::string unescaped(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned code = static_cast<unsigned char>(text[at]);
    if (code == '\\' && at + 3 < text.size()) {
      std::from_chars(text.data() + at + 1, text.data() + at + 4, code, 8);
      at += 3;
    }
    plain += static_cast<char>(code);
  }
  return plain;
}

Result<std::vector<Mount>> read_mounts() {
  std::ifstream table("/proc/self/mountinfo");
  if (!table) return system_fault("read", "/proc/self/mountinfo");
  std::vector<Mount> mounts;
  for (std::string line; std::getline(table, line);) {
    std::string id, parent, device, root, point;
    std::istringstream(line) >> id >> parent >> device >> root >> point;
    mounts.push_back({device, unescaped(root), unescaped(point)});
  }
  return mounts;
}

fs::path rebased(const fs::path& path, const fs::path& from, const fs::path& to) {
  return path == from ? to : to / path.lexically_relative(from);
}

bool is_same_file(const fs::path& one, const fs::path& other) {
  struct stat a{};
  struct stat b{};
  return ::stat(one.c_str(), &a) == 0 && ::stat(other.c_str(), &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/// `paths`, and wherever a bind mount shows one of them, or a part of one, again.
Paths with_aliases(const Paths& paths, const std::vector<Mount>& mounts) {
  Paths all = paths;
  for (const fs::path& path : paths) {
    for (const Mount& home : mounts) {
      if (!is_within(path, home.point)) continue;
      const fs::path inner = rebased(path, home.point, home.root);
      for (const Mount& other : mounts) {
        if (&other == &home || other.device != home.device) continue;
        if (is_within(inner, other.root)) {
          if (fs::path alias = rebased(inner, other.root, other.point); is_same_file(alias, path)) all.insert(alias);
        } else if (is_within(other.root, inner) && is_same_file(other.point, rebased(other.root, inner, path))) {
          all.insert(other.point);
        }
      }
    }
  }
  return all;
}

/// Adds every folder and link that the kernel passes on its way to `path`.
void add_steps(const fs::path& path, Paths& steps, int links_left = most_links) {
  fs::path reached;
  for (const fs::path& part : path) {
    std::error_code error;
    const fs::path next = reached / part;
    if (part != "." && part != ".." && part != "/" && !part.empty()) steps.insert(next);
    if (const fs::path target = fs::read_symlink(next, error); !error && links_left > 0) {
      add_steps(reached / target, steps, links_left - 1);
    }
    reached = fs::canonical(next, error);
    if (error) return;
  }
}

/// Mounts make renames across them fail, so only what the command could otherwise move gets one.
bool is_movable(const fs::path& path) {
  const fs::path folder = path.parent_path();
  struct stat status{};
  if (is_within(path, "/proc") || is_within(path, "/dev") || ::stat(folder.c_str(), &status) != 0) return false;
  return status.st_uid == ::geteuid() || ::access(folder.c_str(), W_OK) == 0;
}

/// The canonical paths of the files and folders among `paths`. A pipe, as from `--allow-file <(...)`, has none.
Paths resolve(const std::vector<fs::path>& paths, Paths& steps) {
  Paths resolved;
  for (const fs::path& path : paths) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    if (error || !(fs::is_regular_file(real, error) || fs::is_directory(real, error))) continue;
    resolved.insert(real);
    add_steps(fs::absolute(path, error), steps);
  }
  return resolved;
}

/// Whoever can read a disk can read the hidden files on it.
void add_disks(Paths& hidden) {
  std::error_code error;
  for (fs::directory_iterator entry("/dev", error), end; !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    if (!entry->is_symlink(ignored) && entry->is_block_file(ignored) && ::access(entry->path().c_str(), R_OK) == 0) {
      hidden.insert(entry->path());
    }
  }
}

Result<void> let_through(const std::vector<fs::path>& sockets, MountPlan& plan) {
  for (const fs::path& socket : sockets) {
    std::error_code error;
    const fs::path real = fs::canonical(socket, error);
    if (error || !fs::is_socket(real, error)) {
      return std::unexpected(fmt::format("--socket: there is no Unix socket at {}", socket.native()));
    }
    plan.sockets.insert({real, fs::absolute(socket, error)});
    plan.hidden.erase(real);
  }
  return {};
}

/// These descriptors were opened outside, and /proc/self/fd would lead from them past every mount.
Result<void> check_standard_streams(const MountPlan& plan) {
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    const fs::path stream = fmt::format("/proc/self/fd/{}", number);
    const auto is_stream = [&](const fs::path& path) { return is_same_file(path, stream); };
    int family = AF_UNIX;
    socklen_t size = sizeof family;
    ::getsockopt(number, SOL_SOCKET, SO_DOMAIN, &family, &size);
    std::error_code error;
    if (family != AF_UNIX || fs::is_directory(stream, error) || std::ranges::any_of(plan.read_only, is_stream) ||
        (fs::is_regular_file(stream, error) && std::ranges::any_of(plan.hidden, is_stream))) {
      return std::unexpected(fmt::format(
          "descriptor {} is a folder, a network socket or a protected file, which would lead the command out of its "
          "confinement; put a pipe in between",
          number));
    }
  }
  return {};
}

}  // namespace

Result<MountPlan> plan_mounts(const Protection& protection) {
  const auto mounts = read_mounts();
  if (!mounts) return std::unexpected(mounts.error());
  auto host = find_host_sockets();
  if (!host) return std::unexpected(host.error());

  MountPlan plan;
  Paths steps;
  plan.read_only = with_aliases(resolve(protection.read_only, steps), *mounts);
  plan.hidden = with_aliases(resolve(protection.hidden, steps), *mounts);
  for (const Paths* paths : {&plan.read_only, &plan.hidden}) {
    for (const fs::path& path : *paths) add_steps(path, steps);
  }
  for (const fs::path& step : steps) {
    if (!plan.read_only.contains(step) && !plan.hidden.contains(step) && is_movable(step)) plan.pinned.insert(step);
  }
  plan.runtime_folders = host->folders;
  host->sockets.merge(host->folders);
  plan.hidden.merge(with_aliases(host->sockets, *mounts));
  add_disks(plan.hidden);
  if (const auto done = let_through(protection.sockets, plan); !done) return std::unexpected(done.error());
  if (const auto safe = check_standard_streams(plan); !safe) return std::unexpected(safe.error());

  std::error_code error;
  plan.working_directory = fs::current_path(error);
  if (error) return std::unexpected("the working directory is gone; change to another");
  for (const fs::path& folder : plan.hidden) {
    if (!is_within(plan.working_directory, folder)) continue;
    return std::unexpected(fmt::format(
        "the working directory is in {}, which is hidden from the command; change to another", folder.native()));
  }
  return plan;
}

}  // namespace hallpass::sandbox
