#include "audit/read/summary.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "audit/read/incidents.hpp"
#include "audit/read/search.hpp"
#include "audit/record/deferred.hpp"
#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

namespace json = boost::json;
using Record = json::object;
using Place = std::pair<std::string, std::uint64_t>;

constexpr std::size_t max_followed = 1'000'000;

struct Tally {
  std::uint64_t allowed = 0;
  std::uint64_t denied = 0;
  std::uint64_t errors = 0;
  std::uint64_t bytes_up = 0;
  std::uint64_t bytes_down = 0;
  std::uint64_t model_tokens = 0;
  bool lower_bound = false;

  std::uint64_t requests() const { return allowed + denied + errors; }
  void count(std::string_view verdict, std::uint64_t times) {
    (verdict == "allow" ? allowed : verdict == "deny" ? denied : errors) += times;
  }
  /// If it has `failed`, its decision was counted here as allowed.
  void carry(const Record& close, bool failed) {
    if (failed && allowed > 0) {
      --allowed;
      ++errors;
    }
    bytes_up += number_field(close, "bytes_up").value_or(0);
    bytes_down += number_field(close, "bytes_down").value_or(0);
    model_tokens += number_field(close, "model_tokens").value_or(0);
    lower_bound = lower_bound || close.contains("lower_bound");
  }
  Record added_to(Record row) const {
    row.insert({{"allowed", allowed},
                {"denied", denied},
                {"errors", errors},
                {"bytes_up", bytes_up},
                {"bytes_down", bytes_down}});
    if (model_tokens > 0) row["model_tokens"] = model_tokens;
    if (lower_bound) row["lower_bound"] = true;
    return row;
  }
};

struct Repeats {
  std::uint64_t count = 0;
  std::string first;
  std::string last;
};

using Denials = std::map<std::tuple<std::string, Place, std::string>, Repeats>;

Record row_for(const Place& place) {
  if (place.first.empty()) return {{"host", nullptr}, {"port", nullptr}};
  return {{"host", place.first}, {"port", place.second == 0 ? json::value() : json::value(place.second)}};
}

/// Those of `keys` that the record has replace the row's; the others are null unless the row has them.
void copy_fields(Record& row, const Record& record, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    json::value& target = row[key];
    if (const json::value* value = record.if_contains(key); value != nullptr && !value->is_null()) target = *value;
  }
}

/// The entries of a map, the heaviest first.
template <class Map>
std::vector<const typename Map::value_type*> ranked(const Map& map, const auto& weight) {
  std::vector<const typename Map::value_type*> entries;
  entries.reserve(map.size());
  for (const auto& entry : map) entries.push_back(&entry);
  std::ranges::stable_sort(entries, std::greater(), [&](auto* entry) { return std::invoke(weight, entry->second); });
  return entries;
}

json::array rows_of(const Denials& denials) {
  json::array rows;
  for (const auto* entry : ranked(denials, &Repeats::count)) {
    const auto& [task, place, reason] = entry->first;
    const Repeats& repeats = entry->second;
    Record row = row_for(place);
    row["task"] = text_or_null(task);
    row.insert({{"reason", reason}, {"count", repeats.count}, {"first", repeats.first}, {"last", repeats.last}});
    rows.emplace_back(std::move(row));
  }
  return rows;
}

/// Of the requests that had one action.
struct ActionTally {
  std::uint64_t allowed = 0;
  std::uint64_t denied = 0;
  std::uint64_t would_deny = 0;

  std::uint64_t requests() const { return allowed + denied; }
};
using ActionTallies = std::map<std::pair<Place, std::string>, ActionTally>;

json::array rows_of(const ActionTallies& actions) {
  json::array rows;
  for (const auto* entry : ranked(actions, &ActionTally::requests)) {
    const ActionTally& tally = entry->second;
    Record row = row_for(entry->first.first);
    row.insert({{"action", entry->first.second},
                {"allowed", tally.allowed},
                {"denied", tally.denied},
                {"would_deny", tally.would_deny}});
    rows.emplace_back(std::move(row));
  }
  return rows;
}

/// Such a refusal follows from containment, and is no sign of the need for it.
bool is_after_the_end(std::string_view reason) { return reason.starts_with("grant_") || reason == "lockdown"; }

class Summary {
 public:
  Summary(std::string task, std::string unit) : task_(std::move(task)), unit_(std::move(unit)) {}

  /// `node` is empty outside a fleet.
  void add(std::string_view node, const Record& record) {
    const std::string_view type = text_field(record, "type");
    if (type == "server") return add_server(record);
    if (!node.empty()) node_ = &*nodes_.try_emplace(std::string(node)).first;
    if (!(type == "close" ? add_close(record) : belongs(record))) return;
    until_ = text_field(record, "time");
    if (from_.empty()) from_ = until_;
    if (type == "decision") add_decision(record);
    if (type == "grant") add_grant(record);
    if (type == "alert") add_alert(record);
    if (type == "approval") add_approval(record);
  }

  Record finish() {
    json::array destinations;
    for (const auto* entry : ranked(places_, &Tally::requests)) {
      destinations.emplace_back(entry->second.added_to(row_for(entry->first)));
    }
    Record out{{"v", 1}, {"task", text_or_null(task_)}, {"from", text_or_null(from_)}, {"until", text_or_null(until_)}};
    out["totals"] = totals_.added_to({{"grants", grants_}, {"alerts", alert_count_}});
    if (!nodes_.empty()) {
      json::array& nodes = out[unit_ + 's'].emplace_array();
      for (const auto& [node, tally] : nodes_) nodes.emplace_back(tally.added_to({{unit_, node}}));
    }
    out["destinations"] = std::move(destinations);
    out["actions"] = rows_of(actions_);
    out["denials"] = rows_of(denials_);
    out["would_deny"] = rows_of(passed_over_);
    out["alerts"] = std::move(alerts_);
    out["approvals"] = std::move(approvals_);
    out["containment"] = incidents_.finish();
    out["truncated"] = truncated_ || incidents_.truncated();
    return out;
  }

 private:
  bool belongs(const Record& record) const {
    if (task_.empty() || text_field(record, "task") == task_ || text_field(record, "root_task") == task_) return true;
    const auto is_family = [&](std::string_view key) { return family_.contains(std::string(text_field(record, key))); };
    return is_family("grant") || is_family("parent") || is_family("by_grant");
  }

  bool has_room(const auto& container, std::size_t most = max_summary_rows) {
    truncated_ = truncated_ || container.size() >= most;
    return container.size() < most;
  }

  /// Null if the key is new and the map is full.
  template <class Map>
  typename Map::mapped_type* slot(Map& map, const typename Map::key_type& key) {
    if (const auto found = map.find(key); found != map.end()) return &found->second;
    return has_room(map) ? &map[key] : nullptr;
  }

  static Incidents::Event event_of(const Record& record) {
    const std::string_view time = text_field(record, record.contains("verdict") ? "decided_at" : "time");
    return {parse_instant(time).value_or(Instant()), text_field(record, "grant"), text_field(record, "task")};
  }

  void add_decision(const Record& record) {
    const std::string_view verdict = text_field(record, "verdict");
    const std::uint64_t times = number_field(record, "count").value_or(1);
    const Place place{text_field(record, "host"), number_field(record, "port").value_or(0)};
    Tally* tally = place.first.empty() ? nullptr : slot(places_, place);
    if (!is_deferred(record)) {
      totals_.count(verdict, times);
      if (node_ != nullptr) node_->second.count(verdict, times);
      if (tally != nullptr) tally->count(verdict, times);
    }
    if (verdict == "allow" && has_room(open_, max_followed)) open_.emplace(text_field(record, "id"), tally);
    const std::string_view would_deny = verdict == "allow" ? text_field(record, "would_deny") : "";
    if (!would_deny.empty()) add_repeat(passed_over_, record, place, would_deny);
    for (const json::value& action : array_field(record, "actions")) {
      ActionTally* row = action.is_string() ? slot(actions_, {place, std::string(action.get_string())}) : nullptr;
      if (row == nullptr) continue;
      // A record that counts several denials has the actions of the first alone.
      ++(verdict == "deny" ? row->denied : row->allowed);
      if (!would_deny.empty()) ++row->would_deny;
    }
    if (verdict != "deny") return;

    const std::string_view reason = text_field(record, "reason");
    add_repeat(denials_, record, place, reason);
    if (!is_after_the_end(reason)) incidents_.denied(event_of(record));
  }

  void add_repeat(Denials& denials, const Record& record, const Place& place, std::string_view reason) {
    Repeats* repeats = slot(denials, {std::string(text_field(record, "task")), place, std::string(reason)});
    if (repeats == nullptr) return;
    repeats->count += number_field(record, "count").value_or(1);
    repeats->last = until_;
    if (repeats->first.empty()) repeats->first = until_;
  }

  /// Returns whether it belongs here. Its decision may have been pruned.
  bool add_close(const Record& record) {
    const auto opened = open_.extract(std::string(text_field(record, "decision")));
    if (!opened && !belongs(record)) return false;
    const std::optional<Reason> end = parse_reason(text_field(record, "end"));
    const bool failed = opened && end && std::ranges::count(failures, *end) > 0;
    totals_.carry(record, failed);
    if (node_ != nullptr) node_->second.carry(record, failed);
    if (opened && opened.mapped() != nullptr) opened.mapped()->carry(record, failed);
    return true;
  }

  /// Every node that relies on a grant has a record of it.
  bool is_new(std::string_view grant) {
    return node_ == nullptr || !has_room(created_, max_followed) || created_.emplace(grant).second;
  }

  void add_grant(const Record& record) {
    const std::string_view event = text_field(record, "event");
    if (event == "created" && is_new(text_field(record, "grant"))) ++grants_;
    if (!task_.empty() && has_room(family_, max_followed)) family_.emplace(text_field(record, "grant"));
    incidents_.changed(event_of(record), event, text_field(record, "actor"));
  }

  void add_alert(const Record& record) {
    ++alert_count_;
    incidents_.alerted(event_of(record), text_field(record, "by_grant"));
    if (!has_room(alerts_)) return;
    Record& row = alerts_.emplace_back(Record()).get_object();
    copy_fields(row, record, {"time", "when", "action", "task", "grant", "detail"});
    if (node_ != nullptr) row[unit_] = node_->first;
  }

  void add_approval(const Record& record) {
    const std::string id(text_field(record, "id"));
    if (!approval_rows_.contains(id)) {
      if (!has_room(approvals_)) return;
      approval_rows_[id] = approvals_.size();
      approvals_.emplace_back(Record{{"id", id},
                                     {"state", "pending"},
                                     {"requested_at", nullptr},
                                     {"waited_ms", nullptr},
                                     {"decided_by", nullptr}});
    }
    Record& row = approvals_[approval_rows_[id]].get_object();
    copy_fields(row, record, {"task", "grant", "allow", "ttl", "why"});
    if (record.contains("request")) copy_fields(row, record, {"request"});
    const std::string_view event = text_field(record, "event");
    if (event == "requested") {
      row["requested_at"] = until_;
    } else {
      row["state"] = event;
      copy_fields(row, record, {"waited_ms", "decided_by"});
    }
  }

  void add_server(const Record& record) {
    const std::string_view event = text_field(record, "event");
    if (event != "lockdown_on" && event != "lockdown_off") return;
    incidents_.set_lockdown(event == "lockdown_on", event_of(record).time, text_field(record, "actor"));
  }

  const std::string task_;
  const std::string unit_;
  std::unordered_set<std::string> family_;
  std::string from_;
  std::string until_;
  Tally totals_;
  std::map<std::string, Tally> nodes_;
  std::pair<const std::string, Tally>* node_ = nullptr;  ///< That of the record being added.
  std::unordered_set<std::string> created_;
  std::uint64_t grants_ = 0;
  std::uint64_t alert_count_ = 0;
  std::map<Place, Tally> places_;
  std::unordered_map<std::string, Tally*> open_;  ///< By the decision that is yet to be closed.
  ActionTallies actions_;
  Denials denials_;
  Denials passed_over_;
  json::array alerts_;
  json::array approvals_;
  std::unordered_map<std::string, std::size_t> approval_rows_;
  Incidents incidents_{max_summary_rows};
  bool truncated_ = false;
};

}  // namespace

Result<json::object> summarize(const std::filesystem::path& directory, const std::string& task) {
  const auto read = [&](const NodeLineVisitor& visit) {
    return search(directory, {}, [&](std::string_view line) { return visit({}, line); });
  };
  return summarize_nodes(read, task);
}

Result<json::object> summarize_nodes(const std::function<Result<void>(const NodeLineVisitor&)>& read,
                                     const std::string& task, const std::string& unit) {
  Summary summary(task, unit);
  std::string fault;
  const Result<void> done = read([&](std::string_view node, std::string_view line) {
    const Result<Record> record = parse_record(line);
    if (record) summary.add(node, *record);
    if (!record) fault = "the log holds a damaged record; `hallpass audit verify` tells more";
    return record.has_value();
  });
  if (!done) return std::unexpected(done.error());
  if (!fault.empty()) return std::unexpected(fault);
  return summary.finish();
}

}  // namespace hallpass::audit
