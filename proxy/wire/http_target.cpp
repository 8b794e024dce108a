#include "proxy/wire/http_target.hpp"

#include <utility>

#include "base/text/encodings.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::wire {
namespace {

constexpr auto bad_request = std::unexpected(Reason::bad_request);

std::expected<Target, Reason> target_at(std::string_view authority, std::optional<std::uint16_t> default_port,
                                        std::string_view path) {
  auto destination = Destination::parse(authority, default_port);
  if (!destination) return bad_request;
  return Target{std::move(*destination), path};
}

std::expected<Target, Reason> absolute_target(std::string_view url) {
  const bool tls = starts_with_any_case(url, "https://");
  if ((!tls && !starts_with_any_case(url, "http://")) || url.contains('#')) return bad_request;
  url.remove_prefix(url.find("//") + 2);
  const auto end = std::ranges::find_if(url, [](char c) { return c == '/' || c == '?'; });
  auto target = target_at({url.begin(), end}, tls ? 443 : 80, {end, url.end()});
  if (target) target->tls = tls;
  return target;
}

std::expected<std::string, Reason> basic_password(std::string_view encoded) {
  std::optional<std::string> pair = from_loose_base64(encoded);
  // A token has no colon, so whatever stands before the last one is the user name.
  const std::size_t colon = pair ? pair->rfind(':') : std::string::npos;
  if (!pair || colon == std::string::npos) return std::unexpected(Reason::token_invalid);
  pair->erase(0, colon + 1);
  if (pair->empty()) return std::unexpected(Reason::token_missing);
  return std::move(*pair);
}

}  // namespace

std::expected<Target, Reason> proxy_target(const RequestHead& head) {
  if (head.method == "CONNECT") return target_at(head.target, std::nullopt, {});
  return absolute_target(head.target);
}

std::expected<Target, Reason> tunnelled_target(const RequestHead& head, const Destination& tunnel, bool tls) {
  if (head.method == "CONNECT" || head.target.contains('#')) return bad_request;

  const bool is_path = head.target.starts_with('/') || (head.target == "*" && head.method == "OPTIONS");
  std::expected<Target, Reason> target = is_path ? Target{tunnel, head.target, tls} : absolute_target(head.target);
  // Forwarding it could send in the clear what the client meant for TLS.
  if (target && target->tls != tls) return bad_request;
  const std::optional<std::string_view> host = head.find("host");
  if (!target || !host) return target;

  auto by_host = Destination::parse(*host, tunnel.port);
  if (!by_host) return bad_request;
  if (target->destination == tunnel) target->destination = std::move(*by_host);
  return target;
}

std::expected<std::string, Reason> token_in(std::optional<std::string_view> proxy_authorization) {
  const std::string_view value = trim_blanks(proxy_authorization.value_or(""));
  const std::string_view scheme = value.substr(0, value.find(' '));
  const std::string_view credentials = trim_blanks(value.substr(scheme.size()));
  const bool basic = equals_any_case(scheme, "basic");
  if (!value.empty() && !basic && !equals_any_case(scheme, "bearer")) return std::unexpected(Reason::token_invalid);
  if (credentials.empty()) return std::unexpected(Reason::token_missing);
  if (basic) return basic_password(credentials);
  return std::string(credentials);
}

}  // namespace hallpass::wire
