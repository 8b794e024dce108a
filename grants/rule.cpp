#include "grants/rule.hpp"

#include <algorithm>

#include "grants/lexical.hpp"

namespace hallpass {
namespace {

using namespace lexical;
using Scope = Rule::Scope;

constexpr std::size_t npos = std::string_view::npos;
constexpr std::size_t longest_rule = 1024;
constexpr std::size_t most_port_ranges = 64;

/// A rule cut into its parts, none of them checked yet.
struct Parts {
  std::string_view scheme;
  std::string_view host;  ///< With the prefix length, for a network.
  std::optional<std::string_view> ports;
};

struct Hosts {
  Scope scope = Scope::any;
  std::string name;
  Network network;
  std::string text;
};

std::unexpected<std::string> fault(std::string sentence) { return std::unexpected(std::move(sentence)); }

std::unexpected<std::string> needs_inspection(std::string_view what) {
  return fault("a rule with " + std::string(what) +
               " needs inspection, which is not supported by this version: name only the host and its ports");
}

bool starts_with_methods(std::string_view text) {
  const std::string_view methods = take_while(text, [](char c) { return is_letter(c) || c == ','; });
  return !methods.empty() && (text.starts_with(' ') || text.starts_with('\t'));
}

Result<void> check_characters(std::string_view text) {
  if (text.empty()) return fault("it is empty: name a host, as in example.com");
  if (text.size() > longest_rule) return fault("it is over 1024 characters long: split it into several rules");
  if (std::ranges::any_of(text, [](char c) { return static_cast<unsigned char>(c) > 127; })) {
    return fault("it has characters outside ASCII: write an international name in its xn-- form");
  }
  if (starts_with_methods(text)) return needs_inspection("methods");
  if (std::ranges::any_of(text, [](char c) { return c <= ' ' || c > '~'; })) {
    return fault("it has a space or a control character inside: write one rule for each entry, without spaces");
  }
  if (text.starts_with("preset:")) return fault("a preset cannot be named here: list its rules");
  return {};
}

/// Where the host ends, and the prefix length too if the host is a network.
std::size_t host_end(std::string_view text) {
  const std::size_t end = std::min(text.find_first_of(":/?#", text.starts_with('[') ? text.find(']') : 0), text.size());
  std::string_view rest = text.substr(end);
  if (!rest.starts_with('/') || (!text.starts_with('[') && !Address::parse(text.substr(0, end)))) return end;
  rest.remove_prefix(1);
  return take_while(rest, is_digit).empty() ? end : text.size() - rest.size();
}

Result<Parts> split(std::string_view text) {
  Parts parts;
  if (const std::size_t at = text.find("://"); at != npos && at < text.find('/')) {
    parts.scheme = text.substr(0, at);
    text.remove_prefix(at + 3);
    if (parts.scheme != "https" && parts.scheme != "http" && parts.scheme != "tcp") {
      return fault("its scheme is unknown: write https://, http://, tcp:// or none, and give the port");
    }
  }
  const std::string_view authority = text.substr(0, text.find('/'));
  if (authority.contains('@')) return fault("it has a user part: remove everything up to the @");
  if (!text.starts_with('[') && std::ranges::count(authority, ':') > 1) {
    return fault("it has several colons: put an IPv6 address in brackets, as in [2001:db8::1]:443 or [2001:db8::]/32");
  }
  parts.host = text.substr(0, host_end(text));
  text.remove_prefix(parts.host.size());
  if (text.starts_with(':')) {
    text.remove_prefix(1);
    parts.ports = take_while(text, [](char c) { return c != '/' && c != '?' && c != '#'; });
  }
  if (text.find_first_of("?#") != npos) return fault("it has a query or a fragment: name only the host and its ports");
  if (!text.empty() && text != "/") return needs_inspection("a path");
  return parts;
}

Result<Hosts> parse_network(std::string_view text) {
  const auto network = Network::parse(text);
  if (!network) return fault(network.error());
  Hosts hosts{.scope = Scope::network, .network = *network, .text = Host::of(network->base()).text()};
  if (network->prefix() != network->base().bytes().size() * 8) hosts.text += "/" + std::to_string(network->prefix());
  return hosts;
}

Result<Hosts> parse_hosts(std::string_view text, ListKind list) {
  if (text == "*") return Hosts{.text = "*"};
  if (text.starts_with('[') || text.contains('/') || Address::parse(text)) return parse_network(text);

  Hosts hosts{.scope = Scope::name};
  if (text.starts_with("*.")) hosts = {.scope = Scope::subdomains, .text = "*."};
  if (text.starts_with('.')) hosts = {.scope = Scope::name_and_subdomains, .text = "."};
  text.remove_prefix(hosts.text.size());
  if (text.contains('*')) {
    return fault("a * stands only for whole labels at the start: write *.example.com, or a network as 192.0.2.0/24");
  }
  if (text.contains(',')) return fault("it names several hosts: write one rule for each");
  const auto host = Host::parse(text);
  if (!host) {
    return fault(
        "its host is not valid: write a name of letters, digits, - and _ that does not end in a number, "
        "or an address of four decimal numbers without leading zeros");
  }
  if (host->address()) return fault("an address has no subdomains: write a network, as in 192.0.2.0/24");
  hosts.name = host->text();
  if (list == ListKind::allow && hosts.scope != Scope::name && !hosts.name.contains('.')) {
    return fault("it would allow a whole top-level domain: name a domain, as in " + hosts.text + "example." +
                 hosts.name + ", or write * for every host");
  }
  hosts.text += hosts.name;
  return hosts;
}

Result<PortRange> parse_range(std::string_view text) {
  const std::size_t dash = text.find('-');
  const std::uint64_t first = parse_number(text.substr(0, dash), 65535).value_or(0);
  const std::uint64_t last = dash == npos ? first : parse_number(text.substr(dash + 1), 65535).value_or(0);
  if (first == 0 || last == 0) {
    return fault(quote(text) + " is not a port: write numbers from 1 to 65535, as in :443 or :5432,6000-6010");
  }
  if (first > last) return fault("the port range " + quote(text) + " runs backwards: put the lower port first");
  return PortRange{static_cast<std::uint16_t>(first), static_cast<std::uint16_t>(last)};
}

/// In order, with ranges that touch joined.
std::vector<PortRange> joined(std::vector<PortRange> ranges) {
  std::ranges::sort(ranges, {}, &PortRange::first);
  std::vector<PortRange> out;
  for (const PortRange& range : ranges) {
    if (out.empty() || range.first > out.back().last + 1) out.push_back(range);
    out.back().last = std::max(out.back().last, range.last);
  }
  return out;
}

Result<std::vector<PortRange>> parse_ports(const Parts& parts, ListKind list) {
  using Ranges = std::vector<PortRange>;
  if (!parts.ports) {
    if (parts.scheme == "tcp") return fault("a tcp:// rule needs a port: add one, as in tcp://example.com:22");
    if (parts.scheme == "https") return Ranges{{443, 443}};
    if (parts.scheme == "http") return Ranges{{80, 80}};
    return list == ListKind::allow ? Ranges{{80, 80}, {443, 443}} : Ranges{{1, 65535}};
  }
  Ranges ranges;
  for (std::string_view rest = *parts.ports; ranges.size() < most_port_ranges;) {
    const std::size_t comma = rest.find(',');
    const auto range = parse_range(rest.substr(0, comma));
    if (!range) return fault(range.error());
    ranges.push_back(*range);
    if (comma == npos) return joined(std::move(ranges));
    rest.remove_prefix(comma + 1);
  }
  return fault("it lists over 64 ports: use ranges, or split it into several rules");
}

std::string spell(const Parts& parts, const Hosts& hosts, const std::vector<PortRange>& ports) {
  std::string out(parts.scheme);
  if (!out.empty()) out += "://";
  out += hosts.text;
  if (!parts.ports) return out;
  for (const PortRange& range : ports) {
    out += &range == ports.data() ? ':' : ',';
    append_number(out, range.first);
    if (range.last == range.first) continue;
    out += '-';
    append_number(out, range.last);
  }
  return out;
}

std::unexpected<std::string> refuse(std::string_view text, const std::string& why) {
  // A user part may hold a password.
  const std::size_t at = text.rfind('@');
  const std::string shown = at == npos ? std::string(text) : "..." + std::string(text.substr(at));
  return fault("rule " + quote(shown) + ": " + why);
}

bool is_below(std::string_view name, std::string_view domain) {
  return name.size() > domain.size() && name.ends_with(domain) && name[name.size() - domain.size() - 1] == '.';
}

}  // namespace

Result<Rule> Rule::parse(std::string_view text, ListKind list) {
  text = trimmed(text);
  const std::string lower = lowered(text);
  if (const auto checked = check_characters(lower); !checked) return refuse(text, checked.error());
  const auto parts = split(lower);
  if (!parts) return refuse(text, parts.error());
  auto hosts = parse_hosts(parts->host, list);
  if (!hosts) return refuse(text, hosts.error());
  auto ports = parse_ports(*parts, list);
  if (!ports) return refuse(text, ports.error());

  Rule rule;
  rule.text_ = spell(*parts, *hosts, *ports);
  rule.name_ = std::move(hosts->name);
  rule.network_ = hosts->network;
  rule.ports_ = std::move(*ports);
  rule.scope_ = hosts->scope;
  rule.list_ = list;
  rule.raw_ = parts->scheme == "tcp";
  return rule;
}

bool Rule::covers_host(const Host& host) const {
  if (scope_ == Scope::any) return true;
  if (const auto& address = host.address()) return scope_ == Scope::network && network_.contains(address->unmapped());
  if (scope_ == Scope::network) return false;
  return (scope_ != Scope::subdomains && host.text() == name_) ||
         (scope_ != Scope::name && is_below(host.text(), name_));
}

bool Rule::covers_port(std::uint16_t port) const {
  return std::ranges::any_of(ports_,
                             [port](const PortRange& range) { return range.first <= port && port <= range.last; });
}

}  // namespace hallpass
