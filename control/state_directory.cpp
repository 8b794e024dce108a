#include "control/state_directory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <limits>
#include <system_error>
#include <vector>

#include "base/system.hpp"
#include "base/text/lexical.hpp"

namespace hallpass::control {
namespace {

constexpr const char* staging_name = "admin.new";
constexpr auto same_owner = static_cast<uid_t>(-1);

std::optional<gid_t> find_group(const std::string& name) {
  group entry{};
  group* found = nullptr;
  std::vector<char> members(std::size_t{1} << 20);
  ::getgrnam_r(name.c_str(), &entry, members.data(), members.size(), &found);
  if (found != nullptr) return entry.gr_gid;
  const auto number = lexical::parse_number(name, std::numeric_limits<gid_t>::max());
  return number ? std::optional(static_cast<gid_t>(*number)) : std::nullopt;
}

}  // namespace

bool belongs_to_another_user(const std::filesystem::path& folder) {
  struct stat status{};
  return ::stat(folder.c_str(), &status) == 0 && status.st_uid != ::geteuid();
}

Result<StateDirectory> StateDirectory::claim(const std::filesystem::path& path, const std::string& admin_group) {
  StateDirectory state;
  state.path_ = path.has_filename() ? path : path.parent_path();
  std::error_code reported_by_mkdir;
  std::filesystem::create_directories(state.path_.parent_path(), reported_by_mkdir);
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return system_fault("create the state directory", path);
  state.directory_ = Descriptor(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status{};
  if (!state.directory_ || ::fstat(state.directory_.get(), &status) != 0)
    return system_fault("open the state directory", path);
  if ((status.st_mode & S_IWOTH) != 0) {
    return std::unexpected(
        fmt::format("any user can write to the state directory {0}, and so could plant grants there; run "
                    "`chmod 700 {0}`, or name a new directory inside it",
                    path.string()));
  }
  Result<void> done = state.lock();
  if (done && !admin_group.empty()) done = state.admit_group(admin_group);
  if (!done) return std::unexpected(done.error());
  // One that a crash left behind would tell callers that the proxy is ready.
  state.remove_admin_socket();
  return state;
}

Result<void> StateDirectory::lock() {
  lock_ = Descriptor(::openat(directory_.get(), "lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (lock_ && ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) return {};
  if (errno != EWOULDBLOCK) return system_fault("lock", path_ / "lock");
  return std::unexpected(
      fmt::format("another hallpass server is already running on {}; stop it, or give this one another --state-dir",
                  path_.string()));
}

Result<void> StateDirectory::admit_group(const std::string& name) {
  const std::optional<gid_t> group = find_group(name);
  if (!group) return std::unexpected(fmt::format("admin.group: there is no group \"{}\" on this machine", name));
  admin_group_ = group;
  struct stat status{};
  if (::fstat(directory_.get(), &status) != 0) return system_fault("read the mode of", path_);
  if ((status.st_mode & (status.st_gid == *group ? S_IXGRP : S_IXOTH)) != 0) return {};
  // Search permission alone: the group reaches the socket, and can neither list nor replace anything.
  const mode_t mode = (status.st_mode & ALLPERMS & ~S_IRWXG) | S_IXGRP;
  if (::fchmod(directory_.get(), mode & ~S_IRWXG) == 0 && ::fchown(directory_.get(), same_owner, *group) == 0 &&
      ::fchmod(directory_.get(), mode) == 0) {
    return {};
  }
  return system_fault(fmt::format("give the group {} access to", name), path_);
}

Result<Descriptor> StateDirectory::open_admin_socket() const {
  const int directory = directory_.get();
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string staging = (path_ / staging_name).string();
  if (staging.size() >= sizeof address.sun_path) staging = fmt::format("/proc/self/fd/{}/{}", directory, staging_name);
  staging.copy(address.sun_path, sizeof address.sun_path - 1);
  ::unlinkat(directory, staging_name, 0);

  // Nobody can connect before listen(), and by then the owner and the mode are final.
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket) ::fchmod(socket.get(), 0600);
  if (socket && ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
      (!admin_group_ || ::fchownat(directory, staging_name, same_owner, *admin_group_, AT_SYMLINK_NOFOLLOW) == 0) &&
      ::fchmodat(directory, staging_name, admin_group_ ? 0660 : 0600, 0) == 0 &&
      ::listen(socket.get(), SOMAXCONN) == 0 &&
      ::renameat(directory, staging_name, directory, admin_socket_name) == 0) {
    return socket;
  }
  std::unexpected<std::string> failure = system_fault("create", path_ / admin_socket_name);
  ::unlinkat(directory, staging_name, 0);
  return failure;
}

void StateDirectory::remove_admin_socket() const { ::unlinkat(directory_.get(), admin_socket_name, 0); }

}  // namespace hallpass::control
