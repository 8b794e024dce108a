#pragma once

#include "control/api/admin_api.hpp"

namespace hallpass::control {

/// Serves the call once this node knows what the others have answered before it. A call that stops something which
/// the node knows is served at once, and so is every call while the database does not answer.
void serve_in_fleet(const Route& route, const Call& call);

}  // namespace hallpass::control
