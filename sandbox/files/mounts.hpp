#pragma once

#include "sandbox/files/mount_plan.hpp"

namespace hallpass::sandbox {

// For the first process of new mount and PID namespaces, in this order.
Result<void> mount_own_proc();
Result<void> apply_mounts(const MountPlan& plan);

}  // namespace hallpass::sandbox
