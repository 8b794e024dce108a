#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "store/changes.hpp"

namespace hallpass::control {

/// What is in force here already, until the store has confirmed it.
class Outbox {
 public:
  using Waiter = std::function<void(bool stored)>;

  void add(const store::Hold& hold) { queued_.holds.try_emplace({hold.state, hold.grant}, hold); }
  void add(store::DocumentEntry entry);
  void prune(const std::string& grant) { queued_.pruned.insert(grant); }
  /// Asks for a write even if nothing else is to be written, which raises the store's high-water time.
  void touch() { queued_.touched = true; }
  /// `done` learns whether all that has been added so far is stored, after one attempt at most.
  void when_stored(Waiter done);

  /// The most urgent part of what waits, if anything does. `settle` must follow.
  std::optional<store::Upkeep> take();
  /// What was not stored waits again.
  void settle(bool stored);
  /// Tells the waiters so, and keeps what they waited for.
  void give_up_waiting();
  /// Forgets the waiters, and takes back what was taken. There is then something to take, if only the time.
  void abandon();

  bool has(GrantState state, const std::string& grant) const;
  bool has(Document::Kind kind, const std::string& key) const;
  std::size_t size() const { return queued_.size() + sent_.size(); }
  /// The revoked and the suspended among its grants.
  std::vector<std::string> held() const;
  /// Whether it has a revocation, a suspension or a lockdown.
  bool restrains() const { return queued_.restrains() || sent_.restrains(); }

 private:
  struct Backlog {
    /// From the end, so suspensions and revocations stand before any expiry.
    std::map<std::pair<GrantState, std::string>, store::Hold, std::greater<>> holds;
    std::map<std::pair<Document::Kind, std::string>, store::DocumentEntry> documents;  ///< The lockdown is first.
    std::set<std::string> pruned;
    bool touched = false;
    std::vector<Waiter> waiters;

    std::size_t size() const { return holds.size() + documents.size() + pruned.size(); }
    bool restrains() const;
  };

  Backlog queued_;
  Backlog sent_;
};

}  // namespace hallpass::control
