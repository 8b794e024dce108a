#include "proxy/gate/gate.hpp"

#include <algorithm>

#include "grants/action_rules.hpp"
#include "grants/host_ports.hpp"
#include "proxy/gate/lacking.hpp"
#include "proxy/gate/log_pacing.hpp"
#include "proxy/gate/room.hpp"
#include "proxy/inspect/inspection.hpp"
#include "proxy/net/fibers.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass {
namespace {

constexpr auto tally_interval = std::chrono::seconds(1);

/// Lends a small vector of grants as a Chain.
Chain view(const boost::container::small_vector<const Grant*, 4>& grants) { return {grants.data(), grants.size()}; }

/// Whether the request passes whatever it does, and no deny rule names the verb.
bool may_use_all(const Policy& policy, Chain chain, const Evidence& evidence, Verb verb) {
  const Reading foreign{.tried = Protocols().set()};
  Request request = evidence.request();
  request.reading = &foreign;
  const ActionRules rules(policy, chain, request);
  const auto names_verb = [&](const RuleSet& deny) {
    return std::ranges::any_of(rules.of(deny),
                               [&](const TimedRule* timed) { return timed->rule.action()->verb == verb; });
  };
  return !names_verb(policy.deny) && std::ranges::none_of(chain, names_verb, &Grant::deny) &&
         decide(policy, chain, request, evidence.now).allowed();
}

/// Only a request that goes out over verified TLS gets any, and no TRACE, which asks to have its fields sent back
/// (RFC 9110 section 9.3.8).
void choose_secrets(Ruling& ruling) {
  const Attempt& attempt = ruling.attempt;
  if (!attempt.tls || !attempt.inspection || attempt.method == "TRACE") return;
  ruling.secrets = attempt.inspection->choose(ruling.authority.grants.front()->grant.secrets, *attempt.destination,
                                              attempt.asked_for);
}

/// Judges under the ruling's authority, and notes the outcome there.
template <class... SoFar>
Verdict pronounce(Ruling& ruling, const Evidence& evidence, const SoFar&... so_far) {
  Verdict verdict = judge(ruling.authority.policy->policy, view(ruling.authority.chain()), evidence, so_far...);
  ruling.reason = verdict.decision.reason;
  ruling.rule = verdict.decision.rule;
  // What is unlisted and put to an operator is not also reported.
  const auto asks_if_unlisted = [](const auto& published) { return published->grant.unlisted == Unlisted::ask; };
  const bool is_asked = (verdict.decision.asks || verdict.decision.deferred) &&
                        std::ranges::any_of(ruling.authority.grants, asks_if_unlisted);
  ruling.would_deny = is_asked ? Reason::allowed : verdict.decision.would_deny;
  return verdict;
}

bool sources_admit(Chain chain, const Address& client) {
  return std::ranges::all_of(chain, [&](const Grant* grant) {
    return grant->sources.empty() ||
           std::ranges::any_of(grant->sources, [&](const Network& source) { return source.contains(client); });
  });
}

/// Whether a limit may lift once idle connections have been closed, or transfers have ended.
bool is_lack_of_room(std::string_view limit) {
  return limit == "memory" || limit == "descriptors" || limit == "max_connections";
}

}  // namespace

Gate::Gate(net::Loop& loop, const Services& services, const ProxySettings& settings, DenialTally& tally,
           MachineView machine, std::unique_ptr<dns::Resolver> resolver)
    : loop_(loop),
      services_(services),
      settings_(settings),
      tally_(tally),
      machine_(std::move(machine)),
      resolver_(std::move(resolver)),
      journal_(loop, services.log),
      open_(loop, services.clock, [this](Permit& permit) { recheck(permit); }) {
  reconfigure(nullptr);
}

Gate::~Gate() { Gate::wake(); }

net::Task<Admission> Gate::admit(net::Fiber& fiber, PermitHolder& holder, Attempt& attempt, Examiner* request) {
  if (!services_.log.writable()) co_return std::unexpected(unrecorded());
  attempt.model_api = settings_.is_model_api(attempt.destination->host.text());
  bool heard = true;
  if (may_be_new(attempt)) heard = co_await catch_up(fiber);

  std::unique_ptr<Permit> permit = draft(holder, attempt);
  Evidence evidence = attempt.evidence();
  evidence.objection = permit->attempt().objection;
  evidence.freshness = freshness(heard);
  Verdict verdict = judge_afresh(permit->ruling_, evidence);
  bool may_wait_for_room = true;
  if (must_wait_for_log(permit->ruling_)) {
    co_await wait_for_log(fiber, permit->ruling_);
    evidence.freshness = freshness(heard);
    verdict = judge_afresh(permit->ruling_, evidence);
  }
  for (Shortfall shortfall; verdict.needs != Need::nothing;) {
    if (verdict.needs == Need::reading || verdict.needs == Need::approval) {
      co_await learn_more(fiber, holder, attempt, verdict, permit, request);
      permit = draft(holder, attempt);
      evidence.objection = permit->attempt().objection;
      evidence.reading = attempt.reading.get();
      evidence.approval = attempt.approval;
      evidence.limits.reset();
      evidence.lookup.reset();
      evidence.freshness = freshness(heard);
      verdict = judge_afresh(permit->ruling_, evidence);
      continue;
    }
    const bool found = verdict.needs == Need::limits ? take_limits(*permit, verdict.decision, shortfall, evidence)
                                                     : find_addresses(*permit, evidence);
    // After a wait it is judged afresh: the record must rest on what holds now.
    if (found && may_wait_for_room && is_lack_of_room(permit->ruling_.limit)) {
      const Authority authority = permit->ruling_.authority;
      const std::string_view limit = permit->ruling_.limit;
      permit.reset();
      const bool had_room = co_await await_room(fiber, authority, limit, *services_.capacity);
      // Another worker's request may take the memory first.
      may_wait_for_room = had_room && limit == "memory";
      permit = draft(holder, attempt);
      evidence.limits.reset();
      evidence.freshness = freshness(heard);
      verdict = judge_afresh(permit->ruling_, evidence);
    } else if (found) {
      verdict = pronounce(permit->ruling_, evidence, verdict.decision);
    } else if (verdict.needs == Need::limits) {
      permit.reset();
      const Reason outcome = co_await await_lease(fiber, attempt, *shortfall.wanted);
      shortfall.learn(outcome);
      permit = draft(holder, attempt);
      evidence.freshness = freshness(heard);
      verdict = judge_afresh(permit->ruling_, evidence);
    } else {
      dns::SharedAnswer answer = co_await resolve(fiber, *permit);
      Ruling fresh{.attempt = attempt};
      evidence.freshness = freshness(true);
      verdict = judge_afresh(fresh, evidence);
      if (verdict.refuses()) {
        permit.reset();
        co_return std::unexpected(co_await record_denial(fiber, fresh));
      }
      fresh.answer = std::move(answer);
      fresh.upstream = permit->ruling_.upstream;
      permit->ruling_ = std::move(fresh);
      follow(*permit, verdict.decision);
    }
  }
  Ruling& ruling = permit->ruling_;
  ruling.machine = std::move(verdict.relied_on);
  if (!verdict.allows()) {
    Ruling denial = ruling;
    permit.reset();
    co_return std::unexpected(co_await record_denial(fiber, denial));
  }

  permit->addresses_ = std::move(verdict.passed);
  choose_secrets(ruling);
  ruling.id = ids_.next(ruling.decided_at);
  Journal::Ticket& ticket = permit->record_.emplace(fiber);
  journal_.write(ruling, ticket);
  while (ticket.pending()) co_await fiber.woken();
  if (!ticket.written()) co_return std::unexpected(unrecorded());
  announce(ruling);
  co_return std::move(permit);
}

/// Gives up the drafted permit, and gets the attempt the reading or the approval that it needs, or an objection.
net::Task<bool> Gate::learn_more(net::Fiber& fiber, PermitHolder& holder, Attempt& attempt, const Verdict& verdict,
                                 std::unique_ptr<Permit>& drafted, Examiner* request) {
  const Ruling ruling = std::exchange(drafted, nullptr)->ruling_;
  if (verdict.needs == Need::reading) co_return co_await request->read(verdict.decision.to_read);
  if (request != nullptr && (!attempt.reading || attempt.reading->body_sha256.empty())) {
    // It is judged again before anybody is asked, since its body may have taken a while.
    co_return co_await request->digest();
  }
  co_return co_await await_approval(fiber, holder, attempt, ruling, request);
}

/// Calls `ask` as `judge` would be called now. Without a grant, the answer is an empty one.
template <class Ask>
auto Gate::consult(const Attempt& attempt, const Ask& ask) const {
  const Authority authority = attempt.credential ? services_.registry.by_token(*attempt.credential) : Authority();
  const auto chain = authority.chain();
  Evidence evidence = attempt.evidence();
  evidence.now = services_.clock.now();
  using Answer = decltype(ask(authority.policy->policy, view(chain), evidence));
  return chain.empty() ? Answer() : ask(authority.policy->policy, view(chain), evidence);
}

bool Gate::stands(const Attempt& attempt) const {
  return consult(attempt, [](const Policy& policy, Chain chain, const Evidence& evidence) {
    return !policy.lockdown && check_standing(chain, evidence.client, evidence.now) == Reason::allowed;
  });
}

bool Gate::may_use(const Attempt& attempt, Verb verb, std::string_view name) const {
  return consult(attempt, [&](const Policy& policy, Chain chain, const Evidence& evidence) {
    if (name.empty()) return may_use_all(policy, chain, evidence, verb);
    return hallpass::may_use(policy, chain, evidence, verb, name);
  });
}

Explanation Gate::explain(const Attempt& attempt) const { return consult(attempt, explain_actions); }

Decision Gate::foresee(const Attempt& attempt) const {
  Ruling ruling{.attempt = attempt};
  Evidence evidence = attempt.evidence();
  evidence.model_api = settings_.is_model_api(attempt.destination->host.text());
  Decision decision = judge_afresh(ruling, evidence).decision;
  decision.rule = nullptr;
  return decision;
}

std::expected<std::string, Reason> Gate::admit_query(Attempt attempt) {
  if (!services_.log.writable()) return std::unexpected(unrecorded().reason);
  Ruling ruling{.attempt = std::move(attempt)};
  Evidence evidence = ruling.attempt.evidence();
  evidence.freshness = freshness(true);
  if (judge_afresh(ruling, evidence).allows()) return ruling.authority.grants.front()->grant.id;
  return std::unexpected(record_denial_now(ruling).reason);
}

/// Whether another node may have issued the attempt's token a moment ago.
bool Gate::may_be_new(const Attempt& attempt) const {
  return services_.fleet != nullptr && attempt.credential && !services_.registry.knows(*attempt.credential);
}

/// False if the database did not answer, so that an unknown token cannot be called invalid.
net::Task<bool> Gate::catch_up(net::Fiber& fiber) {
  return net::posted_back<bool>(fiber, [this](auto heard) { services_.fleet->catch_up(std::move(heard)); });
}

/// `heard` is false if the database was asked about the token and did not answer.
Freshness Gate::freshness(bool heard) const {
  if (services_.fleet != nullptr && services_.fleet->is_stale()) return Freshness::stale;
  return heard ? Freshness::current : Freshness::behind;
}

std::unique_ptr<Permit> Gate::draft(PermitHolder& holder, const Attempt& attempt) {
  std::unique_ptr<Permit> permit(new Permit(books_, holder));
  Attempt& own = permit->ruling_.attempt = attempt;
  if (!own.inspection) own.inspection = settings_.inspection;
  // The look-up of such a host would alone carry the secret out.
  if (own.inspection && own.inspection->is_in(own.destination->host.text())) own.objection = Reason::secret_in_request;
  return permit;
}

/// False if it lacks credit, which `shortfall` then names.
bool Gate::take_limits(Permit& permit, const Decision& so_far, Shortfall& shortfall, Evidence& evidence) {
  permit.raw_ = so_far.raw;
  permit.inspected_ = so_far.inspect;
  const Reason taken = permit.take_limits(shortfall);
  if (shortfall.wanted) return false;
  evidence.limits = taken;
  if (taken == Reason::allowed) {
    // Before the first wait, so that no revocation can slip past.
    open_.add(permit);
    follow(permit, so_far);
  }
  return true;
}

/// No re-check reaches a request that holds no permit, so while the store is slow it looks for itself.
net::Task<Reason> Gate::await_lease(net::Fiber& fiber, const Attempt& attempt, const Want& want) {
  constexpr Duration look_interval{50};
  if (services_.store_hangs()) co_return Reason::store_unavailable;
  net::Delivery<Reason> outcome(fiber);
  services_.lease(want, outcome.posting_callback());
  net::Timer timer(fiber);
  while (!outcome.value()) {
    if (timer.expired() && services_.store_hangs()) co_return Reason::store_unavailable;
    if (timer.expired() && !foresee(attempt).allowed()) co_return Reason::allowed;
    if (!timer.running()) timer.start(loop_, look_interval);
    co_await fiber.woken();
  }
  co_return *outcome.value();
}

/// Holds a permit that is still being decided to the latest decision.
void Gate::follow(Permit& permit, const Decision& decision) {
  const Ruling& ruling = permit.ruling_;
  permit.raw_ = permit.raw_ && decision.raw;
  permit.inspected_ = permit.inspected_ || decision.inspect;
  permit.deferred_ = decision.deferred;
  open_.schedule(permit, std::min(decision.until, permit.covered_until(ruling.authority, ruling.decided_at)));
}

void Gate::look_up_authority(Ruling& ruling) const {
  if (!ruling.attempt.inspection) ruling.attempt.inspection = settings_.inspection;
  const Credential& credential = ruling.attempt.credential;
  ruling.authority =
      credential ? services_.registry.by_token(*credential) : Authority{.policy = services_.registry.policy()};
  ruling.decided_at = services_.clock.now();
}

Verdict Gate::judge_afresh(Ruling& ruling, Evidence& evidence) const {
  look_up_authority(ruling);
  evidence.now = ruling.decided_at;
  return pronounce(ruling, evidence);
}

/// False if the name must first be resolved, for which the grant's family then has room.
bool Gate::find_addresses(Permit& permit, Evidence& evidence) {
  Ruling& ruling = permit.ruling_;
  if (!ruling.answer) choose_route(ruling);
  if (ruling.answer) {
    evidence.lookup = Lookup{ruling.answer->reason, ruling.answer->addresses, &machine_.current()};
    return true;
  }
  if (lookups_.begin(ruling.authority.grants.back()->grant.id, permit.destination().host.text())) return false;
  evidence.limits = permit.refuse_for(Reason::rate_limited, "pending_lookups");
  return true;
}

/// Sets the upstream proxy, if one is to be used, and the answer, if no look-up is needed.
void Gate::choose_route(Ruling& ruling) {
  static const auto left_to_upstream = std::make_shared<const dns::Answer>();
  const auto& [host, port] = *ruling.attempt.destination;
  static const auto own_loopback = std::make_shared<const dns::Answer>(
      dns::Answer{.addresses = {loopback_addresses().begin(), loopback_addresses().end()}});
  // RFC 6761 section 6.3: neither a DNS server nor an upstream proxy has a say in what this machine is.
  if (host == localhost()) {
    ruling.answer = own_loopback;
    return;
  }
  const bool is_here = host.address() && std::ranges::count(loopback_addresses(), *host.address()) > 0;
  ruling.upstream = upstream_ && !is_here && upstream_->except.find(host, port).rule == nullptr ? upstream_ : nullptr;
  const bool send_name = ruling.upstream && ruling.upstream->send_name && !host.address();
  ruling.answer = send_name ? left_to_upstream : resolver_->cached(host);
}

net::Task<dns::SharedAnswer> Gate::resolve_upstream(net::Fiber& fiber, const Permit& permit) {
  std::shared_ptr<dns::OperatorName> name = upstream_name_;
  // A reload came after the permit.
  if (permit.upstream() != upstream_)
    name = dns::OperatorName::create(loop_, permit.upstream()->proxy.host, settings_.dns);
  co_return co_await name->resolve(fiber);
}

net::Task<bool> Gate::await_turn(net::Fiber& fiber, const Permit& permit) {
  return handshakes_.pass(fiber, permit.ruling_.authority.grants.back()->grant.id);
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

net::Task<Refusal> Gate::refuse(net::Fiber& fiber, Attempt& attempt, Reason reason) {
  Ruling ruling{.attempt = attempt, .reason = reason};
  look_up_authority(ruling);
  co_return co_await record_denial(fiber, ruling);
}

Refusal Gate::refuse_now(Attempt attempt, Reason reason) {
  Ruling ruling{.attempt = std::move(attempt), .reason = reason};
  look_up_authority(ruling);
  return record_denial_now(ruling);
}

net::Task<std::expected<std::string, Refusal>> Gate::identify(net::Fiber& fiber, Attempt& attempt) {
  bool heard = true;
  if (may_be_new(attempt)) heard = co_await catch_up(fiber);
  Ruling ruling{.attempt = attempt};
  look_up_authority(ruling);
  const auto chain = ruling.authority.chain();
  if (chain.empty()) {
    const Reason credential = attempt.credential ? Reason::allowed : attempt.credential.error();
    ruling.reason = judge_stranger(credential, heard ? Freshness::current : Freshness::behind);
  } else if (sources_admit(view(chain), attempt.client.address)) {
    co_return chain.front()->id;
  } else {
    ruling.reason = check_standing(view(chain), attempt.client.address, ruling.decided_at);
  }
  co_return std::unexpected(co_await record_denial(fiber, ruling));
}

Authority Gate::authority_for(const TokenHash& token, const Address& client) const {
  Authority authority = services_.registry.by_token(token);
  if (!sources_admit(view(authority.chain()), client)) authority.grants.clear();
  return authority;
}

bool Gate::admit_opening(Permit& permit, const Opening& opening) {
  Ruling ruling{.attempt = permit.attempt()};
  look_up_authority(ruling);
  if (ruling.authority.grants.empty()) {
    permit.end(Reason::token_invalid);
    return false;
  }
  // The permit stands for the steps before this one, and the re-check keeps it true.
  Evidence evidence = permit.attempt().evidence();
  evidence.now = ruling.decided_at;
  evidence.limits = Reason::allowed;
  evidence.lookup.emplace();
  evidence.opening = &opening;
  const Decision so_far{.reason = Reason::allowed, .raw = permit.raw_, .inspect = permit.inspected_};
  if (pronounce(ruling, evidence, so_far).allows()) {
    if (permit.destination().host.address()) permit.opening_ = std::make_unique<const Opening>(opening);
    return true;
  }
  ruling.attempt.tunnel = permit.id();
  ruling.opening = opening;
  ruling.answer = permit.ruling_.answer;
  permit.end(ruling.reason);
  record_denial_now(ruling);
  return false;
}

void Gate::refuse_midway(const Permit& permit, Reason reason) {
  Ruling ruling = permit.ruling_;
  ruling.reason = reason;
  if (reason == Reason::quota_exceeded) {
    const auto sent_too_much = [](const auto& published) { return published->usage->is_overrun(Counter::bytes_up); };
    ruling.limit = std::ranges::any_of(ruling.authority.grants, sent_too_much) ? "max_bytes_up" : "max_bytes_down";
  } else {
    ruling.attempt.objection = reason;
  }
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
    ruling.authority.grants.front()->usage->note_denial(destination, ruling.reason, ruling.id.text(), ruling.decided_at,
                                                        lacking_rules(ruling));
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
  upstream_name_ = upstream_ ? dns::OperatorName::create(loop_, upstream_->proxy.host, settings_.dns) : nullptr;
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
    if (permit.due_since_ != net::SteadyTime{})
      statistics_.cut.add(std::chrono::steady_clock::now() - permit.due_since_);
    permit.end(decision.reason);
    permit.holder_->cut(decision.reason);
  }
}

/// Only `reason` and `until` of the result may be used.
Decision Gate::decide_again(const Permit& permit) {
  Ruling ruling{.attempt = permit.attempt()};
  look_up_authority(ruling);
  const Authority& authority = ruling.authority;
  Evidence evidence = permit.attempt().evidence();
  evidence.now = ruling.decided_at;
  evidence.held = Held{.raw = permit.raw_,
                       .inspected = permit.inspected_,
                       .same_policy = authority.policy->digest == permit.ruling_.authority.policy->digest,
                       .past_grace = services_.fleet != nullptr && services_.fleet->is_past_grace(),
                       .paid_until = permit.covered_until(authority, evidence.now)};
  const bool overrun = std::ranges::any_of(authority.grants, [](const auto& published) {
    return published->usage->is_overrun(Counter::bytes_up) || published->usage->is_overrun(Counter::bytes_down);
  });
  evidence.limits = overrun ? Reason::quota_exceeded : Reason::allowed;
  // Until one of them has answered, the permit relies on all of its addresses.
  Lookup& lookup = evidence.lookup.emplace(Lookup{.addresses = permit.addresses_, .machine = &machine_.current()});
  if (permit.link_ && permit.link_->address) lookup.addresses = {&*permit.link_->address, 1};
  evidence.opening = permit.opening_.get();
  return pronounce(ruling, evidence).decision;
}

}  // namespace hallpass
