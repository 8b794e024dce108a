#pragma once

#include <filesystem>
#include <set>

#include "base/system.hpp"

// A network namespace does not hold Unix sockets that have a path, and many of them run things for their clients.
namespace hallpass::sandbox {

using Paths = std::set<std::filesystem::path>;

struct HostSockets {
  Paths folders;  ///< Where sockets come and go, and other servers' state directories.
  Paths sockets;
};

/// What exists of them now, by canonical path.
Result<HostSockets> find_host_sockets();

}  // namespace hallpass::sandbox
