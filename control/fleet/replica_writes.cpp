// The part of the replica that sends this node's changes to the database.
#include <algorithm>
#include <iterator>

#include "control/fleet/replica.hpp"

namespace hallpass::control {
namespace {

/// Keeps a statement far shorter than the time for which the database may be silent.
constexpr std::size_t most_in_job = 1024;
/// Each conflict means that another node's change went through, so only a flood on one family comes near this.
constexpr unsigned most_conflicts = 100;

std::unexpected<Objection> unavailable() {
  return std::unexpected(
      Objection{Reason::store_unavailable, "the database cannot be reached, so nothing was changed"});
}

std::unexpected<Objection> unconfirmed() {
  return std::unexpected(Objection{
      Reason::store_unavailable, "the database did not confirm the change; see whether it holds before repeating it"});
}

std::unexpected<Objection> contended() {
  return std::unexpected(Objection{Reason::overloaded, "other nodes keep changing the same grants; try again"});
}

/// Takes from the end, where suspensions and revocations stand before any expiry.
template <class Container>
void move_some(Container& from, Container& to) {
  while (!from.empty() && to.size() < most_in_job) to.insert(from.extract(std::prev(from.end())));
}

}  // namespace

void Replica::hold(const postgres::Hold& held) {
  queued_.holds.try_emplace({held.state, held.grant}, held);
  grants_.schedule_flush();
}

void Replica::keep(Document document) {
  DocumentKey key(document.kind, document.key);
  queued_.documents.insert_or_assign(std::move(key), entry_of(std::move(document)));
  grants_.schedule_flush();
}

void Replica::prune(const std::string& grant) {
  replaced_tokens_.erase(grant);
  queued_.pruned.insert(grant);
  grants_.schedule_flush();
}

void Replica::write(GrantService::DocumentChange change) {
  writes_.push_back(std::move(change));
  grants_.schedule_flush();
}

void Replica::when_stored(std::function<void(bool)> done) {
  if (queued_.empty() && sent_.empty()) return done(true);
  if (unreachable_) return done(false);
  (queued_.empty() ? sent_ : queued_).waiters.push_back(std::move(done));
}

bool Replica::is_unstored(GrantState state, const std::string& grant) const {
  const HoldKey key(state, grant);
  return queued_.holds.contains(key) || sent_.holds.contains(key);
}

bool Replica::is_unstored(const std::string& grant) const {
  return is_unstored(GrantState::revoked, grant) || is_unstored(GrantState::suspended, grant) ||
         is_unstored(GrantState::expired, grant);
}

bool Replica::is_unstored(Document::Kind kind, const std::string& key) const {
  return queued_.documents.contains({kind, key}) || sent_.documents.contains({kind, key});
}

postgres::DocumentEntry Replica::entry_of(Document document) const {
  const std::vector<const Grant*> chain = grants_.lineage(document.grant);
  std::string family = chain.empty() ? document.key : chain.back()->id;
  return {std::move(document), std::move(family)};
}

void Replica::flush() {
  if (unreachable_) {
    for (const auto& waiter : std::exchange(queued_.waiters, {})) waiter(false);
    for (const auto& change : std::exchange(grants_.changes_, {})) change.done(unavailable());
    for (const auto& change : std::exchange(writes_, {})) change.done(unavailable());
    return;
  }
  if (busy_) return;
  const Instant now = services_.clock.now();
  std::optional<postgres::Proposal> proposal = take_changes(now);
  if (!proposal && queued_.empty()) return;
  busy_ = true;
  link_.send({take_upkeep(), std::move(proposal), now});
}

void Replica::refuse_changes() {
  for (const auto& change : std::exchange(sent_changes_, {})) change.done(unconfirmed());
  for (const auto& change : std::exchange(sent_writes_, {})) change.done(unconfirmed());
  unreachable_ = true;
  flush();
}

postgres::Upkeep Replica::take_upkeep() {
  move_some(queued_.holds, sent_.holds);
  move_some(queued_.documents, sent_.documents);
  move_some(queued_.pruned, sent_.pruned);
  if (queued_.empty()) sent_.waiters = std::exchange(queued_.waiters, {});
  postgres::Upkeep upkeep{.pruned = {sent_.pruned.begin(), sent_.pruned.end()}};
  for (const auto& [key, held] : sent_.holds) upkeep.holds.push_back(held);
  for (const auto& [key, entry] : sent_.documents) upkeep.documents.push_back(entry);
  return upkeep;
}

void Replica::settle_upkeep(bool stored) {
  Backlog sent = std::exchange(sent_, {});
  if (!stored) {
    // What was queued meanwhile is newer, and stays.
    queued_.holds.merge(sent.holds);
    queued_.documents.merge(sent.documents);
    queued_.pruned.merge(sent.pruned);
    std::ranges::move(std::exchange(queued_.waiters, {}), std::back_inserter(sent.waiters));
  }
  for (const auto& waiter : sent.waiters) waiter(stored);
}

/// Works the waiting changes out from the state at `applied_`, and notes what they have read.
std::optional<postgres::Proposal> Replica::take_changes(Instant now) {
  postgres::Proposal proposal{.base = applied_};
  GrantService::Staged staged;
  std::vector<GrantService::Change> waiting = std::exchange(grants_.changes_, {});
  if (waiting.size() > most_in_job) {
    std::move(waiting.begin() + most_in_job, waiting.end(), std::back_inserter(grants_.changes_));
    waiting.resize(most_in_job);
  }
  for (GrantService::Change& change : waiting) {
    GrantService::Outcome grant = grants_.work_out(change, staged, now);
    if (!grant) {
      change.done(std::unexpected(std::move(grant.error())));
      continue;
    }
    staged.grants.insert_or_assign(grant->id, *grant);
    const std::string family = grants_.lineage(grant->id, staged).back()->id;
    if (!change.id.empty() || !change.parent.empty()) proposal.reads.push_back(family);
    if (grant->sandbox_address) proposal.reads.push_back(grant->sandbox_address->text());
    for (const Document& document : change.documents) proposal.documents.push_back({document, family});
    std::string actor = change.parent.empty() ? change.actor : grant->issued_by;
    proposal.grants.push_back({std::move(*grant), family, std::string(change.event), std::move(actor)});
    sent_changes_.push_back(std::move(change));
  }
  for (GrantService::DocumentChange& change : std::exchange(writes_, {})) {
    auto document = change.prepare();
    if (!document || !*document) {
      change.done(document ? GrantService::Written() : std::unexpected(std::move(document.error())));
      continue;
    }
    proposal.reads.push_back(proposal.documents.emplace_back(entry_of(std::move(**document))).family);
    sent_writes_.push_back(std::move(change));
  }
  if (sent_changes_.empty() && sent_writes_.empty()) return std::nullopt;
  return proposal;
}

void Replica::settle_changes(Link::Round& round) {
  if (!round.job || !round.job->proposal) return;
  if (round.accepted && !*round.accepted) return retry_changes();
  const std::vector<GrantService::Change> changes = std::exchange(sent_changes_, {});
  const std::vector<GrantService::DocumentChange> writes = std::exchange(sent_writes_, {});
  if (!round.accepted) {
    const std::unexpected<Objection> objection = round.kept ? unconfirmed() : unavailable();
    for (const auto& change : changes) change.done(objection);
    for (const auto& change : writes) change.done(objection);
    return;
  }
  std::vector<postgres::GrantEntry>& entries = round.job->proposal->grants;
  adopt_own(entries);
  for (std::size_t i = 0; i < changes.size(); ++i) {
    changes[i].done(GrantService::Changed{std::move(entries[i].grant), changes[i].token});
  }
  for (const auto& change : writes) change.done({});
}

/// They go to the front, to be worked out again once the news of this round is in force.
void Replica::retry_changes() {
  std::vector<GrantService::Change> again;
  for (GrantService::Change& change : std::exchange(sent_changes_, {})) {
    if (change.event == "resumed" && queued_.holds.contains({GrantState::suspended, change.id})) {
      change.done(std::unexpected(Objection{Reason::grant_suspended, "the grant was suspended again meanwhile"}));
    } else if (++change.conflicts > most_conflicts) {
      change.done(contended());
    } else {
      again.push_back(std::move(change));
    }
  }
  std::ranges::move(grants_.changes_, std::back_inserter(again));
  grants_.changes_ = std::move(again);
  for (GrantService::DocumentChange& change : std::exchange(sent_writes_, {})) {
    if (++change.conflicts > most_conflicts) {
      change.done(contended());
    } else {
      writes_.push_back(std::move(change));
    }
  }
}

}  // namespace hallpass::control
