#include "cli/proxy_in_use.hpp"

#include <fmt/core.h>

#include "base/system.hpp"
#include "base/text/url.hpp"
#include "base/text/words.hpp"
#include "cli/command.hpp"
#include "config/sections/upstream.hpp"

namespace hallpass::cli {
namespace {

Result<ProxyInUse> read_proxy_url(std::string_view url) {
  const UrlParts parts = split_url(url);
  const bool tls = parts.scheme == "https";
  if (!tls && parts.scheme != "http" && !parts.scheme.empty()) {
    return std::unexpected("only an http:// or https:// proxy can be used");
  }
  auto plain = config::parse_proxy_url(tls ? "http" + std::string(url.substr(parts.scheme.size())) : std::string(url));
  if (!plain) return std::unexpected(plain.error());
  if (tls) plain->proxy = Destination::parse(parts.authority, 443).value_or(plain->proxy);
  return ProxyInUse{std::move(plain->proxy), tls, std::move(plain->authorization)};
}

}  // namespace

ProxyInUse ProxyInUse::from(std::initializer_list<const char*> variables, const std::string& unset) {
  for (const char* variable : variables) {
    const std::string url = environment_variable(variable);
    if (!url.empty()) return or_misuse(read_proxy_url(trimmed(url)), fmt::format("{}: ", variable));
  }
  throw Failure(exit_usage, unset);
}

http::Request ProxyInUse::route(http::Request request) const {
  request.proxy = (tls ? "https://" : "http://") + address.text();
  request.proxy_authorization = authorization;
  return request;
}

std::string ProxyInUse::explain(const http::Fault& fault) const {
  using enum http::Fault::Kind;
  if (fault.kind == unreachable) return fmt::format("cannot reach the proxy at {}: {}", address.text(), fault.text);
  if (fault.kind == no_answer) return "the proxy closed the connection without an answer";
  if (fault.kind == not_http) return "the proxy's answer is not HTTP; check the port in HTTPS_PROXY";
  return "the proxy did not answer: " + (fault.kind == timed_out ? "Connection timed out" : fault.text);
}

}  // namespace hallpass::cli
