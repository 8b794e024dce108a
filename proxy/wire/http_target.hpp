#pragma once

#include <expected>
#include <optional>
#include <string>
#include <string_view>

#include "grants/rules/host.hpp"
#include "proxy/wire/http_head.hpp"

namespace hallpass::wire {

/// Where a request is going.
struct Target {
  Destination destination;
  std::string_view path;  ///< With its query, byte for byte. Empty for a CONNECT; may be empty or start at "?".
  bool tls = false;       ///< The origin is spoken to over TLS.
};

/// For a request sent to the proxy: CONNECT's host:port, or an absolute http:// or https:// URL. The Host field is not
/// consulted (RFC 9112 section 3.2.2).
std::expected<Target, Reason> proxy_target(const RequestHead& head);

/// For a request read inside a tunnel to `tunnel`. The destination is what the request claims: the Host field's, or an
/// absolute URL's, whichever differs from `tunnel`; `tunnel` if neither does. A CONNECT is `bad_request`.
std::expected<Target, Reason> tunnelled_target(const RequestHead& head, const Destination& tunnel, bool tls = false);

/// The token in a Proxy-Authorization value: the Basic password with any user name, or the Bearer value.
/// `token_missing` or `token_invalid` if there is none.
std::expected<std::string, Reason> token_in(std::optional<std::string_view> proxy_authorization);

}  // namespace hallpass::wire
