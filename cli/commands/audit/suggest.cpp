#include <fmt/format.h>

#include <algorithm>
#include <boost/json/array.hpp>
#include <functional>

#include "base/text/escape.hpp"
#include "base/text/lexical.hpp"
#include "cli/commands/audit/audit.hpp"
#include "cli/commands/audit/traffic.hpp"
#include "grants/advice.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;

bool lacked_a_rule(const Visits& visits) {
  return !visits.was_allowed() && visits.narrow_rule.empty() && visits.lacking.empty() &&
         std::ranges::any_of(visits.refused, [](const auto& entry) { return is_for_want_of_a_rule(entry.first); });
}

std::string rule_for(const std::string& host, bool raw, const std::vector<std::uint16_t>& ports) {
  using Ports = std::vector<std::uint16_t>;
  if (ports.empty() || (!raw && ports == Ports{80, 443})) return host;
  if (!raw && ports == Ports{443}) return "https://" + host;
  if (!raw && ports == Ports{80}) return "http://" + host;
  return fmt::format("{}{}:{}", raw ? "tcp://" : "", host, fmt::join(ports, ","));
}

/// No wildcard and no preset: each would allow more than was seen.
std::vector<std::string> rules_for(const Traffic& traffic, const std::function<bool(const Visits&)>& wanted) {
  std::map<std::pair<std::string, bool>, std::vector<std::uint16_t>> ports;
  for (const auto& [place, visits] : traffic.places) {
    const bool raw = visits.raw || (!visits.was_allowed() && visits.refused.contains(Reason::protocol_mismatch));
    if (!wanted(visits)) continue;
    auto& list = ports[{place.host, raw}];
    // A gateway's DNS query has no port.
    if (place.port != 0) list.push_back(place.port);
  }
  std::vector<std::string> rules;
  rules.reserve(ports.size());
  for (const auto& [key, list] : ports) rules.push_back(rule_for(key.first, key.second, list));
  return rules;
}

std::vector<std::string> needed_rules(const Traffic& traffic) {
  std::vector<std::string> rules = needed_hosts(traffic);
  std::ranges::move(needed_requests(traffic), std::back_inserter(rules));
  return rules;
}

std::set<std::string> ask_rules(const Traffic& traffic) {
  std::set<std::string> rules;
  for (const auto& [place, visits] : traffic.places) rules.insert(visits.asked.begin(), visits.asked.end());
  return rules;
}

/// The rules for what was asked for and denied, without those of `allow`.
std::vector<std::string> lacking_rules(const Traffic& traffic, const std::vector<std::string>& allow) {
  std::vector<std::string> rules = rules_for(traffic, lacked_a_rule);
  std::set<std::string> known(allow.begin(), allow.end());
  for (const auto& [place, visits] : traffic.places) {
    if (visits.refused.contains(Reason::rule_expired) && !visits.narrow_rule.empty() &&
        known.insert(visits.narrow_rule).second) {
      rules.push_back(visits.narrow_rule);
    }
    if (visits.refused.empty()) continue;
    for (const Deed& deed : visits.lacking) {
      const Provisos provisos = provisos_of(deed.actions, deed.conditions);
      for (const Rule& lacked :
           rules_for_refused(place.destination(), {deed.method, deed.path}, deed.actions, provisos)) {
        std::string rule = on_one_port(lacked, place.destination());
        if (visits.needs.whole_host() && !rule.starts_with("model:tool")) continue;
        if (known.insert(rule).second) rules.push_back(std::move(rule));
      }
    }
  }
  return rules;
}

std::uint64_t unlisted_in(const Traffic& traffic) {
  std::uint64_t count = traffic.unlisted;
  for (const auto& [place, visits] : traffic.places) count += visits.needs.whole_host() ? 0 : visits.needs.left_out();
  return count;
}

/// A rule's names and arguments may hold quotes and backslashes.
std::string in_yaml(const std::string& rule) {
  std::string text = "\"";
  append_escaped(text, rule);
  return text + '"';
}

struct LeftOut {
  Place place;
  Reason reason;
};

/// What was refused, and is in neither list, since no rule for its host would mend that.
std::vector<LeftOut> left_out_of(const Traffic& traffic) {
  std::vector<LeftOut> found;
  for (const auto& [place, visits] : traffic.places) {
    if (visits.was_allowed() || lacked_a_rule(visits)) continue;
    for (const auto& [reason, count] : visits.refused) found.push_back({place, reason});
  }
  return found;
}

int suggest(const AuditCall& call) {
  const std::string task = call.arguments.get("--task").value_or("");
  if (task.empty() && !call.arguments.has("--run")) return fail(exit_usage, "name a --task, or a --run");
  return print_suggestion(call.arguments, or_fail(read_traffic(call.directory, {.task = task})));
}

}  // namespace

bool is_for_want_of_a_rule(Reason reason) {
  return reason == Reason::host_not_allowed || reason == Reason::port_not_allowed || reason == Reason::rule_expired ||
         reason == Reason::protocol_mismatch;
}

bool is_for_want_of_a_narrow_rule(Reason reason) {
  return reason == Reason::method_not_allowed || reason == Reason::path_not_allowed ||
         reason == Reason::action_not_allowed;
}

std::vector<std::string> needed_hosts(const Traffic& traffic) {
  return rules_for(traffic, [](const Visits& visits) {
    return visits.lacked_raw || (visits.was_allowed() && visits.needs.whole_host());
  });
}

std::vector<std::string> needed_requests(const Traffic& traffic) {
  std::vector<std::string> rules;
  std::set<std::string> known;
  for (const auto& [place, visits] : traffic.places) {
    for (std::string& rule : visits.needs.rules(place.rule())) {
      if (known.insert(rule).second) rules.push_back(std::move(rule));
    }
  }
  return rules;
}

std::string profile_yaml(const std::string& task, const Traffic& traffic) {
  const auto allow = needed_rules(traffic);
  const auto denied = lacking_rules(traffic, allow);
  const std::string name = lexical::as_word(task, "._-");
  std::string yaml =
      fmt::format("profiles:\n  \"{}\":\n    allow:{}\n", name.empty() ? "task" : name, allow.empty() ? " []" : "");
  for (const std::string& rule : allow) yaml += fmt::format("      - {}\n", in_yaml(rule));
  if (!denied.empty()) yaml += "      # Asked for and denied:\n";
  for (const std::string& rule : denied) yaml += fmt::format("      # - {}\n", in_yaml(rule));
  for (const auto& [place, reason] : left_out_of(traffic)) {
    yaml += fmt::format("      # Left out: {} ({}){}\n", place.text(), info(reason).name,
                        reason == Reason::address_blocked ? "; besides a rule, its address needs policy.internal" : "");
  }
  for (const auto& [place, visits] : traffic.places) {
    for (const std::string& url : visits.needs.unread(place.rule())) {
      yaml += fmt::format(
          "      # Left out: a request to {} that cannot be read; a rule for it would allow every action\n", url);
    }
  }
  if (const auto more = unlisted_in(traffic)) yaml += fmt::format("      # {} more requests are not listed.\n", more);
  const auto ask = ask_rules(traffic);
  if (!ask.empty()) yaml += "    ask:\n";
  for (const std::string& rule : ask) yaml += fmt::format("      - {}\n", in_yaml(rule));
  return yaml;
}

int print_suggestion(const Arguments& arguments, const Traffic& traffic) {
  const std::string task = arguments.get("--task").value_or("");
  if (traffic.places.empty()) {
    return fail(exit_failed, task.empty() ? "the run made no request" : "the log has no request of the task " + task);
  }
  const std::string& name = task.empty() ? traffic.task : task;
  if (!arguments.has("--json")) return print_text(profile_yaml(name, traffic));
  const auto allow = needed_rules(traffic);
  const auto denied = lacking_rules(traffic, allow);
  const auto ask = ask_rules(traffic);
  json::array left_out;
  for (const auto& [place, reason] : left_out_of(traffic)) {
    left_out.emplace_back(json::object{{"destination", place.text()}, {"reason", info(reason).name}});
  }
  for (const auto& [place, visits] : traffic.places) {
    for (const std::string& url : visits.needs.unread(place.rule())) {
      left_out.emplace_back(
          json::object{{"destination", place.text()}, {"reason", info(Reason::action_unreadable).name}, {"url", url}});
    }
  }
  return print_json({{"task", name},
                     {"allow", json::array(allow.begin(), allow.end())},
                     {"ask", json::array(ask.begin(), ask.end())},
                     {"denied", json::array(denied.begin(), denied.end())},
                     {"left_out", std::move(left_out)},
                     {"unlisted", unlisted_in(traffic)}});
}

std::vector<Command> suggest_commands() {
  return {{.path = "audit suggest",
           .summary = "Print the smallest profile that allows what a task reached",
           .example = "hallpass audit suggest --task build-412",
           .options = {{"--task", "NAME", "The task, with those that it delegated to; optional with --run"},
                       {"--json", "", "Print the rules as JSON"}},
           .run = on_log(suggest)}};
}

}  // namespace hallpass::cli
