#pragma once

#include <span>
#include <string_view>

#include "config/settings.hpp"
#include "control/grants/grant_service.hpp"
#include "proxy/net/thread.hpp"

namespace hallpass::control {

/// Issues each item's grant unless this store has ever had it, and writes the files of those that are live.
/// `authority` is the proxy's, for their URLs. It waits for `control`, which must be running.
Result<void> issue_configured_grants(std::span<const config::ConfiguredGrant> items,
                                     const std::vector<Document>& stored, net::Thread& control, GrantService& grants,
                                     const Clock& clock, std::string_view authority);

bool same_grants(std::span<const config::ConfiguredGrant> some, std::span<const config::ConfiguredGrant> others);

}  // namespace hallpass::control
