#include "proxy/gate/ruling.hpp"

namespace hallpass {

void add_record(audit::Batch& batch, const Ruling& ruling, audit::Log& log) {
  const Attempt& attempt = ruling.attempt;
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
  record.facts.limit = ruling.limit;
  record.facts.claimed_host = attempt.claimed_host;
  if (attempt.tunnel) record.facts.tunnel = attempt.tunnel->text();
  if (ruling.upstream) record.facts.upstream = ruling.upstream->send_name ? "name" : "address";
  record.count = ruling.count;
  audit::add(batch, record);
}

}  // namespace hallpass
