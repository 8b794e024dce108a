#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "control/fleet/leases.hpp"
#include "control/fleet/link.hpp"
#include "control/grants/grant_service.hpp"

namespace hallpass::control {

/// This node's copy of the state that a fleet shares. It takes the store's place for the grant service: it sends what
/// is decided here to the database, and puts in force what the others have decided. It belongs to the control thread,
/// and never waits for the database there.
class Replica final : public FleetAccess {
 public:
  /// None is called before `start`.
  struct Hooks {
    std::function<void(const postgres::News&)> adopt_documents;
    std::function<void(const std::string& when, std::string detail)> alert;
    std::function<void()> recheck_all;
  };

  Replica(const config::Fleet& settings, postgres::SharedStore& store, GrantService& grants);

  /// Catches up with what has changed since the store was loaded. Call it last before the loop starts.
  void start(Hooks hooks);
  /// Answers the changes that are waiting, once the loop has stopped.
  void refuse_changes();
  /// Stores what is outstanding, once the workers have stopped too. Fails if a revocation or suspension is lost.
  Result<void> finish();

  void catch_up(std::function<void(bool)> done) override { link_.catch_up(std::move(done)); }
  void lease(Want want, std::function<void(Reason)> done) override { leases_.ask(std::move(want), std::move(done)); }

  // What is in force here already, and is stored as soon as the database answers.
  void hold(const postgres::Hold& held);
  void keep(Document document);
  void prune(const std::string& grant);
  void report(std::vector<std::string> spenders) { leases_.report(std::move(spenders)); }
  /// `done` learns whether all of that has been stored, after one attempt at most.
  void when_stored(std::function<void(bool)> done);
  bool is_unstored(const std::string& grant) const;
  bool is_unstored(Document::Kind kind, const std::string& key) const;

  /// How many holds, documents and prunings the database has yet to confirm.
  std::size_t unstored() const { return queued_.size() + sent_.size(); }
  /// The age of what this node knows of the others.
  Time::duration silence() const {
    return std::chrono::steady_clock::now() - (fresh_until_.load() - settings_.max_staleness);
  }

  /// Sends what waits, the grant service's changes included, unless an earlier job is still under way.
  void flush();
  void write(GrantService::DocumentChange change);
  /// Ends these grants here, unless it turns out that another node has extended them.
  void expire(const std::vector<std::string>& grants);
  /// Also revokes the task's grants that this node has yet to hear of.
  void revoke_task(const std::string& task, const std::string& actor, GrantService::Revoked done);
  /// Calls `done` once these grants' Usage has what the other nodes have reported.
  void refresh_spending(std::vector<std::string> grants, std::function<void()> done);

 private:
  class Adoption;
  using Extent = postgres::News::Extent;
  using HoldKey = std::pair<GrantState, std::string>;
  using DocumentKey = std::pair<Document::Kind, std::string>;

  struct Backlog {
    std::map<HoldKey, postgres::Hold> holds;
    std::map<DocumentKey, postgres::DocumentEntry> documents;
    std::set<std::string> pruned;
    std::vector<std::function<void(bool)>> waiters;

    std::size_t size() const { return holds.size() + documents.size() + pruned.size(); }
    bool empty() const { return size() == 0; }
  };
  struct TaskEnd {
    std::string actor;
    Instant at;
  };

  postgres::DocumentEntry entry_of(Document document) const;
  postgres::Upkeep take_upkeep();
  std::optional<postgres::Proposal> take_changes(Instant now);
  void settle_upkeep(bool stored);
  void settle_changes(Link::Round& round);
  void retry_changes();
  bool is_unstored(GrantState state, const std::string& grant) const;

  void receive(Link::Round& round);
  void adopt_own(std::vector<postgres::GrantEntry> entries);
  void adopt(postgres::News& news);
  void finish_task_ends();
  void watch();

  const config::Fleet settings_;
  postgres::SharedStore& store_;
  GrantService& grants_;
  const GrantServices& services_;
  Hooks hooks_;
  postgres::Mark applied_;

  Backlog queued_;
  Backlog sent_;
  std::vector<GrantService::DocumentChange> writes_;
  std::vector<GrantService::DocumentChange> sent_writes_;
  std::vector<GrantService::Change> sent_changes_;
  std::map<std::string, TaskEnd> task_ends_;  ///< Revoked by name while the database did not answer.
  /// So that a database which goes back in time cannot revive a token that a rotation has ended.
  std::unordered_map<std::string, std::vector<TokenHash>> replaced_tokens_;
  bool busy_ = false;
  bool unreachable_ = false;
  bool stale_ = false;
  net::Alarm retry_timer_;
  net::Alarm watch_timer_;

  Leases leases_;
  Link link_;
};

}  // namespace hallpass::control
