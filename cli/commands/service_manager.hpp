#pragma once

#include <string_view>

namespace hallpass::cli {

/// Sends a state such as "READY=1" to $NOTIFY_SOCKET, as sd_notify(3) does. Without that variable it does nothing.
void notify_service_manager(std::string_view state);

}  // namespace hallpass::cli
