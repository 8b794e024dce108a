#include "cli/run/summary.hpp"

#include <fmt/format.h>

#include <algorithm>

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

void add_once(std::vector<std::string>& items, std::string item) {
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
    default:
      return "";
  }
}

}  // namespace

std::string summarise(const Traffic& traffic, bool resolves_for_upstream) {
  std::vector<std::string> reached, refused, flags, lines;
  for (const auto& [place, visits] : traffic.places) {
    if (visits.reached > 0) reached.push_back(place.text() + times(visits.reached));
    for (const auto& [reason, count] : visits.refused) {
      const std::string_view verb = info(reason).verdict == "deny" ? "denied" : "failed";
      refused.push_back(fmt::format("{} {}: {}{}", verb, place.text(), name(reason), times(count)));
      if (is_for_want_of_a_rule(reason)) add_once(flags, allow_flag(place, reason));
      if (const auto advice = advice_on(reason, resolves_for_upstream); !advice.empty()) {
        add_once(lines, std::string(advice));
      }
    }
  }
  if (!flags.empty()) lines.insert(lines.begin(), fmt::format("to let that through, add: {}", fmt::join(flags, " ")));
  if (traffic.unlisted > 0)
    lines.insert(lines.begin(), fmt::format("{} more requests are not listed", traffic.unlisted));
  if (!refused.empty()) lines.insert(lines.begin(), shortened(std::move(refused), "\n"));
  lines.insert(lines.begin(), "reached " + (reached.empty() ? "nothing" : shortened(std::move(reached), ", ")));
  return fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace hallpass::cli
