#include "proxy/gate/gate.hpp"

#include <algorithm>

#include "proxy/inspect/inspection.hpp"
#include "proxy/net/socket_address.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass {
namespace {

constexpr auto machine_refresh = std::chrono::seconds(1);
constexpr auto tally_interval = std::chrono::seconds(1);

/// Lends a small vector of grants as a Chain.
Chain view(const boost::container::small_vector<const Grant*, 4>& grants) { return {grants.data(), grants.size()}; }

/// Only a request that goes out over verified TLS gets any. Of two for one header, the grant's first is set.
void choose_secrets(Ruling& ruling) {
  const Attempt& attempt = ruling.attempt;
  if (!attempt.tls || !attempt.inspection) return;
  const auto& held = attempt.inspection->secrets();
  for (const std::string& name : ruling.authority.grants.front()->grant.secrets) {
    const auto secret = std::ranges::find(held, name, &inspect::HeldSecret::name);
    if (secret == held.end() || !secret->belongs_to(*attempt.destination)) continue;
    const auto same_header = [&](const inspect::HeldSecret* other) {
      return wire::equals_any_case(other->header, secret->header);
    };
    if (std::ranges::none_of(ruling.secrets, same_header)) ruling.secrets.push_back(&*secret);
  }
}

/// Its look-up alone would carry the secret out.
bool host_holds_secret(const Attempt& attempt) {
  return attempt.inspection && attempt.inspection->is_in(attempt.destination->host.text());
}

bool sources_admit(Chain chain, const Address& client) {
  return std::ranges::all_of(chain, [&](const Grant* grant) {
    return grant->sources.empty() ||
           std::ranges::any_of(grant->sources, [&](const Network& source) { return source.contains(client); });
  });
}

}  // namespace

Gate::Gate(net::Loop& loop, const Services& services, const ProxySettings& settings, DenialTally& tally,
           Machine machine, std::unique_ptr<dns::Resolver> resolver)
    : loop_(loop),
      services_(services),
      settings_(settings),
      tally_(tally),
      machine_(std::move(machine)),
      machine_read_at_(loop.now()),
      resolver_(std::move(resolver)),
      journal_(loop, services.log),
      open_(loop, services.clock, [this](Permit& permit) { recheck(permit); }) {
  reconfigure(nullptr);
}

Gate::~Gate() { Gate::wake(); }

net::Task<Admission> Gate::admit(net::Fiber& fiber, PermitHolder& holder, Attempt& attempt) {
  if (!services_.log.writable()) co_return std::unexpected(unrecorded());
  bool heard = true;
  if (may_be_new(attempt)) heard = co_await catch_up(fiber);

  std::unique_ptr<Permit> permit;
  Decision decision;
  for (Shortfall shortfall;;) {
    permit.reset(new Permit(books_, holder));
    Ruling& draft = permit->ruling_;
    draft.attempt = attempt;
    decision = decide_name(draft);
    if (decision.allowed() && attempt.objection) draft.reason = *attempt.objection;
    if (decision.allowed() && host_holds_secret(draft.attempt)) draft.reason = Reason::secret_in_request;
    if (!heard && draft.reason == Reason::token_invalid) draft.reason = Reason::store_unavailable;
    doubt_if_stale(draft);
    permit->raw_ = decision.raw;
    permit->inspected_ = decision.inspect;
    if (draft.reason == Reason::allowed) draft.reason = permit->take_limits(shortfall);
    if (!shortfall.wanted) break;
    permit.reset();
    co_await obtain_credit(fiber, shortfall);
  }
  Ruling& ruling = permit->ruling_;
  if (ruling.reason == Reason::allowed) {
    // Before the first wait, so that no revocation can slip past.
    open_.add(*permit);
    follow(*permit, decision);
    // Only after the name is allowed: a query for a denied name would itself carry data out.
    choose_route(ruling);
    while (!ruling.answer) {
      if (!lookups_.begin(ruling.authority.grants.back()->grant.id, permit->destination().host.text())) {
        ruling.reason = permit->refuse_for(Reason::rate_limited, "pending_lookups");
        break;
      }
      ruling.answer = co_await resolve(fiber, *permit);
      // The record must rest on what holds now, not on what held before the wait.
      Ruling fresh{.attempt = attempt};
      decision = decide_name(fresh);
      doubt_if_stale(fresh);
      if (fresh.reason != Reason::allowed) {
        permit.reset();
        co_return std::unexpected(co_await record_denial(fiber, fresh));
      }
      fresh.answer = ruling.answer;
      fresh.upstream = ruling.upstream;
      ruling = std::move(fresh);
      follow(*permit, decision);
    }
    if (ruling.answer) guard_addresses(*permit);
  }
  if (ruling.reason != Reason::allowed) {
    Ruling denial = ruling;
    permit.reset();
    co_return std::unexpected(co_await record_denial(fiber, denial));
  }

  choose_secrets(ruling);
  ruling.id = ids_.next(ruling.decided_at);
  Journal::Ticket& ticket = permit->record_.emplace(fiber);
  journal_.write(ruling, ticket);
  while (ticket.pending()) co_await fiber.woken();
  if (!ticket.written()) co_return std::unexpected(unrecorded());
  announce(ruling);
  co_return std::move(permit);
}

Reason Gate::foresee(const Attempt& attempt) const {
  Ruling ruling{.attempt = attempt};
  return decide_name(ruling).reason;
}

std::expected<std::string, Reason> Gate::admit_query(Attempt attempt) {
  if (!services_.log.writable()) return std::unexpected(unrecorded().reason);
  Ruling ruling{.attempt = std::move(attempt)};
  look_up_authority(ruling);
  doubt_if_stale(ruling);
  if (ruling.reason == Reason::allowed) {
    const Decision decision =
        hallpass::decide_name(ruling.authority.policy->policy, view(ruling.authority.chain()),
                              ruling.attempt.destination->host, ruling.attempt.client.address, ruling.decided_at);
    if (decision.allowed()) return ruling.authority.grants.front()->grant.id;
    ruling.reason = decision.reason;
    ruling.rule = decision.rule;
  }
  return std::unexpected(record_denial_now(ruling).reason);
}

/// Holds a permit that is still being decided to the latest decision.
void Gate::follow(Permit& permit, const Decision& decision) {
  const Ruling& ruling = permit.ruling_;
  permit.raw_ = permit.raw_ && decision.raw;
  permit.inspected_ = permit.inspected_ || decision.inspect;
  open_.schedule(permit, std::min(decision.until, permit.covered_until(ruling.authority, ruling.decided_at)));
}

void Gate::look_up_authority(Ruling& ruling) const {
  if (!ruling.attempt.inspection) ruling.attempt.inspection = settings_.inspection;
  const Credential& credential = ruling.attempt.credential;
  ruling.authority =
      credential ? services_.registry.by_token(*credential) : Authority{.policy = services_.registry.policy()};
  ruling.decided_at = services_.clock.now();
  ruling.reason = Reason::allowed;
  if (ruling.authority.grants.empty()) ruling.reason = credential ? Reason::token_invalid : credential.error();
}

Decision Gate::decide_name(Ruling& ruling) const {
  look_up_authority(ruling);
  if (ruling.reason != Reason::allowed) return {.reason = ruling.reason};
  const Request request = ruling.attempt.request();
  const Decision decision =
      decide(ruling.authority.policy->policy, view(ruling.authority.chain()), request, ruling.decided_at);
  ruling.reason = decision.reason;
  ruling.rule = decision.rule;
  return decision;
}

/// Sets the upstream proxy, if one is to be used, and the answer, if no look-up is needed.
void Gate::choose_route(Ruling& ruling) {
  static const auto left_to_upstream = std::make_shared<const dns::Answer>();
  const auto& [host, port] = *ruling.attempt.destination;
  if (upstream_ && upstream_->except.find(host, port).rule == nullptr) ruling.upstream = upstream_;
  const bool send_name = ruling.upstream && ruling.upstream->send_name && !host.address();
  ruling.answer = send_name ? left_to_upstream : known_answer(host);
}

net::Task<dns::SharedAnswer> Gate::resolve_unguarded(net::Fiber& fiber, const Host& host) {
  if (dns::SharedAnswer known = known_answer(host)) co_return known;
  const std::shared_ptr<dns::Resolver> resolver = resolver_;
  net::Delivery<dns::SharedAnswer> answer(fiber);
  resolver->resolve(host, answer.callback());
  while (!answer.value()) co_await fiber.woken();
  co_return *answer.value();
}

dns::SharedAnswer Gate::known_answer(const Host& host) {
  if (!host.address()) return resolver_->cached(host);
  return std::make_shared<const dns::Answer>(dns::Answer{.addresses = {*host.address()}});
}

/// Null if the permit's grant changed before the answer came.
net::Task<dns::SharedAnswer> Gate::resolve(net::Fiber& fiber, Permit& permit) {
  // A reload may replace the resolver meanwhile; this one lives until it has answered.
  const std::shared_ptr<dns::Resolver> resolver = resolver_;
  net::Delivery<dns::SharedAnswer> answer(fiber);
  const Host& host = permit.destination().host;
  resolver->resolve(host, [this, deliver = answer.callback(), root = permit.ruling_.authority.grants.back()->grant.id,
                           name = host.text()](dns::SharedAnswer found) {
    lookups_.end(root, name);
    deliver(std::move(found));
  });
  permit.deciding_ = &fiber;
  const net::SteadyTime asked = loop_.now();
  while (!answer.value() && permit.deciding_ != nullptr) co_await fiber.woken();
  permit.deciding_ = nullptr;
  if (answer.value()) statistics_.dns.add(loop_.now() - asked);
  co_return answer.value().value_or(nullptr);
}

void Gate::guard_addresses(Permit& permit) {
  Ruling& ruling = permit.ruling_;
  ruling.reason = ruling.answer->reason;
  if (ruling.reason != Reason::allowed || ruling.answer->addresses.empty()) return;
  Guarded guarded = guard(ruling.authority.policy->policy, view(ruling.authority.chain()), permit.destination(),
                          ruling.answer->addresses, machine());
  ruling.reason = guarded.reason;
  if (guarded.reason == Reason::denied_by_rule) ruling.rule = guarded.rule;
  ruling.machine = std::move(guarded.relied_on);
  permit.addresses_ = std::move(guarded.passed);
}

const Machine& Gate::machine() {
  if (loop_.now() - machine_read_at_ >= machine_refresh) {
    machine_read_at_ = loop_.now();
    if (auto addresses = net::interface_addresses()) machine_.addresses = std::move(*addresses);
  }
  return machine_;
}

net::Task<Refusal> Gate::refuse(net::Fiber& fiber, Attempt& attempt, Reason reason) {
  Ruling ruling{.attempt = attempt};
  look_up_authority(ruling);
  ruling.reason = reason;
  co_return co_await record_denial(fiber, ruling);
}

Refusal Gate::refuse_now(Attempt attempt, Reason reason) {
  Ruling ruling{.attempt = std::move(attempt)};
  look_up_authority(ruling);
  ruling.reason = reason;
  return record_denial_now(ruling);
}

net::Task<std::expected<std::string, Refusal>> Gate::identify(net::Fiber& fiber, Attempt& attempt) {
  bool heard = true;
  if (may_be_new(attempt)) heard = co_await catch_up(fiber);
  Ruling ruling{.attempt = attempt};
  look_up_authority(ruling);
  if (!heard && ruling.reason == Reason::token_invalid) ruling.reason = Reason::store_unavailable;
  if (ruling.reason == Reason::allowed && !sources_admit(view(ruling.authority.chain()), attempt.client.address)) {
    ruling.reason = check_standing(view(ruling.authority.chain()), attempt.client.address, ruling.decided_at);
  }
  if (ruling.reason == Reason::allowed) co_return ruling.authority.grants.front()->grant.id;
  co_return std::unexpected(co_await record_denial(fiber, ruling));
}

bool Gate::admit_opening(Permit& permit, const Opening& opening) {
  Ruling ruling{.attempt = permit.attempt()};
  look_up_authority(ruling);
  if (ruling.reason != Reason::allowed) {
    permit.end(ruling.reason);
    return false;
  }
  const Decision decision =
      judge_opening(ruling.authority.policy->policy, view(ruling.authority.chain()), permit.destination(), opening);
  if (decision.allowed()) {
    if (permit.destination().host.address()) permit.opening_ = opening;
    return true;
  }
  ruling.reason = decision.reason;
  ruling.rule = decision.rule;
  refuse_opening(permit, ruling, opening);
  return false;
}

void Gate::refuse_protocol(Permit& permit) {
  Ruling ruling{.attempt = permit.attempt()};
  look_up_authority(ruling);
  ruling.reason = Reason::protocol_mismatch;
  refuse_opening(permit, ruling, Opening{});
}

void Gate::refuse_midway(const Permit& permit, Reason reason) {
  Ruling ruling = permit.ruling_;
  ruling.reason = reason;
  if (reason == Reason::quota_exceeded) {
    const auto sent_too_much = [](const auto& published) { return published->usage->is_overrun(Counter::bytes_up); };
    ruling.limit = std::ranges::any_of(ruling.authority.grants, sent_too_much) ? "max_bytes_up" : "max_bytes_down";
  }
  record_denial_now(ruling);
}

void Gate::refuse_opening(Permit& permit, Ruling& ruling, const Opening& opening) {
  ruling.attempt.tunnel = permit.id();
  ruling.opening = opening;
  ruling.answer = permit.ruling_.answer;
  permit.end(ruling.reason);
  record_denial_now(ruling);
}

net::Task<Refusal> Gate::record_denial(net::Fiber& fiber, Ruling& ruling) {
  if (!services_.log.writable()) co_return unrecorded();
  if (!is_counted(ruling)) {
    Journal::Ticket ticket(fiber);
    journal_.write(ruling, ticket);
    while (ticket.pending()) co_await fiber.woken();
    if (!ticket.written()) co_return unrecorded();
  }
  const Refusal refusal{ruling.reason, ruling.id};
  co_return refusal;
}

Refusal Gate::record_denial_now(Ruling& ruling) {
  if (!is_counted(ruling)) {
    journal_.note(ruling);
    journal_.flush();
  }
  return {ruling.reason, ruling.id};
}

/// Gives the denial its id: a new one, or that of the record which counts it.
bool Gate::is_counted(Ruling& ruling) {
  ruling.id = ids_.next(ruling.decided_at);
  const auto counted_in = tally_.count(ruling, settings_.denials_per_second);
  if (counted_in) {
    ruling.id = *counted_in;
    if (!tally_timer_.running()) tally_timer_.start(loop_, tally_interval);
  }
  // A stolen token that is tried from elsewhere must not write into what its task is shown.
  if (!ruling.authority.grants.empty() && ruling.attempt.destination && ruling.reason != Reason::source_not_allowed) {
    std::string destination = ruling.attempt.destination->text();
    mask_tokens(destination);
    if (ruling.attempt.inspection) destination = ruling.attempt.inspection->without_secrets(std::move(destination));
    ruling.authority.grants.front()->usage->note_denial(destination, ruling.reason, ruling.id.text(),
                                                        ruling.decided_at);
  }
  announce(ruling);
  return counted_in.has_value();
}

void Gate::announce(const Ruling& ruling) {
  statistics_.decisions[static_cast<std::size_t>(ruling.reason)].add();
  if (!services_.on_decision) return;
  const std::optional<Ruling> masked = without_secrets(ruling);
  services_.on_decision(masked ? *masked : ruling);
}

Refusal Gate::unrecorded() {
  statistics_.decisions[static_cast<std::size_t>(Reason::audit_unavailable)].add();
  return {Reason::audit_unavailable, std::nullopt};
}

void Gate::wake() {
  for (const Ruling& counted : tally_.collect()) journal_.note(counted);
}

void Gate::reconfigure(std::unique_ptr<dns::Resolver> resolver) {
  if (resolver) {
    resolver_ = std::move(resolver);
    lookups_.clear();
  }
  upstream_ = settings_.upstream ? std::make_shared<const UpstreamProxy>(*settings_.upstream) : nullptr;
}

void Gate::recheck(Permit& permit) {
  if (!permit.record_) {
    // Its name is still being looked up; `admit` decides again when it is woken.
    if (permit.deciding_ != nullptr) loop_.wake(*std::exchange(permit.deciding_, nullptr));
    open_.schedule(permit, never);
    return;
  }
  const Decision decision = decide_again(permit);
  if (decision.allowed()) {
    open_.schedule(permit, decision.until);
  } else {
    journal_.settle();  // Its own decision may still be waiting, and must come before its end.
    if (permit.due_since_ != net::SteadyTime{})
      statistics_.cut.add(std::chrono::steady_clock::now() - permit.due_since_);
    permit.end(decision.reason);
    permit.holder_->cut(decision.reason);
  }
}

/// Only `reason` and `until` of the result may be used.
Decision Gate::decide_again(const Permit& permit) {
  Ruling ruling{.attempt = permit.attempt()};
  Decision decision = decide_name(ruling);
  if (!decision.allowed()) return decision;
  if (services_.fleet != nullptr && services_.fleet->is_past_grace()) return {.reason = Reason::store_unavailable};
  decision.until = std::min(decision.until, permit.covered_until(ruling.authority, ruling.decided_at));
  if (decision.until <= ruling.decided_at) return {.reason = Reason::rule_expired};
  for (const auto& published : ruling.authority.grants) {
    const Usage& usage = *published->usage;
    if (usage.is_overrun(Counter::bytes_up) || usage.is_overrun(Counter::bytes_down)) {
      return {.reason = Reason::quota_exceeded};
    }
  }
  const Policy& policy = ruling.authority.policy->policy;
  if ((permit.raw_ && !decision.raw) || (decision.inspect && !permit.inspected_)) {
    const bool same_policy = ruling.authority.policy->digest == permit.ruling_.authority.policy->digest;
    return {.reason = same_policy ? Reason::rule_expired : Reason::exceeds_policy};
  }
  const auto chain = ruling.authority.chain();
  // Until one of them has answered, the permit relies on all of its addresses.
  std::span<const Address> relied_on = permit.addresses_;
  if (permit.link_ && permit.link_->address) relied_on = {&*permit.link_->address, 1};
  for (const Address& address : relied_on) {
    const Reason reason = guard(policy, view(chain), permit.destination(), {&address, 1}, machine()).reason;
    if (reason != Reason::allowed) return {.reason = reason};
  }
  if (permit.opening_) {
    const Reason reason = judge_opening(policy, view(chain), permit.destination(), *permit.opening_).reason;
    if (reason != Reason::allowed) return {.reason = reason};
  }
  return decision;
}

}  // namespace hallpass
