#include "grants/rules/rule.hpp"

#include <algorithm>

#include "base/text/lexical.hpp"
#include "base/text/words.hpp"
#include "grants/rules/action_pattern.hpp"
#include "grants/rules/git_endpoint.hpp"
#include "grants/rules/name_patterns.hpp"
#include "grants/rules/path.hpp"

namespace hallpass {
namespace {

using namespace lexical;
using Scope = Rule::Scope;

constexpr std::size_t longest_rule = 1024;
constexpr std::size_t most_port_ranges = 64;
constexpr std::size_t most_methods = 16;
constexpr std::size_t most_segments = 32;

/// A rule cut into its parts, none of them checked yet.
struct Parts {
  std::string_view scheme;
  std::string_view host;  ///< With the prefix length, for a network.
  std::optional<std::string_view> ports;
  std::size_t path_size = 0;  ///< The path ends the rule.
};

struct RuleHosts {
  Scope scope = Scope::any;
  std::string name;
  Network network;
  std::string text;
};

std::unexpected<std::string> fault(std::string sentence) { return std::unexpected(std::move(sentence)); }

/// Removes the methods, and the space after them, from the front of `text`.
std::string_view take_methods(std::string_view& text) {
  std::string_view rest = text;
  const std::string_view methods =
      take_while(rest, [](char c) { return is_letter(c) || c == ',' || c == '-' || c == '_'; });
  if (!rest.starts_with(' ') && !rest.starts_with('\t')) return {};
  text = trimmed(rest);
  return methods;
}

/// Removes the action, and the space after it, from the front of `text`. Null if it has none.
Result<std::shared_ptr<const ActionPattern>> take_action(std::string_view& text) {
  const std::size_t size = ActionPattern::size_in(text);
  if (size == 0) return nullptr;
  Result<ActionPattern> action = ActionPattern::parse(text.substr(0, size));
  if (!action) return fault(std::move(action.error()));
  text = trimmed(text.substr(size));
  if (text.empty()) {
    return fault("it names no host: write it as one entry, in quotes, as in 'git:push=a,b github.com/acme/app'");
  }
  return std::make_shared<const ActionPattern>(std::move(*action));
}

Result<std::vector<std::string>> parse_methods(std::string_view text, ListKind list) {
  std::vector<std::string> methods;
  for (std::size_t from = 0; !text.empty() && from <= text.size();) {
    const std::string_view written = text.substr(from, text.find(',', from) - from);
    from += written.size() + 1;
    if (written.empty()) return fault("its methods are not a list: join them with commas alone, as in GET,HEAD");
    const std::string& method = methods.emplace_back(in_capitals(written));
    if (list == ListKind::allow && method != written) {
      return fault(
          "it has a space inside: write one rule for each entry, and methods in capitals, as in GET example.com");
    }
    if (method == "CONNECT") return fault("CONNECT only opens a tunnel: name the methods inside it, or none");
  }
  std::ranges::sort(methods);
  methods.erase(std::unique(methods.begin(), methods.end()), methods.end());
  if (methods.size() > most_methods) return fault("it lists over 16 methods: split it into several rules");
  return methods;
}

/// With a final / spelled /**. A / alone is no path.
Result<std::string> parse_path(std::string_view text) {
  if (text.size() <= 1) return std::string();
  if (text == "/.") return std::string(text);  // The root alone.
  std::string path = std::string(text) + (text.ends_with('/') ? "**" : "");
  const PathReading reading(path);
  const auto& segments = reading.segments();
  if (reading.unsafe())
    return fault("its path has .., a NUL or overlong UTF-8, which no rule allows: write it plainly");
  if (segments.size() > most_segments) return fault("its path has over 32 segments: end it sooner with /**");
  const auto is_nameless = [](const PathReading::Piece& piece) { return piece.name.empty(); };
  if (std::ranges::count(path, '/') != std::ssize(segments) || std::ranges::any_of(reading.pieces(), is_nameless)) {
    return fault("its path has a segment without a name, such as // or /./: remove it");
  }
  for (const PathReading::Segment& segment : segments) {
    if (!segment.text.contains('*') || segment.text == "*") continue;
    if (segment.text == "**" && &segment == &segments.back()) continue;
    return fault("in a path, * stands for one whole segment and a final /** for the rest: write /repos/*/issues/**");
  }
  return path;
}

/// The path of a git rule, as it is matched.
Result<std::string> parse_repositories(std::string_view path) {
  const std::string_view rest = path.ends_with("/**") ? "/**" : "";
  path.remove_suffix(rest.size());
  return parse_path(std::string(without_dot_git(path)).append(rest));
}

Result<void> check_characters(std::string_view text) {
  if (text.empty()) return fault("it is empty: name a host, as in example.com");
  if (std::ranges::any_of(text, [](char c) { return static_cast<unsigned char>(c) > 127; })) {
    return fault(
        "it has characters outside ASCII: write an international name in its xn-- form, and a path with % escapes");
  }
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
  if (const std::size_t at = text.find("://"); at != std::string_view::npos && at < text.find('/')) {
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
  if (text.find_first_of("?#") != std::string_view::npos)
    return fault("it has a query or a fragment: rules see neither, so remove it");
  if (!text.empty() && !text.starts_with('/')) {
    return fault("digits after an address and a / make a network: put a port before a path, as in 192.0.2.7:443/2fa");
  }
  parts.path_size = text.size();
  return parts;
}

Result<RuleHosts> parse_network(std::string_view text) {
  const auto network = Network::parse(text);
  if (!network) return fault(network.error());
  RuleHosts hosts{.scope = Scope::network, .network = *network, .text = Host::of(network->base()).text()};
  if (network->prefix() != network->base().bytes().size() * 8) hosts.text += "/" + std::to_string(network->prefix());
  return hosts;
}

bool has_misplaced_star(std::string_view label) {
  const auto stars = std::ranges::count(label, '*');
  return stars > 1 || (stars == 1 && !label.starts_with('*') && !label.ends_with('*'));
}

Result<RuleHosts> parse_hosts(std::string_view text, ListKind list) {
  if (text == "*") return RuleHosts{.text = "*"};
  if (text.starts_with('[') || text.contains('/') || Address::parse(text)) return parse_network(text);

  RuleHosts hosts{.scope = Scope::name};
  if (text.starts_with(".*.")) text.remove_prefix(1);  // Both cover the same names.
  if (text.starts_with("*.")) hosts = {.scope = Scope::subdomains, .text = "*."};
  if (text.starts_with('.')) hosts = {.scope = Scope::name_and_subdomains, .text = "."};
  text.remove_prefix(hosts.text.size());
  if (text.contains('*') &&
      (fixed_domain(text).empty() || std::ranges::any_of(hallpass::split(text, '.'), has_misplaced_star))) {
    return fault(
        "a * stands for one label, or the start or end of one, left of the domain: write *.example.com, "
        "api.*.example.com or *-api.example.com, or a network as 192.0.2.0/24");
  }
  if (text.contains(',')) return fault("it names several hosts: write one rule for each");
  std::string sample(text);
  std::ranges::replace(sample, '*', 'z');
  const auto host = Host::parse(sample);
  if (!host) {
    return fault(
        "its host is not valid: write a name of letters, digits, - and _ that does not end in a number, "
        "or an address of four decimal numbers without leading zeros");
  }
  if (host->address()) return fault("an address has no subdomains: write a network, as in 192.0.2.0/24");
  hosts.name = text.substr(0, host->text().size());
  const std::string domain(fixed_domain(hosts.name));
  if (list == ListKind::allow && (hosts.scope != Scope::name || domain != hosts.name) && !domain.contains('.')) {
    return fault("it would allow anyone's names in a top-level domain: name a domain, as in " +
                 (hosts.text.empty() ? "*." : hosts.text) + "example." + domain + ", or write * for every host");
  }
  hosts.text += hosts.name;
  return hosts;
}

Result<PortRange> parse_range(std::string_view text) {
  const std::size_t dash = text.find('-');
  const std::uint64_t first = parse_number(text.substr(0, dash), 65535).value_or(0);
  const std::uint64_t last =
      dash == std::string_view::npos ? first : parse_number(text.substr(dash + 1), 65535).value_or(0);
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
    if (comma == std::string_view::npos) return joined(std::move(ranges));
    rest.remove_prefix(comma + 1);
  }
  return fault("it lists over 64 ports: use ranges, or split it into several rules");
}

std::string spell(const Parts& parts, const RuleHosts& hosts, const std::vector<PortRange>& ports,
                  const std::string& path) {
  std::string out(parts.scheme);
  if (!out.empty()) out += "://";
  out += hosts.text;
  if (!parts.ports) {
    // Without its prefix length, an address would take the digits of the path for one.
    const bool is_lone_address = hosts.scope == Scope::network && !hosts.text.contains('/');
    if (is_lone_address && path.size() > 1 && is_digit(path[1])) out += "/" + std::to_string(hosts.network.prefix());
    return out + path;
  }
  for (const PortRange& range : ports) {
    out += &range == ports.data() ? ':' : ',';
    append_number(out, range.first);
    if (range.last == range.first) continue;
    out += '-';
    append_number(out, range.last);
  }
  return out + path;
}

std::unexpected<std::string> refuse(std::string_view text, const std::string& why) {
  // A user part may hold a password.
  const std::size_t at = text.rfind('@');
  const bool has_user = at != std::string_view::npos && at >= ActionPattern::size_in(text);
  const std::string shown = has_user ? "..." + std::string(text.substr(at)) : std::string(text);
  return fault("rule " + quote(shown) + ": " + why);
}

bool is_below(std::string_view name, std::string_view domain) {
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    if (matches_labels(domain, name.substr(dot + 1))) return true;
  }
  return false;
}

}  // namespace

Result<Rule> Rule::parse(std::string_view text, ListKind list) {
  text = trimmed(text);
  std::string_view target = text;
  const auto too_long = [&] { return refuse(text, "it is over 1024 characters long: split it into several rules"); };
  if (text.size() > longest_rule) return too_long();
  auto action = take_action(target);
  if (!action) return refuse(text, action.error());
  auto methods = parse_methods(take_methods(target), list);
  if (methods && *action && !methods->empty())
    return refuse(text, "an action has no methods: remove them, or the space among its names");
  if (!methods) return refuse(text, methods.error());
  const std::string lower = lowered(target);
  if (const auto checked = check_characters(lower); !checked) return refuse(text, checked.error());
  const auto parts = split(lower);
  if (!parts) return refuse(text, parts.error());
  auto hosts = parse_hosts(parts->host, list);
  if (!hosts) return refuse(text, hosts.error());
  auto ports = parse_ports(*parts, list);
  if (!ports) return refuse(text, ports.error());
  auto path = parse_path(target.substr(target.size() - parts->path_size));
  if (!path) return refuse(text, path.error());

  Rule rule;
  rule.action_ = std::move(*action);
  if (rule.action_) rule.text_ = rule.action_->text + ' ';
  for (const std::string& method : *methods) rule.text_ += method + (&method == &methods->back() ? ' ' : ',');
  rule.text_ += spell(*parts, *hosts, *ports, *path);
  if (rule.text_.size() > longest_rule) return too_long();
  if (rule.action_ && rule.action_->protocol() == Protocol::git) path = parse_repositories(*path);
  if (!path) return refuse(text, path.error());
  rule.methods_ = std::move(*methods);
  rule.path_ = std::move(*path);
  rule.name_ = std::move(hosts->name);
  rule.network_ = hosts->network;
  rule.ports_ = std::move(*ports);
  rule.scope_ = hosts->scope;
  rule.list_ = list;
  rule.raw_ = parts->scheme == "tcp";
  if (rule.raw_ && rule.is_http()) {
    return refuse(text,
                  "nothing is checked under tcp://, so it has no methods, path or action: remove one or the other");
  }
  return rule;
}

bool Rule::covers_host(const Host& host) const {
  if (scope_ == Scope::any) return true;
  if (const auto& address = host.address()) return scope_ == Scope::network && network_.contains(address->unmapped());
  if (scope_ == Scope::network) return false;
  return (scope_ != Scope::subdomains && matches_labels(name_, host.text())) ||
         (scope_ != Scope::name && is_below(host.text(), name_));
}

bool Rule::covers_port(std::uint16_t port) const {
  return std::ranges::any_of(ports_,
                             [port](const PortRange& range) { return range.first <= port && port <= range.last; });
}

}  // namespace hallpass
