#include "proxy/gate/ruling.hpp"

#include "proxy/inspect/inspection.hpp"

namespace hallpass {
namespace {

/// The attempt with every configured secret masked in what the client wrote.
Attempt without_secrets(Attempt attempt) {
  const inspect::Inspection& inspection = *attempt.inspection;
  for (std::string* text : {&attempt.method, &attempt.path, &attempt.claimed_host}) {
    *text = inspection.without_secrets(std::move(*text));
  }
  if (attempt.destination) {
    Host& host = attempt.destination->host;
    host = Host::parse(inspection.without_secrets(host.text())).value_or(*Host::parse("masked.invalid"));
  }
  return attempt;
}

}  // namespace

Request Attempt::request() const {
  Request asked{*destination, client.address};
  if (!path.empty()) asked.http = HttpLine{method, path};
  return asked;
}

void add_record(audit::Batch& batch, const Ruling& ruling, audit::Log& log) {
  std::optional<Attempt> masked;
  if (ruling.attempt.inspection && !ruling.attempt.inspection->secrets().empty())
    masked = without_secrets(ruling.attempt);
  const Attempt& attempt = masked ? *masked : ruling.attempt;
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
  record.via = attempt.via;
  record.method = attempt.method;
  if (attempt.destination) record.destination = &*attempt.destination;
  record.path = attempt.path;
  if (ruling.answer) record.addresses = ruling.answer->addresses;
  record.reason = ruling.reason;
  if (ruling.rule != nullptr) record.rule = ruling.rule->text();
  record.policy = ruling.authority.policy->digest;
  record.basis = {basis.data(), basis.size()};
  if (!ruling.machine.addresses.empty() || !ruling.machine.listeners.empty()) record.facts.machine = &ruling.machine;
  if (ruling.opening) record.facts.opening = &*ruling.opening;
  if (masked) {
    record.facts.host_masked = masked->destination != ruling.attempt.destination;
    record.facts.line_masked = masked->method != ruling.attempt.method || masked->path != ruling.attempt.path;
  }
  record.facts.limit = ruling.limit;
  record.facts.claimed_host = attempt.claimed_host;
  if (attempt.tunnel) record.facts.tunnel = attempt.tunnel->text();
  if (ruling.upstream) record.facts.upstream = ruling.upstream->send_name ? "name" : "address";
  std::string secrets;
  for (const inspect::HeldSecret* secret : ruling.secrets)
    secrets.append(secrets.empty() ? "" : ",").append(secret->name);
  record.facts.secret = secrets;
  record.count = ruling.count;
  audit::add(batch, record);
}

}  // namespace hallpass
