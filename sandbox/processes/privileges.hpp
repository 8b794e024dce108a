#pragma once

#include "base/system.hpp"

// Each holds for the calling process and for all that it starts.
namespace hallpass::sandbox {

/// Gives up every capability for good, or with `keep_root` all but those over files, users and signals.
Result<void> drop_capabilities(bool keep_root);

/// Refuses the system calls that reach past the namespaces.
Result<void> filter_system_calls();

/// Closes what was inherited, except stdin, stdout, stderr, pipes and `kept`. A socket would be a way out, and a file
/// or folder a way around the mounts.
Result<void> close_inherited_descriptors(int kept);

}  // namespace hallpass::sandbox
