#include "config/sections/upstream.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/system.hpp"
#include "base/text/encodings.hpp"
#include "base/text/url.hpp"
#include "base/text/words.hpp"
#include "config/sections/sections.hpp"

namespace hallpass::config {
namespace {

constexpr std::size_t longest_proxy_url = 8192;
constexpr std::string_view example_proxy_url = "http://proxy.example.com:8080";

Result<std::string> basic_authorization(std::string_view credentials) {
  const std::size_t colon = std::min(credentials.find(':'), credentials.size());
  const auto user = percent_decoded(credentials.substr(0, colon));
  const auto password = percent_decoded(credentials.substr(std::min(colon + 1, credentials.size())));
  if (!user || !password) return std::unexpected("the credentials have a % that starts no escape; write it as %25");
  // RFC 7617, section 2: the first colon ends the user name.
  if (user->contains(':')) return std::unexpected("the user name has a colon, which Basic cannot carry; remove it");
  return "Basic " + to_base64(*user + ':' + *password);
}

/// One entry of no_proxy as a rule. To curl, Go and Python a name stands for its subdomains too.
Result<Rule> no_proxy_rule(std::string_view entry) {
  if (entry.contains("://")) entry = split_url(entry).authority;
  if (const auto network = Network::parse(entry)) {
    return Rule::parse(fmt::format("{}/{}", Host::of(network->base()).text(), network->prefix()), ListKind::deny);
  }
  auto rule = Rule::parse(entry, ListKind::deny);
  if (rule && rule->is_http()) return std::unexpected("an entry has a space or a path; name only hosts and ports");
  if (rule && rule->scope() == Rule::Scope::name) return Rule::parse("." + rule->text(), ListKind::deny);
  return rule;
}

struct Variable {
  std::string_view name;
  std::string value;
};

std::optional<Variable> first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    std::string value(trimmed(environment_variable(name)));
    if (!value.empty()) return Variable{name, std::move(value)};
  }
  return std::nullopt;
}

void read_send(const Field& field, bool& send_name) {
  const auto text = field.text("address");
  if (!text) return;
  const std::string word = lowered(*text);
  send_name = word == "name";
  if (!send_name && word != "address") field.fail(fmt::format("{} is not known; write address or name", quote(*text)));
}

}  // namespace

Result<UpstreamProxy> parse_proxy_url(std::string_view url) {
  if (url.size() > longest_proxy_url)
    return std::unexpected(fmt::format("the URL is over {} bytes long", longest_proxy_url));
  const UrlParts parts = split_url(trimmed(url));
  if (!parts.scheme.empty() && parts.scheme != "http") {
    return std::unexpected(fmt::format("only an http:// proxy can be used; write it like {}", example_proxy_url));
  }
  if (!parts.path.empty() && parts.path != "/") {
    return std::unexpected("the URL has a path; remove it, or in a password write / as %2F, ? as %3F and # as %23");
  }
  auto proxy = Destination::parse(parts.authority, http_port);
  if (!proxy)
    return std::unexpected(fmt::format("the URL's host or port is not valid; write it like {}", example_proxy_url));
  UpstreamProxy upstream{.proxy = std::move(*proxy)};
  if (parts.credentials && !parts.credentials->empty()) {
    auto authorization = basic_authorization(*parts.credentials);
    if (!authorization) return std::unexpected(authorization.error());
    upstream.authorization = std::move(*authorization);
  }
  return upstream;
}

RuleSet parse_no_proxy(std::string_view list) {
  const auto is_separator = [](char c) { return c == ',' || c == ';' || c == ' ' || c == '\t' || c == '\n'; };
  std::string entries(list);
  std::ranges::replace_if(entries, is_separator, ',');
  std::vector<TimedRule> rules;
  for (const std::string_view entry : split(entries, ',')) {
    if (auto rule = no_proxy_rule(entry)) rules.push_back({std::move(*rule)});
  }
  return RuleSet(std::move(rules));
}

Result<std::optional<UpstreamProxy>> upstream_from_environment() {
  const auto url = first_set({"https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
  const std::string exceptions = first_set({"no_proxy", "NO_PROXY"}).value_or(Variable{}).value;
  if (!url || exceptions == "*") return std::nullopt;
  auto upstream = parse_proxy_url(url->value);
  if (!upstream) return std::unexpected(fmt::format("{}: {}", url->name, upstream.error()));
  upstream->except = parse_no_proxy(exceptions);
  return std::move(*upstream);
}

void read_upstream(const Field& field, const Catalog& catalog, std::optional<UpstreamProxy>& upstream) {
  if (!field.is_map()) {
    upstream = field.parsed(example_proxy_url, parse_proxy_url);
    return;
  }
  RuleSet except;
  bool send_name = false;
  field.section({
      {"url", [&](const Field& f) { upstream = f.parsed(example_proxy_url, parse_proxy_url); }},
      {"except", [&](const Field& f) { except = read_rule_set(f, catalog, ListKind::deny); }},
      {"send", [&](const Field& f) { read_send(f, send_name); }},
  });
  if (!field.has("url")) field.fail(fmt::format("the proxy has no URL; add \"url: {}\"", example_proxy_url));
  if (!upstream) return;
  upstream->except = std::move(except);
  upstream->send_name = send_name;
}

}  // namespace hallpass::config
