#pragma once

#include <memory>

#include "config/settings.hpp"
#include "control/credentials/environment.hpp"
#include "proxy/inspect/inspection.hpp"

namespace hallpass::control {

/// The configured CA, or else the state directory's own, which is made at first use.
Result<std::unique_ptr<tls::Ca>> open_ca(const config::Settings& settings, Instant now);

/// The certificate in the trust folder.
Result<std::string> published_ca(const config::Settings& settings);

/// What tasks are told under these settings. `inspection` may be null.
Outfitter outfitter_for(const config::Settings& settings, const inspect::Inspection* inspection);

/// Reads the CA, the roots and the secrets' values, and writes the trust folder. Null if inspection is not enabled.
Result<std::shared_ptr<const inspect::Inspection>> load_inspection(const config::Settings& settings, Instant now);

}  // namespace hallpass::control
