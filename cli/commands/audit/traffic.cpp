#include "cli/commands/audit/traffic.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/json/array.hpp>

#include "audit/read/search.hpp"
#include "audit/read/summary.hpp"
#include "audit/record/deferred.hpp"
#include "audit/record/json_record.hpp"
#include "grants/advice.hpp"
#include "grants/rules/host.hpp"
#include "grants/rules/rule_set.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;

constexpr std::size_t most_places = 10'000;
constexpr std::size_t most_open = 100'000;
constexpr std::size_t most_asked = 1000;
constexpr std::size_t most_lines = 12;

using audit::failures;

/// Not `grant_revoked`, which also ends whatever a finished task has left open.
constexpr std::array early_ends{Reason::quota_exceeded,   Reason::grant_expired, Reason::rule_expired,
                                Reason::grant_suspended,  Reason::lockdown,      Reason::idle_timeout,
                                Reason::client_tls_failed};

bool is_reverse_name(std::string_view name) { return name.ends_with(".in-addr.arpa") || name.ends_with(".ip6.arpa"); }

std::vector<Address> blocked_addresses(const json::object& record) {
  std::vector<Address> addresses;
  const json::value* listed = record.if_contains("addresses");
  if (listed == nullptr || !listed->is_array() || object_field(record, "facts").contains("listeners")) return addresses;
  for (const json::value& text : listed->get_array()) {
    const auto address = text.is_string() ? Address::parse(text.get_string()) : std::nullopt;
    if (address) addresses.push_back(*address);
  }
  return addresses;
}

Deed deed_of(const json::object& record) {
  Deed deed{std::string(text_field(record, "method")), std::string(text_field(record, "path"))};
  for (const json::value& action : array_field(record, "actions")) {
    if (action.is_string()) deed.actions.emplace_back(action.get_string());
  }
  const json::object& facts = object_field(record, "facts");
  const json::object& conditions = object_field(facts, "conditions");
  for (const auto& entry : conditions) deed.conditions.emplace(entry.key(), text_field(conditions, entry.key()));
  deed.unreadable = !array_field(facts, "unreadable").empty();
  return deed;
}

std::uint16_t port_of(const json::object& record) {
  return static_cast<std::uint16_t>(number_field(record, "port").value_or(0));
}

bool was_held_by_a_rule(const json::object& record) {
  return record.contains("approval") && !text_field(record, "rule").empty();
}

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
    bool needs_host = false;
    std::optional<Reason> would_deny;

    void discount() {
      if (std::exchange(counted, false)) --visits->reached;
    }
    /// A tunnel whose requests are decided one by one has reached, and needs, only what they do.
    void give_way() {
      discount();
      if (std::exchange(needs_host, false)) visits->needs.forget_tunnel();
      if (would_deny && --visits->would_deny[*would_deny] == 0) visits->would_deny.erase(*would_deny);
      would_deny.reset();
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
    const Place place{host->text(), port_of(record)};
    return traffic_.places.size() < most_places || traffic_.places.contains(place) ? &traffic_.places[place] : nullptr;
  }

  void add_decision(const json::object& record) {
    if (traffic_.task.empty()) traffic_.task = text_field(record, "root_task");
    const std::uint64_t count = number_field(record, "count").value_or(1);
    const std::optional<Reason> reason = parse_reason(text_field(record, "reason"));
    const std::string_view via = text_field(record, "via");
    // Programs ask for the name of an address in passing, and no rule would give them one.
    if (via == "dns" && is_reverse_name(text_field(record, "host"))) return;
    const bool is_request = via == "http" || via == "inspect";
    if (is_request) {
      const auto outer = open_.find(text_field(object_field(record, "facts"), "tunnel"));
      if (outer != open_.end() && outer->second.tunnel) outer->second.give_way();
    }
    Visits* visits = reason ? visits_of(record) : nullptr;
    if (visits != nullptr && was_held_by_a_rule(record)) add_asked(record, *visits);
    if (!reason || visits == nullptr) {
      traffic_.unlisted += count;
      if (reason && !Host::parse(text_field(record, "host"))) traffic_.unread[*reason] += count;
    } else if (*reason == Reason::allowed) {
      if (audit::is_deferred(record)) return follow(record, {.visits = visits, .counted = false});
      ++visits->reached;
      visits->raw = visits->raw || text_field(record, "rule").starts_with("tcp://");
      const std::optional<Reason> would_deny = parse_reason(text_field(record, "would_deny"));
      const bool needs_host = add_need(record, is_request, would_deny, *visits);
      if (would_deny) {
        ++visits->would_deny[*would_deny];
        add_lack(record, *would_deny, *visits);
      }
      follow(record, {.visits = visits, .tunnel = !is_request, .needs_host = needs_host, .would_deny = would_deny});
    } else {
      visits->refused[*reason] += count;
      add_refusal(record, *reason, *visits);
      if (std::ranges::count(failures, *reason) > 0) add_need(record, is_request, std::nullopt, *visits);
    }
  }

  void follow(const json::object& record, const Open& open) {
    if (open_.size() < most_open) open_.emplace(text_field(record, "id"), open);
  }

  /// The record names one rule. Another may have asked about the actions that this does not cover, so they ask too.
  static void add_asked(const json::object& record, Visits& visits) {
    const Result<Rule> rule = Rule::parse(text_field(record, "rule"), ListKind::deny);
    if (!rule || visits.asked.size() >= most_asked) return;
    visits.asked.insert(rule->text());
    if (rule->action() == nullptr || text_field(record, "verdict") == "deny") return;
    const Destination destination{*Host::parse(text_field(record, "host")), port_of(record)};
    const RuleSet asking(std::vector<TimedRule>{{*rule}});
    const Deed deed = deed_of(record);
    if (deed.actions.size() == 1) return;
    for (const std::string& action : deed.actions) {
      const std::optional<Rule> own = rule_for_action(action, destination, deed.path);
      if (own && !asking.covers(*own, Instant())) visits.asked.insert(on_one_port(*own, destination));
    }
  }

  /// True for a tunnel that needs the whole host.
  static bool add_need(const json::object& record, bool is_request, std::optional<Reason> would_deny, Visits& visits) {
    if (was_held_by_a_rule(record)) return false;
    // An approval is for one request, and not for its host.
    const bool was_approved = record.contains("approval");
    const std::string_view rule = text_field(record, "rule");
    const bool among_narrow = was_approved || would_deny == Reason::action_unreadable ||
                              (would_deny && is_for_want_of_a_narrow_rule(*would_deny));
    const Needs::Basis basis{.rule = rule, .among_narrow = among_narrow && rule.empty()};
    if (!is_request) return visits.needs.add_tunnel(basis);
    visits.needs.add_request({*Host::parse(text_field(record, "host")), port_of(record)}, deed_of(record), basis);
    return false;
  }

  void add_lack(const json::object& record, Reason reason, Visits& visits) const {
    if (text_field(record, "grant") == query_.grant) visits.refused_to_task = true;
    Deed deed = deed_of(record);
    for (const std::string& action : deed.actions) {
      std::set<std::string>& shown = visits.refused_actions[reason];
      if (shown.size() < most_lines) shown.insert(action);
    }
    const bool is_narrow =
        is_for_want_of_a_narrow_rule(reason) || (reason == Reason::host_not_allowed && !deed.actions.empty());
    if (is_narrow && visits.lacking.size() < most_lines) visits.lacking.insert(std::move(deed));
  }

  void add_refusal(const json::object& record, Reason reason, Visits& visits) const {
    add_lack(record, reason, visits);
    if (reason == Reason::address_blocked) visits.blocked = blocked_addresses(record);
    if (query_.learning && (reason == Reason::protocol_mismatch || reason == Reason::sni_mismatch)) {
      visits.raw = visits.lacked_raw = true;
    }
    const std::string_view rule = text_field(record, "rule");
    if ((reason == Reason::rule_expired || reason == Reason::address_blocked) && is_narrow_rule(rule)) {
      visits.narrow_rule = rule;
    }
  }

  /// An allowed request may yet come to nothing. A refused tunnel has a denying record besides; a failed dial has not.
  void add_close(const json::object& record) {
    auto entry = open_.extract(std::string(text_field(record, "decision")));
    const std::optional<Reason> end = parse_reason(text_field(record, "end"));
    if (entry.empty() || !end) return;
    traffic_.model_tokens += number_field(record, "model_tokens").value_or(0);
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

}  // namespace

bool Visits::was_allowed() const {
  return reached > 0 || lacked_raw || std::ranges::any_of(failures, [&](Reason end) { return refused.contains(end); });
}

std::string Place::text() const { return port == 0 ? host : fmt::format("{}:{}", host, port); }

std::string Place::rule() const {
  if (port == https_port) return "https://" + host;
  return port == http_port ? "http://" + host : text();
}

Destination Place::destination() const { return {*Host::parse(host), port}; }

Traffic tally_traffic(const std::function<void(const audit::LineVisitor&)>& read, const TrafficQuery& query) {
  Tally tally(query);
  read([&](std::string_view line) {
    // Parsing is the cost, and most of a server's log is about other tasks.
    if (!line.contains(query.task) && !line.contains(R"("type":"close")") && query.grant.empty()) return true;
    if (const auto record = audit::parse_record(line)) tally.add(*record);
    return true;
  });
  return std::move(tally).finish();
}

Result<Traffic> read_traffic(const std::filesystem::path& log, const TrafficQuery& query) {
  Result<std::uint64_t> read;
  Traffic traffic =
      tally_traffic([&](const auto& visit) { read = audit::read_from(log, query.first_record, visit); }, query);
  if (!read) return std::unexpected(read.error());
  return traffic;
}

}  // namespace hallpass::cli
