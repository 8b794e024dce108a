#include "control/containment/approvals.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "audit/record/json_record.hpp"

namespace hallpass::control {
namespace {

constexpr Duration time_to_answer = std::chrono::minutes(10);
constexpr Duration kept_for = std::chrono::hours(24);
/// More than this, and nobody reads them before approving.
constexpr std::size_t most_rules = 64;
// A root and its descendants share these three, so that delegating does not multiply a task's claim on the operator.
constexpr std::size_t most_pending_of_root = 5;
constexpr std::size_t most_held_of_root = 16;
constexpr std::size_t most_kept_of_root = 50;
constexpr std::size_t most_kept = 10'000;
constexpr std::size_t most_held = 1024;

std::vector<RuleSpec> specs_of(const Wish& wish) {
  std::vector<RuleSpec> specs;
  specs.reserve(wish.allow.size());
  for (const std::string& rule : wish.allow) specs.push_back({.text = rule, .ttl = wish.ttl});
  return specs;
}

Approval decided(Approval approval, ApprovalState state, std::string actor, Instant now) {
  approval.state = state;
  approval.decided_by = std::move(actor);
  approval.decided_at = now;
  if (approval.held) approval.held->arguments.reset();
  return approval;
}

}  // namespace

Approvals::Approvals(const GrantServices& services, GrantService& grants, Webhook& webhook, std::string node)
    : services_(services), grants_(grants), webhook_(webhook), node_(std::move(node)) {}

Result<void> Approvals::restore(const Document& document) {
  Result<Approval> approval = Approval::from(document);
  if (!approval) return std::unexpected(std::move(approval.error()));
  add(std::move(*approval));
  return {};
}

void Approvals::adopt(const Document& document) {
  const auto known = by_id_.find(document.key);
  Result<Approval> stored = Approval::from(document);
  if (known == by_id_.end()) {
    if (stored) add(std::move(*stored));
  } else if (!stored) {
    drop(known->second);
  } else {
    take_over(known->second, std::move(*stored));
  }
}

void Approvals::take_over(Position position, Approval stored) {
  Approval& own = all_.at(position);
  const bool is_settled = stored.state != ApprovalState::pending;
  const bool use_is_lost = own.held && own.held->used_at && !stored.held->used_at;
  if (use_is_lost || (!is_settled && !pending_.contains(position))) return grants_.replica().keep(own.document());
  if (is_settled) {
    if (own.held) stored.held->on_record = own.held->on_record && own.state == stored.state;
    if (own.held) stored.held->arguments.reset();
    pending_.erase(position);
    own = std::move(stored);
    on_settled_(own.id);
  } else if (own.held) {
    own.held->client_left = own.held->client_left || stored.held->client_left;
    if (!own.held->arguments) own.held->arguments = std::move(stored.held->arguments);
  }
}

void Approvals::tick() {
  const Instant now = services_.clock.now();
  for (const Position position : std::vector(pending_.begin(), pending_.end())) expire_if_due(position, now);
  for (auto oldest = all_.begin(); oldest != all_.end() && now - oldest->second.requested_at > kept_for;) {
    const auto& [position, approval] = *oldest++;
    if (!is_needed(position, now) && now - approval.decided_at > kept_for) forget(position);
  }
}

bool Approvals::is_needed(Position position, Instant now) const {
  const Approval& approval = all_.at(position);
  return pending_.contains(position) || approval.stands_at(now) || approval.is_usable(now);
}

void Approvals::ask(const std::string& grant, const std::optional<TokenHash>& token, Wish wish, Done done) {
  const auto asked = std::make_shared<Approval>();
  auto work_out = [this, asked, grant, token, wish = std::move(wish)](Draft& commit) -> Written {
    Outcome approval = prepare(grant, token, wish);
    if (!approval) return std::unexpected(std::move(approval.error()));
    *asked = std::move(*approval);
    if (!by_id_.contains(asked->id)) commit.add(asked->document());
    return {};
  };
  auto then = [this, asked, done = std::move(done)](const Written& written) {
    if (!written) return done(std::unexpected(written.error()));
    if (!by_id_.contains(asked->id)) {
      add(*asked);
      record("requested", *asked);
    }
    done(*asked);
  };
  grants_.replica().submit({std::move(work_out), std::move(then)});
}

/// A new request, or the same one that is pending.
Approvals::Outcome Approvals::prepare(const std::string& grant, const std::optional<TokenHash>& token, Wish wish) {
  if (const auto known = grants_.find(grant); known && token && *token != known->grant.token_hash) {
    return object(Reason::token_invalid, "the token has been replaced; use the new one");
  }
  Outcome approval = draft(grant, std::move(wish));
  if (!approval) return approval;
  for (const Approval* earlier : of_grant(grant, approval->root)) {
    const bool same =
        !earlier->held && earlier->wish.allow == approval->wish.allow && earlier->wish.ttl == approval->wish.ttl;
    if (same && earlier->state == ApprovalState::pending) return *earlier;
  }
  if (auto room = make_room(approval->root, false); !room) return std::unexpected(std::move(room.error()));
  if (!services_.log.writable()) return object(Reason::audit_unavailable, "the audit log cannot be written; try later");
  return approval;
}

/// What could never be approved is refused here, before it costs the operator's attention.
Approvals::Outcome Approvals::draft(const std::string& grant, Wish wish) const {
  const Instant now = services_.clock.now();
  const std::vector<const Grant*> chain = grants_.lineage(grant);
  if (chain.empty()) return std::unexpected(grants_.why_gone(grant, now));
  const Policy& policy = services_.registry.policy()->policy;
  if (const Reason hold = hold_on(policy, chain, now); hold != Reason::allowed) {
    return object(hold, std::string(info(hold).sentence));
  }
  if (wish.ttl > policy.max_ttl) {
    return object(Reason::exceeds_policy,
                  "ttl is over policy.max_ttl: ask for at most " + format_duration(policy.max_ttl));
  }
  const auto too_many =
      object(Reason::bad_request, fmt::format("ask for at most {} rules, presets expanded", most_rules));
  if (wish.allow.size() > most_rules) return too_many;
  Grant bare = *chain.front();
  bare.allow = {};
  const auto widened = with_rules(bare, specs_of(wish), policy, grants_.catalog(), now, Chain(chain).subspan(1));
  if (!widened) return std::unexpected(widened.error());
  if (widened->allow.rules().size() > most_rules) return too_many;
  if (widened->allow.empty()) return object(Reason::bad_request, "the presets hold no rule; name a host");
  wish.allow.clear();
  for (const TimedRule& timed : widened->allow.rules()) {
    std::string& text = wish.allow.emplace_back(timed.rule.text());
    mask_tokens(text);
    if (text != timed.rule.text()) return object(Reason::bad_request, "a rule holds a token; name a host");
  }
  return Approval{.id = ids_.next("a_", now),
                  .grant = grant,
                  .task = bare.task,
                  .root = chain.back()->id,
                  .root_task = chain.back()->task,
                  .wish = std::move(wish),
                  .requested_at = now,
                  .expires_at = now + time_to_answer};
}

Reason Approvals::hold_on_grant(const std::string& grant, Instant now) const {
  const std::vector<const Grant*> chain = grants_.lineage(grant);
  return chain.empty() ? grants_.why_gone(grant, now).reason : hold_on(services_.registry.policy()->policy, chain, now);
}

Written Approvals::make_room(const std::string& root, bool held) {
  const Instant now = services_.clock.now();
  const auto is_rival = [&](Position position) {
    return pending_.contains(position) && all_.at(position).held.has_value() == held;
  };
  const auto is_spare = [&](Position position) { return !is_needed(position, now); };
  const auto full = object(Reason::overloaded, "too many requests are waiting; try later");
  if (const auto own = by_root_.find(root); own != by_root_.end()) {
    const std::size_t most = held ? most_held_of_root : most_pending_of_root;
    if (std::cmp_greater_equal(std::ranges::count_if(own->second, is_rival), most)) {
      return object(held ? Reason::rate_limited : Reason::quota_exceeded,
                    fmt::format("{} requests of this task are waiting; wait for an answer", most));
    }
    const auto spare = std::ranges::find_if(own->second, is_spare);
    if (own->second.size() >= most_kept_of_root && spare != own->second.end()) forget(*spare);
  }
  if (held && std::cmp_greater_equal(std::ranges::count_if(pending_, is_rival), most_held)) return full;
  if (all_.size() < most_kept) return {};
  const auto oldest = std::ranges::find_if(all_, [&](const auto& entry) { return is_spare(entry.first); });
  if (oldest == all_.end()) return full;
  forget(oldest->first);
  return {};
}

std::expected<std::string, Reason> Approvals::hold(const Question& question, Duration timeout) {
  const Instant now = services_.clock.now();
  if (const Reason held_by = hold_on_grant(question.grant, now); held_by != Reason::allowed) {
    return std::unexpected(held_by);
  }
  const std::vector<const Grant*> chain = grants_.lineage(question.grant);
  if (const Written room = make_room(chain.back()->id, true); !room) return std::unexpected(room.error().reason);
  const Approval asked{
      .id = ids_.next("a_", now),
      .grant = question.grant,
      .task = chain.front()->task,
      .root = chain.back()->id,
      .root_task = chain.back()->task,
      .wish = {.allow = question.rules, .ttl = Duration::zero()},
      .requested_at = now,
      .expires_at = now + timeout,
      .held = Approval::Held{.request = question.request, .node = node_, .arguments = to_json(question.arguments)}};
  Document document = asked.document();
  // It is recorded as it begins and as it ends.
  grants_.find(asked.root)->charge_log(2 * document.body.size(), now);
  grants_.replica().keep(std::move(document));
  add(asked);
  record("requested", asked);
  return asked.id;
}

Approval* Approvals::held_by_id(const std::string& id) {
  const auto found = by_id_.find(id);
  return found != by_id_.end() && all_.at(found->second).held ? &all_.at(found->second) : nullptr;
}

void Approvals::note_client_left(const std::string& id) {
  Approval* approval = held_by_id(id);
  if (approval == nullptr || std::exchange(approval->held->client_left, true)) return;
  if (check_open(by_id_.at(id))) grants_.replica().keep(approval->document());
}

void Approvals::withdraw(const std::string& id, Reason cause) {
  if (held_by_id(id) != nullptr && check_open(by_id_.at(id))) expire(by_id_.at(id), cause, services_.clock.now());
}

void Approvals::withdraw_own() {
  for (const Position position : std::vector(pending_.begin(), pending_.end())) {
    const Approval& approval = all_.at(position);
    if (approval.held && approval.held->node == node_) withdraw(std::string(approval.id), Reason::shutdown);
  }
}

void Approvals::use(const std::string& id, std::function<void(const Written&)> done) {
  const auto used_at = std::make_shared<Instant>();
  auto work_out = [this, id, used_at](Draft& commit) -> Written {
    const Approval* approval = held_by_id(id);
    if (approval == nullptr || !approval->is_usable(commit.now())) return object(Reason::rule_expired, "it is used up");
    Approval used = *approval;
    used.held->used_at = *used_at = commit.now();
    commit.add(used.document());
    return {};
  };
  auto then = [this, id, used_at, done = std::move(done)](const Written& written) {
    if (Approval* approval = held_by_id(id); approval != nullptr && written) approval->held->used_at = *used_at;
    done(written);
  };
  grants_.replica().submit({std::move(work_out), std::move(then)});
}

void Approvals::put_on_record(const std::string& id) {
  Approval* approval = held_by_id(id);
  if (approval == nullptr || approval->state == ApprovalState::pending) return;
  if (!std::exchange(approval->held->on_record, true)) record(name(approval->state), *approval);
}

const Approval* Approvals::standing_for(const std::string& grant, const std::string& root,
                                        const std::vector<std::string>& rules) const {
  const auto family = by_root_.find(root);
  if (family == by_root_.end() || rules.empty()) return nullptr;
  const Instant now = services_.clock.now();
  for (const Position position : family->second) {
    const Approval& approval = all_.at(position);
    const auto is_approved = [&](const std::string& rule) { return std::ranges::count(approval.wish.allow, rule) > 0; };
    if (approval.stands_at(now) && approval.grant == grant && std::ranges::all_of(rules, is_approved)) return &approval;
  }
  return nullptr;
}

void Approvals::approve(const std::string& id, const std::string& actor, std::optional<Duration> span, Done done) {
  const Position position = by_id_.at(id);
  if (auto open = check_open(position); !open) return done(std::unexpected(std::move(open.error())));
  const Instant now = services_.clock.now();
  const Policy& policy = services_.registry.policy()->policy;
  Approval approved = decided(all_.at(position), ApprovalState::approved, actor, now);
  if (approved.held && !span) return store_answer(position, approved, std::move(done));
  if (span > policy.max_ttl) {
    return done(object(Reason::exceeds_policy,
                       "that is over policy.max_ttl: approve for at most " + format_duration(policy.max_ttl)));
  }
  if (approved.wish.allow.empty()) {
    return done(object(Reason::bad_request, "no few rules cover just this request, so it can only be approved once"));
  }
  approved.wish.ttl = span.value_or(approved.wish.ttl);
  // The approval itself answers for its time, since `ask` beats an allow rule. So it also serves a grant that cannot
  // have the rule, because an ancestor lacks it and asks.
  if (const std::vector<const Grant*> chain = grants_.lineage(approved.grant);
      approved.held && !chain.empty() &&
      !with_rules(*chain.front(), specs_of(approved.wish), policy, grants_.catalog(), now, Chain(chain).subspan(1))) {
    return store_answer(position, approved, std::move(done));
  }
  committing_.insert(position);
  auto then = [this, position, approved, done = std::move(done)](const auto& added) {
    conclude(position, approved, added ? Written() : std::unexpected(added.error()), done);
  };
  // One commit holds the rules and the answer, so no crash lets a request be approved twice.
  grants_.add_rules(approved.grant, specs_of(approved.wish), actor, std::move(then), {approved.document()},
                    [this, id] { return check_pending(id); });
}

void Approvals::reject(const std::string& id, const std::string& actor, Done done) {
  const Position position = by_id_.at(id);
  if (auto open = check_open(position); !open) return done(std::unexpected(std::move(open.error())));
  store_answer(position, decided(all_.at(position), ApprovalState::rejected, actor, services_.clock.now()),
               std::move(done));
}

/// Another node may be answering too, and only the database can say which answer came first.
void Approvals::store_answer(Position position, const Approval& answered, Done done) {
  committing_.insert(position);
  auto work_out = [this, answered](Draft& commit) {
    Written pending = check_pending(answered.id);
    if (pending) commit.add(answered.document());
    return pending;
  };
  auto then = [this, position, answered, done = std::move(done)](const Written& written) {
    conclude(position, answered, written, done);
  };
  grants_.replica().submit({std::move(work_out), std::move(then)});
}

void Approvals::conclude(Position position, const Approval& answered, const Written& stored, const Done& done) {
  committing_.erase(position);
  if (!stored) return done(std::unexpected(stored.error()));
  if (by_id_.contains(answered.id)) settle(by_id_.at(answered.id), answered);
  done(answered);
}

Written Approvals::check_open(Position position) const {
  const std::string& id = all_.at(position).id;
  if (!committing_.contains(position)) return check_pending(id);
  return object(Reason::rule_expired, fmt::format("request {} is being answered, and cannot be answered again", id));
}

Written Approvals::check_pending(const std::string& id) const {
  const auto found = by_id_.find(id);
  const ApprovalState state = found == by_id_.end() ? ApprovalState::expired : all_.at(found->second).state;
  if (state == ApprovalState::pending) return {};
  return object(Reason::rule_expired, fmt::format("request {} is {}, and cannot be answered again", id, name(state)));
}

const Approval* Approvals::find(const std::string& id) {
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return nullptr;
  expire_if_due(found->second, services_.clock.now());
  return &all_.at(found->second);
}

Approvals::Page Approvals::list(const ApprovalQuery& query) {
  tick();
  Page page;
  Position last = query.after;
  for (auto entry = all_.upper_bound(query.after); entry != all_.end() && !page.next; ++entry) {
    const Approval& approval = entry->second;
    if (query.state && approval.state != *query.state) continue;
    if (!query.task.empty() && approval.task != query.task && approval.root_task != query.task) continue;
    if (page.items.size() == query.limit) {
      page.next = last;
    } else {
      page.items.push_back(&approval);
      last = entry->first;
    }
  }
  return page;
}

std::vector<const Approval*> Approvals::of_grant(const std::string& grant, const std::string& root) {
  std::vector<const Approval*> found;
  const auto family = by_root_.find(root);
  if (family == by_root_.end()) return found;
  for (const Position position : family->second) {
    expire_if_due(position, services_.clock.now());
    if (const Approval& approval = all_.at(position); approval.grant == grant) found.push_back(&approval);
  }
  return found;
}

void Approvals::add(Approval approval) {
  Position position = list_position(approval.requested_at, approval.id);
  while (all_.contains(position)) ++position;
  by_id_[approval.id] = position;
  by_root_[approval.root].insert(position);
  if (approval.state == ApprovalState::pending) pending_.insert(position);
  all_.emplace(position, std::move(approval));
}

void Approvals::forget(Position position) {
  const Approval& approval = all_.at(position);
  grants_.replica().keep(
      {.kind = approval.held ? Document::Kind::held_request : Document::Kind::approval, .key = approval.id});
  drop(position);
}

void Approvals::drop(Position position) {
  pending_.erase(position);
  const auto entry = all_.extract(position);
  const Approval& approval = entry.mapped();
  by_id_.erase(approval.id);
  on_settled_(approval.id);
  std::set<Position>& family = by_root_[approval.root];
  family.erase(position);
  if (family.empty()) by_root_.erase(approval.root);
}

/// A wish also ends with its grant. A held request ends with any hold on that, and once an approval for a time covers
/// it.
void Approvals::expire_if_due(Position position, Instant now) {
  if (!pending_.contains(position) || committing_.contains(position)) return;
  const Approval& approval = all_.at(position);
  if (approval.held) {
    if (const Reason cause = hold_on_grant(approval.grant, now); cause != Reason::allowed) {
      return expire(position, cause, now);
    }
    if (standing_for(approval.grant, approval.root, approval.wish.allow) != nullptr) {
      return expire(position, Reason::allowed, now);
    }
  }
  const auto known = grants_.find(approval.grant);
  if (now < approval.expires_at && known && !has_ended(known->grant.state_at(now))) return;
  expire(position, Reason::approval_timeout, now);
}

void Approvals::expire(Position position, Reason cause, Instant now) {
  const Approval& approval = all_.at(position);
  Approval expired = decided(approval, ApprovalState::expired, "hallpass", std::min(now, approval.expires_at));
  if (expired.held) expired.held->cause = cause;
  grants_.replica().keep(expired.document());
  settle(position, std::move(expired));
}

void Approvals::settle(Position position, Approval settled) {
  record(name(settled.state), settled);
  if (settled.held) settled.held->on_record = true;
  pending_.erase(position);
  on_settled_(settled.id);
  all_.at(position) = std::move(settled);
}

void Approvals::record(std::string_view event, const Approval& approval) {
  const bool pending = approval.state == ApprovalState::pending;
  boost::json::object fields{{"event", event}};
  for (const auto& field : approval.view()) fields.insert(field);
  fields["waited_ms"] = pending ? 0 : (approval.decided_at - approval.requested_at).count();
  services_.log.enter(audit::make_record("approval", fields));
  if (pending) webhook_.send("approval.requested", approval.view_for_approver());
}

}  // namespace hallpass::control
