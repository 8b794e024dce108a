#include "grants/what_if.hpp"

#include "grants/host_ports.hpp"

namespace hallpass {

Decision decide_with_rule(const Policy& policy, Grant grant, const Rule& rule, const Request& request,
                          std::span<const Address> answers, const Machine& machine) {
  if (policy.ceiling && !policy.ceiling->covers(rule, Instant())) return {.reason = Reason::exceeds_policy};
  grant.allow = RuleSet({{rule}});
  grant.unlisted = Unlisted::deny;
  grant.sources.clear();
  grant.expires_at = never;
  const std::array<const Grant*, 1> chain{&grant};
  Decision decision = decide(policy, chain, request, Instant());
  decision.rule = nullptr;

  const Destination& destination = request.destination;
  if (const auto& literal = destination.host.address()) answers = {&*literal, 1};
  if (destination.host == localhost()) answers = loopback_addresses();
  if (decision.allowed() && !answers.empty())
    decision.reason = guard(policy, chain, destination, answers, machine).reason;
  return decision;
}

Reason decide_with_rule_for(const Policy& policy, const Grant& grant, const Destination& destination) {
  const Result<Rule> rule = Rule::parse(destination.text(), ListKind::allow);
  return rule ? decide_with_rule(policy, grant, *rule, {destination}).reason : Reason::bad_request;
}

}  // namespace hallpass
