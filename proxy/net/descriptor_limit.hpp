#pragma once

#include "base/files/descriptor.hpp"

namespace hallpass::net {

/// Raises the process's soft limit on descriptors to its hard limit.
void raise_descriptor_limit();

/// Whether a new descriptor is one of the last few. Traffic must leave those to the log, the store and the admin API,
/// or a flood could stop its own revocation. The kernel hands out the lowest free number, so the number tells.
bool is_reserved(const Descriptor& descriptor);

}  // namespace hallpass::net
