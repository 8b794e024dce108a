#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/units.hpp"

namespace hallpass {

/// One line of proc_pid_mountinfo(5).
struct MountEntry {
  std::string device;  ///< "MAJOR:MINOR"
  std::string root;    ///< The folder of the file system that shows at `point`.
  std::string point;
  std::string type;
  std::string options;  ///< Those of the file system, joined by commas.
};

Result<std::vector<MountEntry>> read_mount_table(const std::filesystem::path& mountinfo);

}  // namespace hallpass
