#include "control/grants/grant_service.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "audit/record/records.hpp"
#include "control/fleet/replica.hpp"

namespace hallpass::control {
namespace {

/// Timers do not follow the time of day when it jumps, so the clock is read this often.
constexpr Duration tick_interval = std::chrono::milliseconds(250);
/// Housekeeping goes in steps of this many grants, so that a revocation never waits long behind it.
constexpr std::size_t sweep_size = 512;
constexpr std::size_t max_waiting_changes = 4096;
constexpr std::size_t max_rules_in_page = 100'000;
constexpr std::string_view own_actor = "hallpass";

void append(audit::Batch& batch, const audit::Batch& more) {
  batch.text += more.text;
  batch.count += more.count;
}

/// Another live grant with the sandbox address of `grant`, published or `staged`. It is valid until the next change.
const Grant* rival_for_address(const Grant& grant, const std::unordered_map<std::string, Grant>& staged,
                               const Registry& registry, Instant now) {
  if (!grant.sandbox_address) return nullptr;
  const auto holder = registry.holder_of(*grant.sandbox_address, now);
  if (holder && holder->grant.id != grant.id) return &holder->grant;
  for (const auto& [id, other] : staged) {
    if (other.sandbox_address == grant.sandbox_address && id != grant.id) return &other;
  }
  return nullptr;
}

}  // namespace

GrantService::GrantService(GrantServices services) : services_(std::move(services)), timer_(services_.loop) {}

void GrantService::configure(Catalog catalog, Duration keep_ended) {
  catalog_ = std::move(catalog);
  keep_ended_ = keep_ended;
}

void GrantService::restore(Grant grant, Instant settled) {
  index_.put(grant, settled);
  services_.registry.publish(std::move(grant), std::nullopt);
}

void GrantService::start() {
  services_.loop.post([this] { tick(); });
}

Result<void> GrantService::finish() {
  if (fleet_ != nullptr) {
    fleet_->refuse_changes();
    return {};
  }
  commit_changes();
  time_unsaved_ = true;
  save_ends();
  std::string lost;
  for (const std::string& id : unsaved_) {
    const auto known = find(id);
    if (known && (known->grant.state == GrantState::revoked || known->grant.state == GrantState::suspended))
      lost += " " + id;
  }
  if (lost.empty()) return {};
  return std::unexpected("these suspensions and revocations could not be stored; repeat them after the next start:" +
                         lost);
}

void GrantService::create(GrantSpec spec, std::string actor, Done done, std::vector<Document> documents) {
  auto apply = [this, spec = std::move(spec), actor](const Grant&, Chain, const Policy& policy, Instant now) {
    Outcome grant = draft_grant(spec, policy, catalog_, now);
    if (grant) {
      grant->id = new_grant_id(now);
      grant->issued_by = actor;
    }
    return grant;
  };
  submit({"created", {}, std::move(actor), new_token(), std::move(apply), std::move(done), {}, std::move(documents)});
}

void GrantService::add_rules(std::string id, std::vector<RuleSpec> rules, std::string actor, Done done,
                             std::vector<Document> documents, std::function<Written()> still_wanted) {
  auto apply = [this, rules = std::move(rules), still_wanted = std::move(still_wanted)](
                   const Grant& before, Chain ancestors, const Policy& policy, Instant now) -> Outcome {
    if (Written wanted = still_wanted ? still_wanted() : Written(); !wanted) {
      return std::unexpected(std::move(wanted.error()));
    }
    return with_rules(before, rules, policy, catalog_, now, ancestors);
  };
  submit({"amended", std::move(id), std::move(actor), {}, std::move(apply), std::move(done), {}, std::move(documents)});
}

void GrantService::extend(std::string id, Duration ttl, std::string actor, Done done) {
  auto apply = [ttl](const Grant& before, Chain ancestors, const Policy& policy, Instant now) {
    return extended(before, ttl, policy, now, ancestors);
  };
  submit({"extended", std::move(id), std::move(actor), {}, apply, std::move(done)});
}

void GrantService::rotate(std::string id, std::string actor, Done done) {
  auto apply = [](const Grant& before, Chain, const Policy&, Instant) { return Outcome(before); };
  submit({"rotated", std::move(id), std::move(actor), new_token(), apply, std::move(done)});
}

void GrantService::submit(Change change) {
  if (changes_.size() >= max_waiting_changes) {
    change.done(object(Reason::overloaded, "too many changes are waiting; try again"));
    return;
  }
  changes_.push_back(std::move(change));
  schedule_flush();
}

GrantService::Outcome GrantService::work_out(const Change& change, Staged& staged, Instant now) const {
  Grant before;
  if (!change.id.empty()) {
    const Grant* known = latest(change.id, staged);
    if (known == nullptr)
      return object(Reason::grant_expired, fmt::format("grant {} has ended and was pruned", change.id));
    before = *known;
    if (const GrantState state = before.state_at(now); has_ended(state)) {
      return object(state == GrantState::revoked ? Reason::grant_revoked : Reason::grant_expired,
                    fmt::format("grant {} is {} and cannot be changed; create a new one", change.id, name(state)));
    }
  }
  const std::string& parent = change.id.empty() ? change.parent : before.parent;
  const std::vector<const Grant*> ancestors = lineage(parent, staged);
  if (!parent.empty() && ancestors.empty()) {
    return object(Reason::grant_expired, "a grant of this delegation has ended and was pruned");
  }
  Outcome after = change.apply(before, ancestors, services_.registry.policy()->policy, now);
  if (!after) return after;
  if (!services_.log.writable()) {
    return object(Reason::audit_unavailable, "the audit log cannot be written, so nothing was changed; check its disk");
  }
  if (const Grant* holder = rival_for_address(*after, staged.grants, services_.registry, now)) {
    return object(Reason::address_in_use, fmt::format("grant {} of task {} has the address {}; revoke it first",
                                                      holder->id, holder->task, after->sandbox_address->text()));
  }
  if (!change.parent.empty()) {
    if (auto room = make_room(*after, ancestors, staged); !room) return std::unexpected(std::move(room.error()));
  }
  if (!change.token.empty()) after->token_hash = hash_token(change.token);
  return after;
}

void GrantService::commit_changes() {
  Commit commit{.time = services_.clock.now()};
  Staged staged;
  std::vector<Change> accepted;
  for (Change& change : std::exchange(changes_, {})) {
    Outcome grant = work_out(change, staged, commit.time);
    if (!grant) {
      change.done(std::unexpected(std::move(grant.error())));
      continue;
    }
    if (!change.parent.empty()) change.actor = grant->issued_by;
    staged.grants.insert_or_assign(grant->id, *grant);
    commit.put.push_back(std::move(*grant));
    std::ranges::move(change.documents, std::back_inserter(commit.documents));
    accepted.push_back(std::move(change));
  }
  if (accepted.empty()) return;
  if (!store(commit)) {
    for (const Change& change : accepted) {
      change.done(object(Reason::store_unavailable, "the store cannot be written, so nothing was changed"));
    }
    return;
  }

  audit::Batch records;
  std::vector<std::string> in_use;
  for (std::size_t i = 0; i < accepted.size(); ++i) {
    append(records, audit::grant_record(accepted[i].event, commit.put[i], accepted[i].actor));
    if (!accepted[i].id.empty()) in_use.push_back(accepted[i].id);
  }
  publish(commit.put, records, commit.time);
  if (!in_use.empty()) services_.recheck(index_.with_descendants(in_use));
  for (std::size_t i = 0; i < accepted.size(); ++i) {
    accepted[i].done(Changed{std::move(commit.put[i]), std::move(accepted[i].token)});
  }
  if (index_.next_lapse() < timer_due_) set_timer(services_.clock.now());
}

void GrantService::revoke(const std::string& id, const std::string& actor, Revoked done) {
  // Also one that has expired here, since another node may have extended it.
  if (fleet_ != nullptr) fleet_->hold({id, GrantState::revoked, services_.clock.now(), actor});
  answer_when_stored(end_families({id}, actor), std::move(done));
}

void GrantService::revoke_task(const std::string& task, const std::string& actor, Revoked done) {
  // To the index, no name means every task.
  if (task.empty()) return answer_when_stored({}, std::move(done));
  if (fleet_ != nullptr) return fleet_->revoke_task(task, actor, std::move(done));
  answer_when_stored(end_families(live_of(task), actor), std::move(done));
}

/// Without a name, of every task.
std::vector<std::string> GrantService::live_of(const std::string& task) const {
  std::vector<std::string> live;
  for (const GrantState state : {GrantState::active, GrantState::suspended}) {
    for (auto& listed : index_.list({.task = task, .state = state, .limit = SIZE_MAX})) {
      live.push_back(std::move(listed.id));
    }
  }
  return live;
}

std::vector<std::string> GrantService::end_families(const std::vector<std::string>& roots, const std::string& actor) {
  return end(index_.with_descendants(roots), GrantState::revoked, actor);
}

/// A repeated call ends nothing but still waits, because the first may not have been stored.
void GrantService::answer_when_stored(std::vector<std::string> ids, Revoked done) {
  if (fleet_ != nullptr) {
    return fleet_->when_stored([ids = std::move(ids), done = std::move(done)](bool stored) { done(ids, stored); });
  }
  revocations_.emplace_back(std::move(ids), std::move(done));
  schedule_flush();
}

/// Returns those of `ids` that had not ended before.
std::vector<std::string> GrantService::end(const std::vector<std::string>& ids, GrantState state,
                                           std::string_view actor) {
  const Instant now = services_.clock.now();
  std::vector<Grant> grants;
  std::vector<std::string> ended;
  audit::Batch records;
  for (const std::string& id : ids) {
    const auto known = find(id);
    if (!known || has_ended(known->grant.state)) continue;
    Grant& grant = grants.emplace_back(known->grant);
    grant.state = state;
    grant.ended_at = std::min(now, grant.expires_at);
    append(records, audit::grant_record(name(state), grant, actor));
    ended.push_back(id);
    if (fleet_ != nullptr) {
      fleet_->hold({id, state, now, std::string(actor)});
    } else {
      unsaved_.insert(id);
    }
  }
  if (ended.empty()) return ended;
  publish(std::move(grants), records, now);
  services_.recheck(ended);
  return ended;
}

void GrantService::save_ends() {
  if (fleet_ != nullptr) return;
  if (!unsaved_.empty() || time_unsaved_) {
    Commit commit{.time = services_.clock.now()};
    // While the store is failing, an empty commit finds that out without the cost of the whole backlog.
    if (store_writable_ || store(commit)) {
      for (const std::string& id : unsaved_) {
        if (const auto known = find(id)) {
          commit.put.push_back(known->grant);
        } else {
          commit.remove.push_back(id);
        }
      }
      if (store(commit)) unsaved_ = std::unordered_set<std::string>();
    }
  }
  for (const auto& [ids, done] : std::exchange(revocations_, {})) done(ids, unsaved_.empty());
}

bool GrantService::knows_task(const std::string& task) const {
  return !task.empty() && !index_.list({.task = task, .limit = 1}).empty();
}

GrantService::Page GrantService::list(const ListQuery& query) {
  const Instant now = services_.clock.now();
  expire(now);
  ListQuery one_more = query;
  ++one_more.limit;

  Page page;
  std::size_t seen = 0;
  std::size_t rules = 0;
  std::uint64_t position = query.after;
  for (const GrantIndex::Listed& listed : index_.list(one_more)) {
    if (seen++ == query.limit || rules > max_rules_in_page) {
      page.next = position;
      break;
    }
    position = listed.position;
    auto known = find(listed.id);
    if (query.state && known->grant.state_at(now) != *query.state) continue;
    rules += known->grant.allow.rules().size() + known->grant.deny.rules().size();
    page.grants.push_back(std::move(known));
  }
  return page;
}

void GrantService::tick() {
  const Instant now = services_.clock.now();
  const bool more_lapsed = expire(now);
  const bool more_to_prune = prune(now);
  save_ends();
  if (more_lapsed || more_to_prune) {
    timer_due_ = now;
    timer_.after(Duration::zero(), [this] { tick(); });
  } else {
    set_timer(services_.clock.now());
  }
}

void GrantService::set_timer(Instant now) {
  timer_due_ = std::clamp(index_.next_lapse(), now, now + tick_interval);
  timer_.after(timer_due_ - now, [this] { tick(); });
}

/// Returns whether more may be due.
bool GrantService::expire(Instant now) {
  const std::vector<std::string> lapsed = index_.lapsed_by(now, sweep_size);
  if (lapsed.empty()) return false;
  std::vector<std::string> expired;
  std::vector<std::string> narrowed;
  for (const std::string& id : lapsed) {
    const auto known = find(id);
    if (known->grant.expires_at <= now) {
      expired.push_back(id);
    } else {
      index_.put(known->grant, now);
      narrowed.push_back(id);
    }
  }
  if (fleet_ != nullptr) {
    fleet_->expire(expired);
  } else {
    end(index_.with_descendants(expired), GrantState::expired, own_actor);
  }
  if (!narrowed.empty()) services_.recheck(index_.with_descendants(narrowed));
  // Only the stored time keeps a lapsed rule from coming back after a restart with the clock set back.
  time_unsaved_ = true;
  schedule_flush();
  return lapsed.size() == sweep_size;
}

/// Returns whether more may be due.
bool GrantService::prune(Instant now) {
  // A revocation that is not stored yet must stay in sight.
  if (!store_writable_) return false;
  const std::vector<std::string> old = index_.ended_by(now - keep_ended_, sweep_size);
  bool any = fleet_ == nullptr;
  for (const std::string& id : old) {
    if (fleet_ != nullptr ? fleet_->is_unstored(id) : unsaved_.contains(id)) continue;
    index_.remove(id);
    services_.registry.forget(id);
    if (fleet_ != nullptr) {
      fleet_->prune(id);
    } else {
      unsaved_.insert(id);
    }
    any = true;
  }
  return any && old.size() == sweep_size;
}

void GrantService::schedule_flush() {
  if (std::exchange(flush_scheduled_, true)) return;
  services_.loop.post([this] {
    flush_scheduled_ = false;
    if (fleet_ != nullptr) return fleet_->flush();
    // Apart, so that a change too large for the disk cannot take a revocation down with it.
    save_ends();
    commit_changes();
  });
}

bool GrantService::save(Commit commit) {
  commit.time = services_.clock.now();
  return store(commit);
}

void GrantService::write(DocumentChange change) {
  if (fleet_ != nullptr) return fleet_->write(std::move(change));
  auto document = change.prepare();
  if (!document) return change.done(std::unexpected(std::move(document.error())));
  if (*document && !save({.documents = {std::move(**document)}})) {
    return change.done(object(Reason::store_unavailable, "the store cannot be written, so nothing was changed"));
  }
  change.done({});
}

bool GrantService::store(const Commit& commit) {
  const Result<void> stored = services_.store.commit(commit);
  if (!stored && store_writable_) {
    spdlog::error("{}; revocations hold and are stored later, other changes are refused", stored.error());
  }
  if (stored && !store_writable_) spdlog::info("the store is writable again");
  store_writable_ = stored.has_value();
  // After a failure this makes every tick try again.
  time_unsaved_ = !store_writable_;
  return store_writable_;
}

/// `records` holds one record for each grant.
void GrantService::publish(std::vector<Grant> grants, const audit::Batch& records, Instant now) {
  std::uint64_t seq = services_.log.enter(records);
  for (Grant& grant : grants) {
    index_.put(grant, now);
    services_.registry.publish(std::move(grant), seq++);
  }
}

}  // namespace hallpass::control
