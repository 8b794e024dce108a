#include "cli/commands/service_manager.hpp"

#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <system_error>

#include "base/files/descriptor.hpp"
#include "base/system.hpp"

namespace hallpass::cli {

void notify_service_manager(std::string_view state) {
  const std::string name = environment_variable("NOTIFY_SOCKET");
  if (name.empty()) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() >= sizeof address.sun_path || (name.front() != '/' && name.front() != '@')) {
    spdlog::warn("NOTIFY_SOCKET names no Unix socket, so the service manager is not told {}", state);
    return;
  }
  name.copy(address.sun_path, name.size());
  if (name.front() == '@') address.sun_path[0] = '\0';
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());

  const Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  // A lost READY=1 fails the start, so a full queue is waited for; but the caller also has signals to answer.
  const timeval patience{.tv_sec = 5};
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
      ::sendto(socket.get(), state.data(), state.size(), 0, reinterpret_cast<const sockaddr*>(&address), length) < 0) {
    spdlog::warn("cannot tell the service manager {}: {}", state, std::system_category().message(errno));
  }
}

}  // namespace hallpass::cli
