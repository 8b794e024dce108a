#pragma once

#include <functional>
#include <string_view>

#include "config/alerts.hpp"
#include "proxy/dns/resolver.hpp"

namespace hallpass::control {

/// Sends one whole HTTP request to the target, and returns the status of the reply.
/// It blocks, and asks `must_stop` at least every 50 ms.
Result<int> exchange_with(const config::WebhookTarget& target, const dns::ResolverOptions& dns,
                          std::string_view request, const std::function<bool()>& must_stop);

}  // namespace hallpass::control
