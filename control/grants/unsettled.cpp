#include "control/grants/unsettled.hpp"

#include "audit/record/json_record.hpp"

namespace hallpass::control {

Unsettled Unsettled::from(std::span<const std::string> lines) {
  Unsettled found;
  for (const std::string& line : lines) {
    const boost::json::object record = audit::parse_record(line).value_or(boost::json::object());
    const std::string_view event = text_field(record, "event");
    const std::string grant(text_field(record, "grant"));
    const std::string actor(text_field(record, "actor"));
    // What another node has made reached this one through the store.
    const bool own = !record.contains("made_at");
    if (event == "revoked" && own) found.revoked.try_emplace(grant, actor);
    if (event == "suspended" && own) found.suspended.try_emplace(grant, actor);
    // A worker may enter the version that it has decided by after the suspension that replaced it.
    if (event != "restored" && text_field(object_field(record, "terms"), "state") == "active") {
      found.suspended.erase(grant);
    }
    if (event == "lockdown_on" && own) found.lockdown = actor;
    if (event == "lockdown_off") found.lockdown.reset();
  }
  return found;
}

}  // namespace hallpass::control
