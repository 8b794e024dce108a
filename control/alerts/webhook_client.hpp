#pragma once

#include <functional>

#include "base/http/client.hpp"
#include "config/alerts.hpp"
#include "proxy/dns/resolver.hpp"

namespace hallpass::control {

/// Sends `request` to the target, whose name is resolved with `dns`, and returns the status of the reply.
/// It blocks, and asks `must_stop` at least every 50 ms.
Result<int> exchange_with(const config::WebhookTarget& target, const dns::ResolverOptions& dns, http::Request request,
                          const std::function<bool()>& must_stop);

}  // namespace hallpass::control
