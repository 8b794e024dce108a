#pragma once

#include <memory>

#include "audit/fleet/shipper.hpp"
#include "config/settings.hpp"

namespace hallpass::control {

/// Ships the state directory's log to the fleet's database. Null outside a fleet.
inline std::unique_ptr<audit::fleet::Shipper> start_shipping(const config::Settings& settings, audit::Log& log,
                                                             const Clock& clock) {
  const config::Fleet& fleet = settings.fleet;
  if (!fleet.enabled()) return nullptr;
  const std::string& address = fleet.audit_postgres.empty() ? fleet.postgres : fleet.audit_postgres;
  return std::make_unique<audit::fleet::Shipper>(log, settings.state_dir / "audit", clock,
                                                 audit::fleet::ShipperOptions{.address = address, .node = fleet.node});
}

}  // namespace hallpass::control
