#include "proxy/gate/ruling.hpp"

#include <algorithm>

#include "audit/record/deferred.hpp"
#include "proxy/inspect/inspection.hpp"

namespace hallpass {
namespace {

/// What a `close` record takes besides its task. It is paid for with its allow, since nothing can hold it back.
constexpr std::size_t close_record_size = 190;

const Host* server_name_of(const Ruling& ruling) {
  return ruling.opening && ruling.opening->server_name ? &*ruling.opening->server_name : nullptr;
}

std::optional<HttpLine> line_of(const Attempt& attempt) {
  return attempt.path.empty() ? std::nullopt : std::optional(HttpLine{attempt.method, attempt.path});
}

bool names_secret(const Attempt& attempt) {
  return attempt.reading && std::ranges::any_of(attempt.reading->actions, [&](const Action& action) {
           return attempt.inspection->is_in(action.name);
         });
}

/// It has no arguments either.
std::shared_ptr<const Reading> with_masked_names(const Reading& reading, const inspect::Inspection& inspection) {
  Reading masked{.tried = reading.tried,
                 .unreadable = reading.unreadable,
                 .target_sha256 = reading.target_sha256,
                 .body_sha256 = reading.body_sha256,
                 .has_arguments = false};
  for (const Action& action : reading.actions)
    masked.actions.push_back({action.verb, inspection.without_secrets(action.name)});
  return std::make_shared<const Reading>(std::move(masked));
}

Conditions conditions_of(const Ruling& ruling) {
  const auto chain = ruling.authority.chain();
  if (chain.empty() || !ruling.attempt.destination) return {};
  return conditions_met(ruling.authority.policy->policy, {chain.data(), chain.size()}, ruling.attempt.request());
}

bool shows_secret(const Ruling& ruling) {
  const Attempt& attempt = ruling.attempt;
  if (!attempt.inspection) return false;
  const inspect::Inspection& inspection = *attempt.inspection;
  const Host* server_name = server_name_of(ruling);
  return inspection.is_in(attempt.method) || inspection.is_in(attempt.path) || inspection.is_in(attempt.claimed_host) ||
         (attempt.destination && inspection.is_in(attempt.destination->host.text())) ||
         (server_name != nullptr && inspection.is_in(server_name->text())) || names_secret(attempt);
}

}  // namespace

std::optional<Ruling> without_secrets(const Ruling& ruling) {
  if (!shows_secret(ruling)) return std::nullopt;
  Ruling masked = ruling;
  Attempt& attempt = masked.attempt;
  const inspect::Inspection& inspection = *attempt.inspection;
  for (std::string* text : {&attempt.method, &attempt.path, &attempt.claimed_host}) {
    *text = inspection.without_secrets(std::move(*text));
  }
  const auto mask = [&](Host& host) {
    host = Host::parse(inspection.without_secrets(host.text())).value_or(*Host::parse("masked.invalid"));
  };
  if (attempt.destination) mask(attempt.destination->host);
  if (masked.opening && masked.opening->server_name) mask(*masked.opening->server_name);
  if (names_secret(attempt)) attempt.reading = with_masked_names(*attempt.reading, inspection);
  return masked;
}

Request Attempt::request() const { return {*destination, client.address, line_of(*this), reading.get(), model_api}; }

Evidence Attempt::evidence() const {
  return {.destination = *destination,
          .via = via,
          .client = client.address,
          .http = line_of(*this),
          .credential = credential ? Reason::allowed : credential.error(),
          .objection = objection,
          .model_api = model_api,
          .reading = reading.get(),
          .approval = approval};
}

void add_record(audit::Batch& batch, const Ruling& ruling, audit::Log& log) {
  const std::optional<Ruling> masked = without_secrets(ruling);
  const Ruling& shown = masked ? *masked : ruling;
  const Attempt& attempt = shown.attempt;
  const auto& grants = ruling.authority.grants;
  boost::container::small_vector<std::uint64_t, 4> basis{ruling.authority.policy->record};
  for (const auto& published : grants) basis.push_back(published->record(log));

  audit::DecisionRecord record;
  record.id = ruling.id;
  record.decided_at = ruling.decided_at;
  if (!grants.empty()) {
    record.task = grants.front()->grant.task;
    record.root_task = grants.back()->grant.task;
    record.grant = grants.front()->grant.id;
  }
  record.client = attempt.client;
  record.via = name(attempt.via);
  record.method = attempt.method;
  if (attempt.destination) record.destination = &*attempt.destination;
  record.path = attempt.path;
  if (ruling.answer) record.addresses = ruling.answer->addresses;
  record.reason = ruling.reason;
  if (ruling.rule != nullptr) record.rule = ruling.rule->text();
  if (info(ruling.reason).verdict != "deny") record.would_deny = ruling.would_deny;
  record.approval = attempt.approval_id;
  record.policy = ruling.authority.policy->digest;
  record.basis = {basis.data(), basis.size()};
  if (!ruling.machine.addresses.empty() || !ruling.machine.listeners.empty()) record.facts.machine = &ruling.machine;
  if (shown.opening) record.facts.opening = &*shown.opening;
  if (masked) {
    record.facts.host_masked = attempt.destination != ruling.attempt.destination ||
                               (server_name_of(ruling) != nullptr && *server_name_of(ruling) != *server_name_of(shown));
    record.facts.line_masked = attempt.method != ruling.attempt.method || attempt.path != ruling.attempt.path;
    record.facts.actions_masked = attempt.reading != ruling.attempt.reading;
  }
  const Conditions conditions = attempt.reading ? conditions_of(ruling) : Conditions();
  if (!conditions.empty()) record.facts.conditions = &conditions;
  record.facts.reading = attempt.reading.get();
  record.facts.model_api = attempt.model_api;
  if (attempt.approval) record.facts.approval = name(*attempt.approval);
  record.facts.limit = ruling.limit;
  record.facts.claimed_host = attempt.claimed_host;
  if (attempt.objection != Reason::allowed) record.facts.objection = name(attempt.objection);
  if (ruling.answer && ruling.answer->reason != Reason::allowed) record.facts.lookup = name(ruling.answer->reason);
  if (!ruling.answer && attempt.path.empty() && ruling.reason == Reason::allowed && attempt.via != Via::dns)
    record.facts.lookup = audit::deferred_lookup;
  if (attempt.tunnel) record.facts.tunnel = attempt.tunnel->text();
  if (ruling.upstream) record.facts.upstream = ruling.upstream->send_name ? "name" : "address";
  std::string secrets;
  for (const inspect::HeldSecret* secret : ruling.secrets)
    secrets.append(secrets.empty() ? "" : ",").append(secret->name);
  record.facts.secret = secrets;
  record.count = ruling.count;
  const std::size_t before = batch.text.size();
  audit::add(batch, record);
  const std::size_t to_come = ruling.reason == Reason::allowed ? close_record_size + record.task.size() : 0;
  if (!grants.empty()) grants.back()->charge_log(batch.text.size() - before + to_come, ruling.decided_at);
}

}  // namespace hallpass
