#include "cli/commands/run/summary.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text/lexical.hpp"

namespace hallpass::cli {
namespace {

constexpr std::size_t most_shown = 12;

std::string times(std::uint64_t count) { return count > 1 ? fmt::format(" ({} times)", count) : ""; }

std::string shortened(std::vector<std::string> items, std::string_view separator) {
  if (items.size() > most_shown) {
    const std::size_t more = items.size() - most_shown;
    items.resize(most_shown);
    items.push_back(fmt::format("and {} more", more));
  }
  return fmt::format("{}", fmt::join(items, separator));
}

std::string allow_flag(const Place& place, Reason reason) {
  std::string rule = place.text();
  if (reason == Reason::protocol_mismatch) {
    rule = "tcp://" + rule;
  } else if (place.port == 443 || place.port == 80) {
    rule = place.host;
  }
  return rule.contains('[') ? fmt::format("--allow '{}'", rule) : "--allow " + rule;
}

/// Empty where the task's own words could not stand in quotes as they are, or where no rule can allow them.
std::string allow_flag(const Place& place, const std::string& method, const std::string& path) {
  if (!path.starts_with('/') || path.contains("..") || !lexical::is_word(method + path, "/._-~@+")) return {};
  const bool usual_port = place.port == 443 || place.port == 80;
  return fmt::format("--allow '{} {}{}'", method, usual_port ? place.host : place.text(), path);
}

void add_once(std::vector<std::string>& items, std::string item) {
  if (item.empty()) return;
  if (items.size() <= most_shown && std::ranges::find(items, item) == items.end()) items.push_back(std::move(item));
}

std::string_view advice_on(Reason reason, bool resolves_for_upstream) {
  switch (reason) {
    case Reason::connect_failed:
    case Reason::connect_timeout:
      return resolves_for_upstream ? "the fault may be the upstream proxy's, from https_proxy or upstream_proxy; if it "
                                     "takes only names, add: --upstream-send name"
                                   : "";
    case Reason::dns_failed:
    case Reason::dns_timeout:
      return resolves_for_upstream ? "if only the upstream proxy can resolve outside names, add: --upstream-send name"
                                   : "";
    case Reason::address_blocked:
      return "an address that is not public also needs an entry in policy.internal, in a --config file";
    case Reason::grant_expired:
      return "the grant ran out before the command ended; give it a longer --ttl";
    case Reason::quota_exceeded:
      return "a budget ran out; see --max-requests, --max-bytes-up, --max-bytes-down and --max-uses";
    case Reason::rate_limited:
      return "the command met a limit; see --requests-per-second and --max-connections";
    case Reason::sni_mismatch:
      return "TLS named another host than its tunnel did, or none; only a tcp:// rule lets that through";
    case Reason::client_tls_failed:
      return "a program may not trust the inspection CA, which is in $SSL_CERT_FILE";
    case Reason::upstream_tls_failed:
      return "if that host has a private CA, name it in $SSL_CERT_FILE, or as inspect.upstream_ca_file in a --config "
             "file";
    default:
      return "";
  }
}

}  // namespace

std::string summarise(const Traffic& traffic, bool resolves_for_upstream) {
  std::vector<std::string> reached, refused, flags, lines;
  const auto note = [&](std::string_view verb, std::string_view where, Reason reason, std::uint64_t count) {
    refused.push_back(fmt::format("{} {}: {}{}", verb, where, name(reason), times(count)));
    add_once(lines, std::string(advice_on(reason, resolves_for_upstream)));
  };
  for (const auto& [place, visits] : traffic.places) {
    if (visits.reached > 0) reached.push_back(place.text() + times(visits.reached));
    for (const auto& [reason, count] : visits.refused) {
      note(info(reason).verdict == "deny" ? "denied" : "failed", place.text(), reason, count);
      if (is_for_want_of_a_rule(reason)) add_once(flags, allow_flag(place, reason));
    }
    for (const auto& [reason, count] : visits.cut) note("cut", place.text(), reason, count);
    for (const auto& [method, path] : visits.refused_lines) add_once(flags, allow_flag(place, method, path));
  }
  std::uint64_t unlisted = traffic.unlisted;
  for (const auto& [reason, count] : traffic.unread) {
    note("denied", "a request whose destination was not read", reason, count);
    unlisted -= count;
  }
  if (!flags.empty()) lines.insert(lines.begin(), fmt::format("to let that through, add: {}", fmt::join(flags, " ")));
  if (unlisted > 0) lines.insert(lines.begin(), fmt::format("{} more requests are not listed", unlisted));
  if (!refused.empty()) lines.insert(lines.begin(), shortened(std::move(refused), "\n"));
  lines.insert(lines.begin(), "reached " + (reached.empty() ? "nothing" : shortened(std::move(reached), ", ")));
  return fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace hallpass::cli
