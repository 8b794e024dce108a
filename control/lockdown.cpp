#include "control/lockdown.hpp"

#include <spdlog/spdlog.h>

#include <boost/json/serialize.hpp>

#include "audit/json_record.hpp"
#include "audit/records.hpp"

namespace hallpass::control {
namespace {

namespace json = boost::json;

constexpr const char* only_key = "all";

}  // namespace

json::object Lockdown::State::view() const {
  if (!since) return {{"on", on}, {"actor", nullptr}, {"since", nullptr}};
  return {{"on", on}, {"actor", actor}, {"since", format_instant(*since)}};
}

Document Lockdown::State::document() const {
  return {.kind = Document::Kind::lockdown, .key = only_key, .body = json::serialize(view())};
}

Result<void> Lockdown::restore(const Document& document) {
  const Result<json::object> body = audit::parse_record(document.body);
  const json::value* on = body ? body->if_contains("on") : nullptr;
  if (on == nullptr || !on->is_bool()) return std::unexpected("the stored lockdown is damaged");
  state_ = {on->get_bool(), std::string(audit::text_field(*body, "actor")),
            parse_instant(audit::text_field(*body, "since"))};
  if (state_.on) spdlog::warn("the lockdown by {} still holds; \"hallpass lockdown off\" lifts it", state_.actor);
  return {};
}

void Lockdown::publish(Policy policy) {
  policy.lockdown = state_.on;
  const std::uint64_t record = services_.log.enter(audit::policy_record(policy));
  services_.registry.publish(std::move(policy), record);
}

bool Lockdown::impose(const std::string& actor) {
  if (!state_.on) {
    change_to({true, actor, services_.clock.now()});
    recheck_all_();
    ledger_.put(state_.document());
  }
  return is_stored() || ledger_.save();
}

std::expected<void, Objection> Lockdown::lift(const std::string& actor) {
  if (!state_.on) return {};
  if (!services_.log.writable()) {
    return std::unexpected(
        Objection{Reason::audit_unavailable, "the audit log cannot be written, so the lockdown stays; check its disk"});
  }
  State lifted{false, actor, services_.clock.now()};
  // The ledger goes first, or a lockdown that it still holds would later overwrite this.
  if (!ledger_.save() || !grants_.save({.documents = {lifted.document()}})) {
    return std::unexpected(Objection{Reason::store_unavailable, "the store cannot be written, so the lockdown stays"});
  }
  change_to(std::move(lifted));
  return {};
}

bool Lockdown::is_stored() const { return !ledger_.holds(Document::Kind::lockdown, only_key); }

void Lockdown::change_to(State state) {
  state_ = std::move(state);
  const char* event = state_.on ? "lockdown_on" : "lockdown_off";
  services_.log.enter(audit::make_record("server", {{"event", event}, {"actor", state_.actor}}));
  publish(services_.registry.policy()->policy);
  spdlog::warn("the lockdown was {} by {}", state_.on ? "imposed" : "lifted", state_.actor);
}

}  // namespace hallpass::control
