#pragma once

#include <memory>

#include "config/settings.hpp"
#include "proxy/inspect/inspection.hpp"

namespace hallpass::control {

/// The configured CA, or else the state directory's own, which is made at first use.
Result<std::unique_ptr<tls::Ca>> open_ca(const config::Settings& settings, Instant now);

/// Reads the CA, the roots and the secrets' values. Null if inspection is not enabled.
Result<std::shared_ptr<const inspect::Inspection>> load_inspection(const config::Settings& settings, Instant now);

}  // namespace hallpass::control
