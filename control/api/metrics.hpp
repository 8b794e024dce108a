#pragma once

#include <vector>

#include "audit/fleet/shipper.hpp"
#include "control/api/admin_api.hpp"
#include "proxy/statistics.hpp"

namespace hallpass::control {

/// Adds GET /metrics, which reads the workers' figures when it is called. They must outlive the API's last call.
/// So must `shipper`, which is null outside a fleet.
void add_metrics_route(AdminApi& api, std::vector<const Statistics*> workers, const audit::fleet::Shipper* shipper);

}  // namespace hallpass::control
