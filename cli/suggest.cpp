#include "cli/suggest.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/json/array.hpp>
#include <set>

#include "audit/json_record.hpp"
#include "audit/search.hpp"
#include "cli/audit.hpp"
#include "grants/lexical.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;
using audit::text_field;

constexpr std::size_t most_places = 10'000;
constexpr std::size_t most_open = 100'000;
constexpr std::size_t most_lines = 12;

/// The grant allowed it, and the other side gave no usable answer.
constexpr std::array failures{Reason::connect_failed, Reason::connect_timeout, Reason::upstream_invalid,
                              Reason::upstream_tls_failed};
/// Not `grant_revoked`, which also ends whatever a finished task has left open.
constexpr std::array early_ends{Reason::quota_exceeded,   Reason::grant_expired, Reason::rule_expired,
                                Reason::grant_suspended,  Reason::lockdown,      Reason::idle_timeout,
                                Reason::client_tls_failed};

class Tally {
 public:
  explicit Tally(const TrafficQuery& query) : query_(query), grants_{query.grant} {}

  void add(const json::object& record) {
    const std::string_view type = text_field(record, "type");
    if (type == "close") return add_close(record);
    if (type == "grant" && !query_.grant.empty() && grants_.contains(text_field(record, "parent"))) {
      grants_.emplace(text_field(record, "grant"));
    }
    if (type == "decision" && concerns(record)) add_decision(record);
  }

  Traffic finish() && { return std::move(traffic_); }

 private:
  struct Open {
    Visits* visits = nullptr;
    bool tunnel = false;
    bool counted = true;  ///< In `reached`.

    void discount() {
      if (std::exchange(counted, false)) --visits->reached;
    }
  };

  bool concerns(const json::object& record) const {
    if (!query_.grant.empty()) return grants_.contains(text_field(record, "grant"));
    return query_.task.empty() || text_field(record, "task") == query_.task ||
           text_field(record, "root_task") == query_.task;
  }

  Visits* visits_of(const json::object& record) {
    const auto host = Host::parse(text_field(record, "host"));
    if (!host) return nullptr;
    const Place place{host->text(), static_cast<std::uint16_t>(audit::number_field(record, "port").value_or(0))};
    return traffic_.places.size() < most_places || traffic_.places.contains(place) ? &traffic_.places[place] : nullptr;
  }

  void add_decision(const json::object& record) {
    if (traffic_.task.empty()) traffic_.task = text_field(record, "root_task");
    const std::uint64_t count = audit::number_field(record, "count").value_or(1);
    const std::optional<Reason> reason = parse_reason(text_field(record, "reason"));
    const std::string_view via = text_field(record, "via");
    const bool is_request = via == "http" || via == "inspect";
    if (is_request) {
      // A tunnel whose requests are decided one by one has reached only what they do.
      const auto outer = open_.find(text_field(audit::object_field(record, "facts"), "tunnel"));
      if (outer != open_.end() && outer->second.tunnel) outer->second.discount();
    }
    Visits* visits = reason ? visits_of(record) : nullptr;
    if (!reason || visits == nullptr) {
      traffic_.unlisted += count;
      if (reason && !Host::parse(text_field(record, "host"))) traffic_.unread[*reason] += count;
    } else if (*reason == Reason::allowed) {
      ++visits->reached;
      visits->raw = visits->raw || text_field(record, "rule").starts_with("tcp://");
      if (open_.size() < most_open) open_.emplace(text_field(record, "id"), Open{visits, !is_request});
    } else {
      visits->refused[*reason] += count;
      const bool by_line = *reason == Reason::method_not_allowed || *reason == Reason::path_not_allowed;
      if (by_line && visits->refused_lines.size() < most_lines) {
        visits->refused_lines.emplace(text_field(record, "method"), text_field(record, "path"));
      }
    }
  }

  /// An allowed request may yet come to nothing. A refused tunnel has a denying record besides; a failed dial has not.
  void add_close(const json::object& record) {
    auto entry = open_.extract(std::string(text_field(record, "decision")));
    const std::optional<Reason> end = parse_reason(text_field(record, "end"));
    if (entry.empty() || !end) return;
    if (std::ranges::count(early_ends, *end) > 0) ++entry.mapped().visits->cut[*end];
    const bool failed = std::ranges::count(failures, *end) > 0;
    if (failed) ++entry.mapped().visits->refused[*end];
    if (failed || *end == Reason::sni_mismatch || *end == Reason::protocol_mismatch) entry.mapped().discount();
  }

  const TrafficQuery& query_;
  std::set<std::string, std::less<>> grants_;
  std::map<std::string, Open, std::less<>> open_;
  Traffic traffic_;
};

/// The grant allowed it, whether or not the other side answered.
bool was_allowed(const Visits& visits) {
  return visits.reached > 0 || std::ranges::any_of(failures, [&](Reason end) { return visits.refused.contains(end); });
}

bool lacked_a_rule(const Visits& visits) {
  return !was_allowed(visits) &&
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
std::vector<std::string> rules_for(const Traffic& traffic, bool (*wanted)(const Visits&)) {
  std::map<std::pair<std::string, bool>, std::vector<std::uint16_t>> ports;
  for (const auto& [place, visits] : traffic.places) {
    const bool raw = visits.raw || (!was_allowed(visits) && visits.refused.contains(Reason::protocol_mismatch));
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

std::string profile_name(std::string task) {
  std::erase_if(task, [](char c) { return !lexical::is_alphanumeric(c) && !std::string_view("._-").contains(c); });
  return task.empty() ? "task" : task;
}

int suggest(const AuditCall& call) {
  const std::string task = call.arguments.get("--task").value_or("");
  if (task.empty() && !call.arguments.has("--run")) return fail(exit_usage, "name a --task, or a --run");
  const Result<Traffic> traffic = read_traffic(call.directory, {.task = task});
  if (!traffic) return fail(exit_failed, traffic.error());
  if (traffic->places.empty()) {
    return fail(exit_failed, task.empty() ? "the run made no request" : "the log has no request of the task " + task);
  }
  const std::string& name = task.empty() ? traffic->task : task;
  if (!call.arguments.has("--json")) return print_text(profile_yaml(name, *traffic));
  const auto allow = rules_for(*traffic, was_allowed);
  const auto denied = rules_for(*traffic, lacked_a_rule);
  return print_json({{"task", name},
                     {"allow", json::array(allow.begin(), allow.end())},
                     {"denied", json::array(denied.begin(), denied.end())},
                     {"unlisted", traffic->unlisted}});
}

}  // namespace

std::string Place::text() const { return port == 0 ? host : fmt::format("{}:{}", host, port); }

Result<Traffic> read_traffic(const std::filesystem::path& log, const TrafficQuery& query) {
  Tally tally(query);
  const auto read = audit::read_from(log, query.first_record, [&](std::string_view line) {
    // Parsing is the cost, and most of a server's log is about other tasks.
    if (!line.contains(query.task) && !line.contains(R"("type":"close")") && query.grant.empty()) return true;
    if (const auto record = audit::parse_record(line)) tally.add(*record);
    return true;
  });
  if (!read) return std::unexpected(read.error());
  return std::move(tally).finish();
}

bool is_for_want_of_a_rule(Reason reason) {
  return reason == Reason::host_not_allowed || reason == Reason::port_not_allowed || reason == Reason::rule_expired ||
         reason == Reason::protocol_mismatch;
}

std::string profile_yaml(const std::string& task, const Traffic& traffic) {
  const auto allow = rules_for(traffic, was_allowed);
  const auto denied = rules_for(traffic, lacked_a_rule);
  std::string yaml =
      fmt::format("profiles:\n  \"{}\":\n    allow:{}\n", profile_name(task), allow.empty() ? " []" : "");
  for (const std::string& rule : allow) yaml += fmt::format("      - \"{}\"\n", rule);
  if (!denied.empty()) yaml += "      # Asked for and denied:\n";
  for (const std::string& rule : denied) yaml += fmt::format("      # - \"{}\"\n", rule);
  if (traffic.unlisted > 0) yaml += fmt::format("      # {} more requests are not listed.\n", traffic.unlisted);
  return yaml;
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
