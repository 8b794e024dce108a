#pragma once

#include <vector>

#include "control/admin_api.hpp"
#include "proxy/statistics.hpp"

namespace hallpass::control {

/// Adds GET /metrics, which reads the workers' figures when it is called. They must outlive the API's last call.
void add_metrics_route(AdminApi& api, std::vector<const Statistics*> workers);

}  // namespace hallpass::control
