#pragma once

namespace hallpass::sandbox {

/// Takes the caller's proxy settings out of this process's environment, and every other variable that repeats their
/// credentials or holds a token, so that the command inherits none of them.
void remove_proxy_variables();

}  // namespace hallpass::sandbox
