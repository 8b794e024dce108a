#include "proxy/gateway/ruleset.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace hallpass::gateway {
namespace {

using Lines = std::vector<std::string>;

constexpr std::string_view query_rate = "500/second burst 500 packets";

std::string_view family_of(const Address& address) { return address.is_v4() ? "ip" : "ip6"; }

std::string chain(std::string_view name, std::string_view hook, const Lines& rules) {
  std::string text = fmt::format("  chain {} {{\n", name);
  if (!hook.empty()) text += fmt::format("    type {};\n", hook);
  for (const std::string& rule : rules) text += fmt::format("    {}\n", rule);
  return text + "  }\n";
}

/// The sources that have sent a query lately, each with a rate limit of its own.
std::string askers(std::string_view family, std::string_view type) {
  return fmt::format("  set askers_{} {{ type {}; size 65536; flags dynamic, timeout; timeout 10s; }}\n", family, type);
}

/// Declaring the table first lets the deletion succeed on the first load too.
std::string table(std::string_view name, const Lines& parts) {
  return fmt::format("table inet {0}\ndelete table inet {0}\ntable inet {0} {{\n{1}}}\n", name, fmt::join(parts, "\n"));
}

/// A match for the subnets of one family. `field` is "saddr" or "daddr".
std::string in_subnets(const GatewaySettings& settings, const Address& family, std::string_view field) {
  Lines subnets;
  for (const Network& subnet : settings.subnets) {
    if (subnet.base().is_v4() == family.is_v4()) subnets.push_back(subnet.text());
  }
  return fmt::format("{} {} {{ {} }}", family_of(family), field, fmt::join(subnets, ", "));
}

std::string to_port(const Endpoint& endpoint, std::string_view protocols) {
  return fmt::format("{} daddr {} meta l4proto {} th dport {}", family_of(endpoint.address), endpoint.address.text(),
                     protocols, endpoint.port);
}

/// Adds `action` for each subnet family, as source or destination.
void for_subnets(Lines& rules, const GatewaySettings& settings, std::string_view field, std::string_view action) {
  for (const Endpoint& listener : settings.listen) {
    rules.push_back(fmt::format("{} {}", in_subnets(settings, listener.address, field), action));
  }
}

/// A rule each, since older kernels have no wildcards in sets. `field` is "iifname" or "oifname".
void for_links(Lines& rules, const GatewaySettings& settings, std::string_view field, std::string_view action) {
  for (const std::string& link : settings.interfaces) rules.push_back(fmt::format("{} \"{}\" {}", field, link, action));
}

Lines source_rules(const GatewaySettings& settings) {
  Lines rules{"iif lo accept", "# A source address names a grant, so it counts only on the link that it is routed to."};
  for_subnets(rules, settings, "saddr", "fib saddr . iif oif missing drop");
  if (!settings.interfaces.empty()) {
    for_links(rules, settings, "iifname", "accept");
    for_subnets(rules, settings, "saddr", "drop");
  }
  return rules;
}

Lines redirect_rules(const GatewaySettings& settings, const std::vector<Endpoint>& proxies) {
  Lines rules;
  for (const Endpoint& proxy : proxies) rules.push_back(to_port(proxy, "tcp") + " accept");
  const auto turn = [&](std::string_view match, const Endpoint& to) {
    rules.push_back(fmt::format("{} {} dnat {} to {}", in_subnets(settings, to.address, "saddr"), match,
                                family_of(to.address), to.text()));
  };
  for (const Endpoint& dns : settings.dns) turn("meta l4proto { tcp, udp } th dport 53", dns);
  for (const Endpoint& listener : settings.listen) turn("meta l4proto tcp", listener);
  return rules;
}

Lines input_rules(const GatewaySettings& settings) {
  Lines rules{"iif lo accept"};
  for_subnets(rules, settings, "saddr", "goto from_sandbox");
  for_links(rules, settings, "iifname", "goto from_sandbox_link");
  for (const Endpoint& listener : settings.listen) rules.push_back(to_port(listener, "tcp") + " drop");
  for (const Endpoint& dns : settings.dns) rules.push_back(to_port(dns, "{ tcp, udp }") + " drop");
  return rules;
}

Lines sandbox_rules(const GatewaySettings& settings, const std::vector<Endpoint>& proxies) {
  Lines rules;
  for (const Endpoint& listener : settings.listen) rules.push_back(to_port(listener, "tcp") + " accept");
  for (const Endpoint& proxy : proxies) rules.push_back(to_port(proxy, "tcp") + " accept");
  rules.emplace_back("# All sandboxes share one socket for queries, which a flood from one would fill.");
  for (const Endpoint& dns : settings.dns) {
    rules.push_back(fmt::format("{0} update @askers_{1} {{ {1} saddr limit rate over {2} }} counter drop",
                                to_port(dns, "udp"), family_of(dns.address), query_rate));
    rules.push_back(to_port(dns, "{ tcp, udp }") + " accept");
  }
  rules.emplace_back("# Answers to connections that this machine opened.");
  rules.emplace_back("ct state established ct direction reply accept");
  rules.emplace_back("goto from_sandbox_link");
  return rules;
}

Lines link_rules(const GatewaySettings& settings) {
  const bool ipv6 = std::ranges::any_of(settings.subnets, [](const Network& subnet) { return !subnet.base().is_v4(); });
  if (!ipv6) return {"drop"};
  return {"icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } ip6 hoplimit 255 accept", "drop"};
}

Lines forward_rules(const GatewaySettings& settings) {
  Lines rules;
  for (const std::string_view field : {"saddr", "daddr"}) for_subnets(rules, settings, field, "drop");
  for (const std::string_view field : {"iifname", "oifname"}) for_links(rules, settings, field, "drop");
  return rules;
}

}  // namespace

std::optional<Endpoint> seen_by_sandboxes(const GatewaySettings& settings, const Endpoint& proxy_listener) {
  const auto& [address, port] = proxy_listener;
  if (port == 0) return std::nullopt;
  if (settings.serves(address)) return proxy_listener;
  for (const Endpoint& own : settings.listen) {
    const bool by_wildcard = address.is_unspecified() && address.is_v4() == own.address.is_v4();
    if (by_wildcard || address == own.address) return Endpoint{own.address, port};
  }
  return std::nullopt;
}

std::string gateway_ruleset(const GatewaySettings& settings, std::span<const Endpoint> proxy_listeners) {
  std::vector<Endpoint> proxies;
  for (const Endpoint& listener : proxy_listeners) {
    if (const auto seen = seen_by_sandboxes(settings, listener)) proxies.push_back(*seen);
  }
  return table("hallpass_gateway",
               {askers("ip", "ipv4_addr") + askers("ip6", "ipv6_addr"),
                chain("sources", "filter hook prerouting priority raw", source_rules(settings)),
                // Before the usual priority: of several address translations, only the first takes effect.
                chain("to_gateway", "nat hook prerouting priority dstnat - 10", redirect_rules(settings, proxies)),
                chain("from_sandbox_link", "", link_rules(settings)),
                chain("from_sandbox", "", sandbox_rules(settings, proxies)),
                chain("input", "filter hook input priority filter", input_rules(settings)),
                chain("forward", "filter hook forward priority filter", forward_rules(settings))});
}

std::string sidecar_ruleset(std::uint32_t uid) {
  constexpr std::string_view mark = "0x04000000";
  constexpr std::string_view discovery =
      "nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit, mld-listener-report, mld2-listener-report";
  const Lines refuse{"# The kernel's own refusals, on their way back to the task.", "oif lo ct state related accept",
                     "meta l4proto tcp reject with tcp reset", "reject with icmpx admin-prohibited"};
  const Lines task{
      "# A resolver on loopback would carry queries out. Docker's also listens on a port of its own choice.",
      "meta l4proto { tcp, udp } th dport 53 goto refuse", "ip daddr 127.0.0.11 goto refuse", "oif lo accept",
      "goto refuse"};
  const std::string own = fmt::format("meta skuid {} accept", uid);
  const std::string marked = fmt::format("meta l4proto tcp ct mark & {} != 0 accept", mark);
  const std::string neighbours = fmt::format("icmpv6 type {{ {} }} accept", discovery);
  const Lines output{
      "# The last packets of a closed socket have no owner, so the connection keeps a mark.",
      fmt::format("meta skuid {} meta l4proto tcp ct mark set ct mark | {}", uid, mark),
      own,
      "# The mark outlives the socket, and must not serve a task that binds the same port.",
      fmt::format("meta skuid != {} goto task", uid),
      marked,
      neighbours,
      "goto task",
  };
  return table("hallpass_sidecar",
               {chain("refuse", "", refuse), chain("task", "", task),
                // Before address translation, which would hide port 53, and again after it, which may leave loopback.
                chain("output", "filter hook output priority mangle; policy drop", output),
                chain("leaving", "filter hook postrouting priority filter; policy drop",
                      {"oif lo accept", own, marked, neighbours}),
                chain("forward", "filter hook forward priority filter; policy drop", {})});
}

}  // namespace hallpass::gateway
