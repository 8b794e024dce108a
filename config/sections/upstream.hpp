#pragma once

#include <optional>
#include <string_view>

#include "grants/terms/upstream.hpp"

// No error from here quotes a URL, since any part of a mistyped one may be a password.
namespace hallpass::config {

/// "[http://][USER[:PASSWORD]@]HOST[:PORT][/]", with percent-encoded credentials. The port defaults to 80.
Result<UpstreamProxy> parse_proxy_url(std::string_view url);

/// The hosts of a no_proxy list. An entry that is not understood is passed over, as clients do.
RuleSet parse_no_proxy(std::string_view list);

/// The proxy in the first of https_proxy, http_proxy and all_proxy that is set, lower case before upper, with the
/// exceptions in no_proxy. Nothing if none is set, or if no_proxy is "*".
Result<std::optional<UpstreamProxy>> upstream_from_environment();

}  // namespace hallpass::config
