#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace hallpass {

/// Why a request was allowed or refused, or why a connection ended. The names are public and never change.
enum class Reason : std::uint8_t {
  allowed,
  token_missing,
  token_invalid,
  grant_expired,
  grant_revoked,
  grant_suspended,
  lockdown,
  source_not_allowed,
  host_not_allowed,
  port_not_allowed,
  method_not_allowed,
  path_not_allowed,
  rule_expired,
  denied_by_rule,
  exceeds_policy,
  exceeds_parent,
  address_blocked,
  metadata_blocked,
  host_mismatch,
  secret_in_request,
  quota_exceeded,
  sni_mismatch,
  protocol_mismatch,
  rate_limited,
  bad_request,
  request_timeout,
  head_too_large,
  dns_failed,
  connect_failed,
  upstream_invalid,
  upstream_tls_failed,
  dns_timeout,
  connect_timeout,
  audit_unavailable,
  store_unavailable,
  overloaded,
  address_in_use,  ///< Only in the admin API.
  // These only end connections.
  done,
  idle_timeout,
  client_reset,
  upstream_reset,
  client_tls_failed,
  crashed,
  shutdown,
};

struct ReasonInfo {
  std::string_view name;
  int status;                    ///< The HTTP status of a refusal; 0 where there is no reply.
  std::string_view verdict;      ///< "allow", "deny" or "error".
  std::string_view proxy_error;  ///< The RFC 9209 error type.
  std::string_view sentence;     ///< What happened and what to do, for people.
};

const ReasonInfo& info(Reason reason);
inline std::string_view name(Reason reason) { return info(reason).name; }
std::optional<Reason> parse_reason(std::string_view text);

}  // namespace hallpass
