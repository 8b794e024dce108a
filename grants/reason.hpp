#pragma once

#include <array>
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
  action_not_allowed,
  action_unreadable,
  approval_rejected,
  approval_timeout,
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

struct ReasonRow {
  Reason reason;
  ReasonInfo info;
};

inline constexpr auto reason_table = std::to_array<ReasonRow>({
    {Reason::allowed, {"allowed", 0, "allow", "", "The grant allows this request."}},
    {Reason::token_missing,
     {"token_missing", 407, "deny", "http_request_denied",
      "The request has no token. Put it in the proxy URL, as in http://task:TOKEN@proxy:port."}},
    {Reason::token_invalid,
     {"token_invalid", 407, "deny", "http_request_denied",
      "The token belongs to no grant. Check the proxy URL, or ask the operator for a new token."}},
    {Reason::grant_expired,
     {"grant_expired", 403, "deny", "http_request_denied", "The grant has expired. Ask the operator for a new one."}},
    {Reason::grant_revoked,
     {"grant_revoked", 403, "deny", "http_request_denied", "The grant was revoked. Ask the operator for a new one."}},
    {Reason::grant_suspended,
     {"grant_suspended", 403, "deny", "http_request_denied", "The grant is suspended. Ask the operator to resume it."}},
    {Reason::lockdown,
     {"lockdown", 403, "deny", "http_request_denied",
      "The proxy is in lockdown and lets nothing out until the operator lifts it."}},
    {Reason::source_not_allowed,
     {"source_not_allowed", 403, "deny", "http_request_denied",
      "This address is not among the grant's sources or, at a gateway, has no live grant. Ask your operator."}},
    {Reason::host_not_allowed,
     {"host_not_allowed", 403, "deny", "http_request_denied",
      "The grant does not allow this host. Ask the operator to add a rule for it."}},
    {Reason::port_not_allowed,
     {"port_not_allowed", 403, "deny", "http_request_denied",
      "The grant allows this host, but not on this port. Ask the operator to add the port."}},
    {Reason::method_not_allowed,
     {"method_not_allowed", 403, "deny", "http_request_denied",
      "The grant does not allow this method here. Ask the operator to add it."}},
    {Reason::path_not_allowed,
     {"path_not_allowed", 403, "deny", "http_request_denied",
      "The grant does not allow this path. Ask the operator to add a rule for it."}},
    {Reason::action_not_allowed,
     {"action_not_allowed", 403, "deny", "http_request_denied",
      "The grant does not allow what this request does. Ask the operator to add a rule for it."}},
    {Reason::action_unreadable,
     {"action_unreadable", 403, "deny", "http_request_denied",
      "Rules on actions apply here, and the request cannot be read as exactly one list of them."}},
    {Reason::approval_rejected,
     {"approval_rejected", 403, "deny", "http_request_denied",
      "This request needs an operator's approval, and it was not given."}},
    {Reason::approval_timeout,
     {"approval_timeout", 403, "deny", "http_request_denied",
      "This request needs an operator's approval, and none came in time. Ask the operator, and send it again."}},
    {Reason::rule_expired,
     {"rule_expired", 403, "deny", "http_request_denied",
      "The rule that allowed this destination has expired. Ask the operator to add it again."}},
    {Reason::denied_by_rule,
     {"denied_by_rule", 403, "deny", "http_request_denied",
      "A deny rule covers this destination, and no allow rule overrides it."}},
    {Reason::exceeds_policy,
     {"exceeds_policy", 403, "deny", "http_request_denied",
      "This goes beyond what the operator's policy lets any grant do."}},
    {Reason::exceeds_parent,
     {"exceeds_parent", 403, "deny", "http_request_denied",
      "This goes beyond the grant from which this one was delegated."}},
    {Reason::address_blocked,
     {"address_blocked", 403, "deny", "destination_ip_prohibited",
      "The destination has no public address. The operator can open internal networks in policy.internal."}},
    {Reason::metadata_blocked,
     {"metadata_blocked", 403, "deny", "destination_ip_prohibited",
      "The destination is a cloud metadata endpoint, which no setting opens."}},
    {Reason::host_mismatch,
     {"host_mismatch", 403, "deny", "http_request_denied",
      "The request names another host than its tunnel does. Open a tunnel for each host."}},
    {Reason::secret_in_request,
     {"secret_in_request", 403, "deny", "http_request_denied",
      "The request carries a secret to a host that may not have it. Remove the secret."}},
    {Reason::quota_exceeded,
     {"quota_exceeded", 403, "deny", "http_request_denied",
      "The grant has used up one of its budgets. Ask the operator for a new grant."}},
    {Reason::sni_mismatch,
     {"sni_mismatch", 0, "deny", "http_request_denied",
      "The TLS server name is missing or is not the host of the tunnel. Send the same name in both."}},
    {Reason::protocol_mismatch,
     {"protocol_mismatch", 0, "deny", "http_request_denied",
      "The tunnel does not carry the protocol of its port. Other protocols need a tcp:// rule."}},
    {Reason::rate_limited,
     {"rate_limited", 429, "deny", "http_request_denied",
      "The grant is at its limit of requests a second, of open connections, of requests that wait for approval, or of "
      "the memory and log that go with them. Try again shortly."}},
    {Reason::bad_request,
     {"bad_request", 400, "deny", "http_request_error",
      "The request is malformed or ambiguous. Check its target, host, port and framing."}},
    {Reason::request_timeout,
     {"request_timeout", 408, "deny", "http_request_error", "The request did not arrive in time. Send it again."}},
    {Reason::head_too_large,
     {"head_too_large", 431, "deny", "http_request_error",
      "The request's head is over 32 KiB. Send fewer or shorter headers."}},
    {Reason::dns_failed,
     {"dns_failed", 502, "error", "dns_error",
      "The host is allowed, but its name did not resolve. Check the spelling."}},
    {Reason::connect_failed,
     {"connect_failed", 502, "error", "destination_unavailable",
      "The destination is allowed, but no connection to it could be made. Check that it is up."}},
    {Reason::upstream_invalid,
     {"upstream_invalid", 502, "error", "http_protocol_error",
      "The destination's reply was missing, malformed or ambiguous."}},
    {Reason::upstream_tls_failed,
     {"upstream_tls_failed", 502, "error", "tls_protocol_error",
      "TLS with the destination failed, and the proxy's log says why. Its certificate must be current, for this "
      "name, and from a root of the system or of inspect.upstream_ca_file."}},
    {Reason::dns_timeout,
     {"dns_timeout", 504, "error", "dns_timeout", "The host is allowed, but DNS did not answer in time. Try again."}},
    {Reason::connect_timeout,
     {"connect_timeout", 504, "error", "connection_timeout",
      "The destination is allowed, but did not answer in time. Try again."}},
    {Reason::audit_unavailable,
     {"audit_unavailable", 503, "error", "proxy_internal_error",
      "The audit log cannot be written, so nothing is let out. Tell the operator."}},
    {Reason::store_unavailable,
     {"store_unavailable", 503, "error", "proxy_internal_error",
      "The store of grants is not available. Try again, or tell the operator."}},
    {Reason::overloaded,
     {"overloaded", 503, "error", "connection_limit_reached",
      "The proxy has no room for this request. Try again shortly."}},
    {Reason::address_in_use,
     {"address_in_use", 409, "deny", "http_request_denied",
      "Another live grant has this sandbox address. Revoke that grant first."}},
    {Reason::done, {"done", 0, "allow", "", "The connection ended normally."}},
    {Reason::idle_timeout,
     {"idle_timeout", 0, "error", "connection_read_timeout",
      "The connection carried nothing for longer than timeouts.idle."}},
    {Reason::client_reset,
     {"client_reset", 0, "error", "connection_terminated", "The client broke off the connection."}},
    {Reason::upstream_reset,
     {"upstream_reset", 0, "error", "connection_terminated", "The destination broke off the connection."}},
    {Reason::client_tls_failed,
     {"client_tls_failed", 0, "error", "connection_terminated",
      "The client did not finish TLS with the proxy. It may not trust the inspection CA; see `hallpass ca`."}},
    {Reason::crashed,
     {"crashed", 0, "error", "connection_terminated", "The proxy crashed while the connection was open."}},
    {Reason::shutdown,
     {"shutdown", 0, "error", "connection_terminated", "The proxy stopped while the connection was open."}},
});

static_assert([] {
  for (std::size_t i = 0; i < reason_table.size(); ++i) {
    if (static_cast<std::size_t>(reason_table[i].reason) != i) return false;
  }
  return reason_table.back().reason == Reason::shutdown;
}());

inline const ReasonInfo& info(Reason reason) { return reason_table[static_cast<std::size_t>(reason)].info; }
inline std::string_view name(Reason reason) { return info(reason).name; }

inline std::optional<Reason> parse_reason(std::string_view text) {
  for (const ReasonRow& row : reason_table) {
    if (row.info.name == text) return row.reason;
  }
  return std::nullopt;
}

}  // namespace hallpass
