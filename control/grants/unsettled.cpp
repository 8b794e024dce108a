#include "control/grants/unsettled.hpp"

#include "audit/record/json_record.hpp"

namespace hallpass::control {

namespace {

/// When each grant was last resumed, and under the empty name when the lockdown was lifted.
std::map<std::string, Instant> releases_in(std::span<const Document> stored) {
  std::map<std::string, Instant> releases;
  for (const Document& document : stored) {
    const bool resumption = document.kind == Document::Kind::resumption;
    if (!resumption && document.kind != Document::Kind::lockdown) continue;
    // A lockdown that is on needs no record to hold, so its time does no harm.
    const boost::json::object body = audit::parse_record(document.body).value_or(boost::json::object());
    releases[document.grant] = parse_instant(text_field(body, resumption ? "at" : "since")).value_or(Instant());
  }
  return releases;
}

}  // namespace

Unsettled Unsettled::from(std::span<const std::string> lines, std::span<const Document> stored) {
  if (lines.empty()) return {};
  std::map<std::string, Instant> releases = releases_in(stored);
  Unsettled found;
  for (const std::string& line : lines) {
    const boost::json::object record = audit::parse_record(line).value_or(boost::json::object());
    const std::string_view event = text_field(record, "event");
    const std::string grant(text_field(record, "grant"));
    const std::string actor(text_field(record, "actor"));
    // What another node has made reached this one through the store.
    const bool own = !record.contains("made_at");
    const bool stands = own && parse_instant(text_field(record, "time")).value_or(never) >= releases[grant];
    if (event == "revoked" && own) found.revoked.try_emplace(grant, actor);
    if (event == "suspended" && stands) found.suspended.try_emplace(grant, actor);
    // A worker may enter the version that it has decided by after the suspension that replaced it.
    if (event != "restored" && text_field(object_field(record, "terms"), "state") == "active") {
      found.suspended.erase(grant);
    }
    if (event == "lockdown_on" && stands) found.lockdown = actor;
    if (event == "lockdown_off") found.lockdown.reset();
  }
  return found;
}

}  // namespace hallpass::control
