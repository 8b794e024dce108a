#include "grants/judge.hpp"

#include <algorithm>

namespace hallpass {
namespace {

Decision apply_rules(const Policy& policy, Chain chain, const Evidence& evidence) {
  if (chain.empty()) return {.reason = judge_stranger(evidence.credential, evidence.freshness)};
  const Decision decision = evidence.via == Via::dns
                                ? decide_name(policy, chain, evidence.destination.host, evidence.client, evidence.now)
                                : decide(policy, chain, evidence.request(), evidence.now);
  // Of what stale grants say, only a revocation is known to last.
  const bool in_doubt = evidence.freshness == Freshness::stale && decision.reason != Reason::grant_revoked;
  return in_doubt ? Decision{.reason = Reason::store_unavailable} : decision;
}

void apply_held_terms(const Evidence& evidence, Decision& decision) {
  const Held& held = *evidence.held;
  decision.until = std::min(decision.until, held.paid_until);
  if (held.past_grace) {
    decision.reason = Reason::store_unavailable;
  } else if (decision.until <= evidence.now) {
    decision.reason = Reason::rule_expired;
  } else if ((held.raw && !decision.raw) || (decision.inspect && !held.inspected) ||
             (decision.asks && !evidence.approval)) {
    // What it has carried so far was not checked as the rules now demand, and that cannot begin midway.
    decision.reason = held.same_policy ? Reason::rule_expired : Reason::exceeds_policy;
  }
}

void apply_guard(const Policy& policy, Chain chain, const Evidence& evidence, const Lookup& lookup, Verdict& verdict) {
  static const Machine unknown;
  const Machine& machine = lookup.machine != nullptr ? *lookup.machine : unknown;
  // A new connection needs one address that passes. An open one may be using any of its own, so each must.
  const std::size_t at_once = evidence.held ? 1 : lookup.addresses.size();
  for (std::size_t at = 0; at < lookup.addresses.size() && !verdict.refuses(); at += at_once) {
    Guarded guarded = guard(policy, chain, evidence.destination, lookup.addresses.subspan(at, at_once), machine);
    verdict.decision.reason = guarded.reason;
    if (guarded.rule != nullptr) verdict.decision.rule = guarded.rule;
    verdict.passed = std::move(guarded.passed);
    verdict.relied_on = std::move(guarded.relied_on);
  }
}

void apply_opening(const Policy& policy, Chain chain, const Evidence& evidence, Decision& decision) {
  const bool must_be_http = decision.inspect || evidence.destination.port == http_port;
  const Decision opened = must_be_http && evidence.opening->not_http
                              ? Decision{.reason = Reason::protocol_mismatch}
                              : judge_opening(policy, chain, evidence.destination, *evidence.opening);
  if (!opened.allowed()) decision = opened;
}

}  // namespace

Reason judge_stranger(Reason credential, Freshness freshness) {
  if (credential != Reason::allowed) return credential;
  return freshness == Freshness::current ? Reason::token_invalid : Reason::store_unavailable;
}

Verdict judge(const Policy& policy, Chain chain, const Evidence& evidence) {
  return judge(policy, chain, evidence, apply_rules(policy, chain, evidence));
}

Verdict judge(const Policy& policy, Chain chain, const Evidence& evidence, const Decision& so_far) {
  Verdict verdict{.decision = so_far};
  Decision& decision = verdict.decision;
  const auto has = [&](const auto& finding, Need need) {
    if (!finding && decision.allowed()) verdict.needs = need;
    return finding && decision.allowed();
  };

  if (decision.to_read.any() && !evidence.held) {
    decision = {.reason = evidence.objection, .to_read = decision.to_read};
    if (decision.allowed()) verdict.needs = Need::reading;
    return verdict;
  }
  if (decision.allowed()) decision.reason = evidence.objection;
  // The addresses that a gateway answers with stand for the name. They cost nothing, and are never dialled.
  if (evidence.via == Via::dns) return verdict;
  if (decision.allowed() && evidence.held) apply_held_terms(evidence, decision);

  if (decision.asks) {
    if (!has(evidence.approval, Need::approval)) return verdict;
    decision.reason = *evidence.approval;
  }

  if (!has(evidence.limits, Need::limits)) return verdict;
  decision.reason = *evidence.limits;

  // Only now: a query for a name that is refused would itself carry data out.
  if (!decision.deferred || evidence.held) {
    if (!has(evidence.lookup, Need::lookup)) return verdict;
    decision.reason = evidence.lookup->reason;
    apply_guard(policy, chain, evidence, *evidence.lookup, verdict);
  }

  if (decision.allowed() && evidence.opening != nullptr) apply_opening(policy, chain, evidence, decision);
  return verdict;
}

}  // namespace hallpass
