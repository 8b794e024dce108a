#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "audit/proof/receipt/words.hpp"
#include "audit/record/deferred.hpp"
#include "base/text/json_fields.hpp"

namespace hallpass::audit {
namespace {

using Record = boost::json::object;

/// Of each list. `--json` has all.
constexpr std::size_t most_told = 50;

struct Totals {
  std::uint64_t allowed = 0;
  std::uint64_t denied = 0;
  std::uint64_t errors = 0;
  std::uint64_t without_outcome = 0;
  std::uint64_t bytes_up = 0;
  std::uint64_t bytes_down = 0;
  std::uint64_t model_tokens = 0;
};

Totals totals_of(const Proven& proven) {
  Totals totals;
  for (const ProvenRequest& request : proven.requests) {
    const std::string_view verdict = text_field(*request.decision, "verdict");
    (verdict == "allow"  ? totals.allowed
     : verdict == "deny" ? totals.denied
                         : totals.errors) += number_field(*request.decision, "count").value_or(1);
    if (verdict == "allow" && !request.close) ++totals.without_outcome;
    if (!request.close) continue;
    totals.bytes_up += number_field(*request.close, "bytes_up").value_or(0);
    totals.bytes_down += number_field(*request.close, "bytes_down").value_or(0);
    totals.model_tokens += number_field(*request.close, "model_tokens").value_or(0);
  }
  return totals;
}

bool is_complete(const Proven& proven) { return std::ranges::all_of(proven.logs, &ProvenLog::is_whole); }

/// In the order of their times.
std::vector<const Record*> records_of_type(const Proven& proven, std::string_view type) {
  std::vector<const Record*> found;
  for (const ProvenLog& log : proven.logs) {
    for (const ProvenRecord& record : log.records) {
      if (text_field(*record, "type") == type) found.push_back(record.get());
    }
  }
  std::ranges::stable_sort(found, {}, [](const Record* record) { return text_field(*record, "time"); });
  return found;
}

void add_section(Lines& lines, std::string_view title, const std::vector<Lines>& items) {
  if (items.empty()) return;
  lines.insert(lines.end(), {"", std::string(title)});
  for (std::size_t i = 0; i < std::min(items.size(), most_told); ++i) append(lines, items[i], "  ");
  if (items.size() > most_told) lines.push_back(fmt::format("  and {} more, in --json", items.size() - most_told));
}

std::vector<Lines> lives_of_grants(const Proven& proven) {
  std::vector<Lines> lives;
  std::map<std::string_view, std::size_t> places;
  // Each node of a fleet records the same change.
  std::set<std::pair<std::string_view, std::string_view>> told_elsewhere;
  for (const Record* record : records_of_type(proven, "grant")) {
    const std::string_view grant = text_field(*record, "grant");
    const auto [place, is_new] = places.try_emplace(grant, lives.size());
    if (is_new) lives.push_back(tell_grant(*record));
    const std::string_view event = text_field(*record, "event");
    const bool is_repeat = !told_elsewhere.emplace(grant, event).second && record->contains("made_at");
    if (event == "created" || event == "restored" || is_repeat) continue;
    const std::string_view actor = text_field(*record, "actor");
    lives[place->second].push_back(
        event == "expired" ? fmt::format("  It expired at {}.", text_field(*record, "time"))
                           : fmt::format("  It was {} by {} at {}.", event, actor, text_field(*record, "time")));
  }
  return lives;
}

/// Equal requests as one line, the most frequent first.
std::vector<Lines> kinds_of_request(const Proven& proven, bool allowed) {
  std::map<std::string, std::uint64_t> counts;
  for (const ProvenRequest& request : proven.requests) {
    const Record& decision = *request.decision;
    if ((text_field(decision, "verdict") == "allow") != allowed) continue;
    std::string where = fmt::format("{}: {}", text_field(decision, "task"), text_field(decision, "host"));
    if (const auto port = number_field(decision, "port")) where += fmt::format(":{}", *port);
    std::string why(allowed ? text_field(decision, "would_deny") : text_field(decision, "reason"));
    if (!why.empty()) why = fmt::format(" ({}{})", allowed ? "unlisted: " : "", why);
    if (is_deferred(decision)) why = " (only a tunnel to the proxy: nothing was dialled for it)";
    const std::uint64_t times = number_field(decision, "count").value_or(1);
    const boost::json::array& actions = array_field(decision, "actions");
    if (actions.empty()) counts[where + why] += times;
    for (const boost::json::value& action : actions) {
      if (action.is_string())
        counts[fmt::format("{} {}{}", where, std::string_view(action.get_string()), why)] += times;
    }
  }
  std::vector<std::pair<std::string, std::uint64_t>> rows(counts.begin(), counts.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second; });
  std::vector<Lines> items;
  items.reserve(rows.size());
  for (const auto& [text, count] : rows) items.push_back({fmt::format("{:>5}  {}", count, text)});
  return items;
}

std::vector<Lines> held_requests(const Proven& proven) {
  std::vector<Lines> items;
  for (const ProvenRequest& request : proven.requests) {
    if (text_field(*request.decision, "approval").empty()) continue;
    Lines& item = items.emplace_back(Lines{tell_verdict(*request.decision)});
    append(item, tell_approval(request), "  ");
    append(item, tell_outcome(request), "  ");
  }
  return items;
}

std::vector<Lines> alerts_told(const Proven& proven) {
  std::vector<Lines> items;
  for (const Record* alert : records_of_type(proven, "alert")) {
    items.push_back({fmt::format("At {}, {} ({}): {}", text_field(*alert, "time"), text_field(*alert, "when"),
                                 text_field(*alert, "action"), text_field(*alert, "detail"))});
  }
  return items;
}

}  // namespace

Lines tell_task(const Proven& proven) {
  const Totals totals = totals_of(proven);
  Lines lines;
  if (proven.requests.empty()) {
    lines.push_back(fmt::format("It holds no request of task {}.", proven.task));
  } else {
    lines.push_back(fmt::format("From {} to {}, task {} and its delegates had {} allowed, {} refused and {} failed.",
                                text_field(*proven.requests.front().decision, "time"),
                                text_field(*proven.requests.back().decision, "time"), proven.task,
                                fmt::format("{} request{}", totals.allowed, totals.allowed == 1 ? "" : "s"),
                                totals.denied, totals.errors));
    lines.push_back(
        fmt::format("They sent {} bytes and received {}{}.", totals.bytes_up, totals.bytes_down,
                    totals.model_tokens > 0 ? fmt::format(", for {} model tokens", totals.model_tokens) : ""));
  }
  if (totals.without_outcome > 0) {
    lines.push_back(fmt::format("The receipt has no outcome for {} of those allowed.", totals.without_outcome));
  }
  add_section(lines, "Grants", lives_of_grants(proven));
  add_section(lines, "Allowed", kinds_of_request(proven, true));
  add_section(lines, "Refused or failed", kinds_of_request(proven, false));
  add_section(lines, "Held for an operator", held_requests(proven));
  add_section(lines, "Alerts", alerts_told(proven));
  lines.emplace_back();
  lines.emplace_back(proven.decided_again
                         ? "Decided again from these records, every request has the same result."
                         : "Decided again, each request has the same result, where its record has all that it takes.");
  for (const ProvenLog& log : proven.logs) {
    lines.push_back(fmt::format("It holds {} of the {} records that the log {} has signed.", log.records.size(),
                                log.checkpoint.head.size, log.checkpoint.origin));
  }
  lines.emplace_back(is_complete(proven)
                         ? "So nothing is left out. It says nothing of later records, or of other logs."
                         : "It does not prove that this is all the task did: records may have been left out.");
  return lines;
}

Record describe_task(const Proven& proven) {
  const Totals totals = totals_of(proven);
  Record fields{{"task", proven.task}, {"complete", is_complete(proven)}};
  fields["totals"] = Record{{"allowed", totals.allowed},
                            {"denied", totals.denied},
                            {"errors", totals.errors},
                            {"without_outcome", totals.without_outcome},
                            {"bytes_up", totals.bytes_up},
                            {"bytes_down", totals.bytes_down},
                            {"model_tokens", totals.model_tokens}};
  for (const auto& [key, type] : {std::pair("grants", "grant"), std::pair("alerts", "alert")}) {
    boost::json::array& records = fields[key].emplace_array();
    for (const Record* record : records_of_type(proven, type)) records.emplace_back(*record);
  }
  boost::json::array& requests = fields["requests"].emplace_array();
  for (const ProvenRequest& request : proven.requests) requests.emplace_back(describe_request(request));
  return fields;
}

}  // namespace hallpass::audit
