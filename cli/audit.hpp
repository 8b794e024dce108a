#pragma once

#include <filesystem>
#include <functional>

#include "cli/command.hpp"

namespace hallpass::cli {

/// What an audit command works on.
struct AuditCall {
  const Arguments& arguments;
  const config::Settings& settings;
  std::filesystem::path directory;
};

/// Makes a command's `run` of `body`, which is called only if the state directory has a log.
std::function<int(const Arguments&)> on_log(int (*body)(const AuditCall&));

}  // namespace hallpass::cli
