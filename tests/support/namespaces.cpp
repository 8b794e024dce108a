#include "tests/support/namespaces.hpp"

#include <fmt/core.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "tests/support/connection.hpp"

namespace hallpass::test {
namespace {

std::unexpected<std::string> refusal(std::string_view what) {
  return std::unexpected(fmt::format("the kernel refuses {}: {}", what, std::generic_category().message(errno)));
}

bool set(const char* file, const std::string& value) { return (std::ofstream(file) << value << std::flush).good(); }

bool become_root_of_a_user_namespace() {
  const uid_t user = ::geteuid();
  const gid_t group = ::getegid();
  return ::unshare(CLONE_NEWUSER) == 0 && set("/proc/self/setgroups", "deny") &&
         set("/proc/self/uid_map", fmt::format("0 {} 1", user)) &&
         set("/proc/self/gid_map", fmt::format("0 {} 1", group));
}

bool raise_loopback() {
  const Descriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  std::string_view("lo").copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_UP;
  return ::ioctl(socket.get(), SIOCSIFFLAGS, &request) == 0;
}

std::expected<void, std::string> enter() {
  // Root needs no user namespace, which a process with a second thread (ThreadSanitizer's) cannot have.
  constexpr int wanted = CLONE_NEWNET | CLONE_NEWNS;
  if (::unshare(wanted) != 0) {
    if (!become_root_of_a_user_namespace()) return refusal("a user namespace");
    if (::unshare(wanted) != 0) return refusal("a network and a mount namespace");
  }
  if (!raise_loopback()) return refusal("to bring up loopback");
  if (::mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) return refusal("private mounts");
  return {};
}

}  // namespace

std::expected<void, std::string> enter_private_namespaces() {
  static const std::expected<void, std::string> entered = enter();
  return entered;
}

SmallDisk::SmallDisk(std::filesystem::path folder, std::size_t size) : folder_(std::move(folder)), size_(size) {
  if (const auto entered = enter_private_namespaces(); !entered) throw std::runtime_error(entered.error());
  std::filesystem::create_directories(folder_);
  const std::string options = fmt::format("size={},mode=700", size);
  if (::mount("tmpfs", folder_.c_str(), "tmpfs", 0, options.c_str()) != 0) {
    throw std::runtime_error(refusal("a tmpfs").error());
  }
}

SmallDisk::~SmallDisk() { ::umount2(folder_.c_str(), MNT_DETACH); }

void SmallDisk::fill() const { std::ofstream(folder_ / "ballast") << std::string(size_, 'x'); }

void SmallDisk::make_room() const { std::filesystem::remove(folder_ / "ballast"); }

}  // namespace hallpass::test
