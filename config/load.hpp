#pragma once

#include <filesystem>
#include <optional>

#include "config/settings.hpp"

namespace hallpass::config {

/// What the command line names. Each takes precedence over its environment variable.
struct Sources {
  std::optional<std::filesystem::path> file;       ///< --config, else HALLPASS_CONFIG.
  std::optional<std::filesystem::path> state_dir;  ///< --state-dir, else HALLPASS_STATE_DIR, the file, XDG_STATE_HOME.
  bool use_system_file = true;                     ///< Read /etc/hallpass/hallpass.yaml where no file is named.
  bool inspect_on_demand = false;                  ///< Take inspection to be enabled unless the file says otherwise.
  bool reloading = false;                          ///< Refuse an empty file.
};

/// Reads and validates the configuration. An error is one line for each fault: "FILE:LINE: the fault; the mend".
Result<Settings> load(const Sources& sources);

/// The state directory alone. Faults elsewhere in the file are passed over where they cannot change the answer, so
/// that a botched edit does not keep the operator from revoking a grant.
Result<std::filesystem::path> locate_state_dir(const Sources& sources);

/// An address to listen on: "127.0.0.1:3128", "[::]:3128" or "localhost:3128". Port 0 lets the system choose.
Result<Endpoint> parse_listen_address(std::string_view text);

}  // namespace hallpass::config
