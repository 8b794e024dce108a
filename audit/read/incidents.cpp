#include "audit/read/incidents.hpp"

#include <algorithm>
#include <boost/json/object.hpp>

#include "base/text/json_fields.hpp"

namespace hallpass::audit {
namespace {

namespace json = boost::json;

/// An alert that revokes may be recorded after the revocation, so a case stays open for this many further ends.
constexpr std::size_t ends_remembered = 1000;

json::value time_or_null(std::optional<Instant> time) {
  return time ? json::value(format_instant(*time)) : json::value();
}

json::value between(std::optional<Instant> from, std::optional<Instant> to) {
  return from && to ? json::value(std::max(*to - *from, Duration()).count()) : json::value();
}

std::optional<Instant> earlier(std::optional<Instant> a, std::optional<Instant> b) {
  if (a && b) return std::min(a, b);
  return a ? a : b;
}

}  // namespace

void Incidents::Case::contain(Instant time, std::string_view change, std::string_view by) {
  if (contained) return;
  contained = time;
  how = change;
  actor = by;
}

Incidents::Case* Incidents::open(const Event& event) {
  if (event.grant.empty()) return nullptr;
  const std::string grant(event.grant);
  if (const auto found = open_.find(grant); found != open_.end()) return &found->second;
  if (open_.size() < most_) return &(open_[grant] = {.grant = grant, .task = std::string(event.task)});
  truncated_ = true;
  return nullptr;
}

void Incidents::close(const std::string& grant) {
  auto closed = open_.extract(grant);
  if (!closed || !closed.mapped().is_incident()) return;
  if (incidents_.size() < most_) {
    incidents_.push_back(std::move(closed.mapped()));
  } else {
    truncated_ = true;
  }
}

void Incidents::denied(const Event& event) {
  if (Case* found = open(event); found != nullptr && !found->first_denial) found->first_denial = event.time;
}

void Incidents::alerted(const Event& event, std::string_view culprit) {
  Case* found = open(event);
  if (found == nullptr || found->first_alert) return;
  found->first_alert = event.time;
  if (const auto other = open_.find(std::string(culprit)); other != open_.end()) {
    found->first_denial = earlier(found->first_denial, other->second.first_denial);
  }
}

void Incidents::changed(const Event& event, std::string_view change, std::string_view actor) {
  if (change == "resumed") return close(std::string(event.grant));
  if (change != "suspended" && change != "revoked" && change != "expired") return;
  if (Case* found = open(event)) found->contain(event.time, change, actor);
  if (change == "suspended") return;
  ended_.emplace_back(event.grant);
  if (ended_.size() <= ends_remembered) return;
  close(ended_.front());
  ended_.pop_front();
}

void Incidents::set_lockdown(bool on, Instant time, std::string_view actor) {
  std::vector<std::string> released;
  for (auto& [grant, known] : open_) {
    if (on) known.contain(time, "lockdown", actor);
    if (!on && known.how == "lockdown") released.push_back(grant);
  }
  for (const std::string& grant : released) close(grant);
}

json::array Incidents::finish() {
  while (!open_.empty()) close(std::string(open_.begin()->first));
  const auto first_sign = [](const Case& known) { return earlier(known.first_denial, known.first_alert); };
  std::ranges::sort(incidents_, {}, [&](const Case& known) {
    return std::pair(earlier(first_sign(known), known.contained), std::string_view(known.grant));
  });
  json::array rows;
  for (const Case& known : incidents_) {
    rows.emplace_back(json::object{{"task", known.task},
                                   {"grant", known.grant},
                                   {"first_denial_at", time_or_null(known.first_denial)},
                                   {"alerted_at", time_or_null(known.first_alert)},
                                   {"contained_at", time_or_null(known.contained)},
                                   {"how", text_or_null(known.how)},
                                   {"actor", text_or_null(known.actor)},
                                   {"time_to_containment_ms", between(first_sign(known), known.contained)},
                                   {"alert_to_containment_ms", between(known.first_alert, known.contained)}});
  }
  return rows;
}

}  // namespace hallpass::audit
