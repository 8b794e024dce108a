#include "cli/commands/run/summary.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text/escape.hpp"
#include "base/text/terminal.hpp"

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

void add_once(std::vector<std::string>& items, std::string item) {
  if (item.empty()) return;
  if (items.size() <= most_shown && std::ranges::find(items, item) == items.end()) items.push_back(std::move(item));
}

/// " for git:push=main", or nothing.
std::string actions_at(const Visits& visits, Reason reason) {
  constexpr std::size_t longest = 80;
  const auto found = visits.refused_actions.find(reason);
  if (found == visits.refused_actions.end()) return {};
  std::vector<std::string> shown;
  for (const std::string& action : found->second) shown.push_back(printable(front_within(action, longest)));
  return fmt::format(" for {}", fmt::join(shown, ", "));
}

}  // namespace

std::string summarise(const Traffic& traffic, Mends mends) {
  std::vector<std::string> reached, refused, flags, lines;
  const auto note = [&](std::string_view verb, const Place* place, Reason reason, std::uint64_t count,
                        const std::string& actions = {}) {
    // One look-up is several queries.
    const bool is_lookup = place != nullptr && place->port == 0;
    refused.push_back(fmt::format("{} {}: {}{}{}", verb,
                                  place != nullptr ? place->text() : "a request whose destination was not read",
                                  name(reason), actions, is_lookup ? " (a look-up)" : times(count)));
    add_once(lines, mends.remark_on(reason, place));
  };
  const auto offer = [&](const Place& place, Mend mend) {
    if (place.port == 0 && !mend.flag.empty()) {
      add_once(lines, "a look-up shows no port: NAME allows 443 and 80, so for another write NAME:PORT");
    }
    add_once(flags, std::move(mend.flag));
    add_once(lines, std::move(mend.remark));
  };
  for (const auto& [place, visits] : traffic.places) {
    if (visits.reached > 0) reached.push_back(place.text() + times(visits.reached));
    for (const auto& [reason, count] : visits.refused) {
      note(info(reason).verdict == "deny" ? "denied" : "failed", &place, reason, count, actions_at(visits, reason));
      if (flags.size() <= most_shown) offer(place, mends.for_place(place, visits, reason));
    }
    for (const auto& [reason, count] : visits.would_deny) {
      note("would deny", &place, reason, count, actions_at(visits, reason));
      if (flags.size() <= most_shown) offer(place, mends.for_place(place, visits, reason));
    }
    for (const auto& [reason, count] : visits.cut) note("cut", &place, reason, count);
    if (!visits.refused_to_task) continue;
    for (const Deed& deed : visits.lacking) {
      if (flags.size() > most_shown) break;
      for (Mend& mend : mends.for_request(place, deed)) offer(place, std::move(mend));
    }
  }
  std::uint64_t unlisted = traffic.unlisted;
  for (const auto& [reason, count] : traffic.unread) {
    note("denied", nullptr, reason, count);
    unlisted -= count;
  }
  if (!flags.empty()) lines.insert(lines.begin(), fmt::format("to let that through, add: {}", fmt::join(flags, " ")));
  if (unlisted > 0) lines.insert(lines.begin(), fmt::format("{} more requests are not listed", unlisted));
  if (!refused.empty()) lines.insert(lines.begin(), shortened(std::move(refused), "\n"));
  if (traffic.model_tokens > 0) lines.insert(lines.begin(), fmt::format("spent {} model tokens", traffic.model_tokens));
  lines.insert(lines.begin(), "reached " + (reached.empty() ? "nothing" : shortened(std::move(reached), ", ")));
  return fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace hallpass::cli
