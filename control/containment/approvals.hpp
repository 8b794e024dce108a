#pragma once

#include <expected>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "control/alerts/webhook.hpp"
#include "control/containment/approval.hpp"
#include "control/grants/grant_service.hpp"

namespace hallpass::control {

struct ApprovalQuery {
  std::optional<ApprovalState> state;
  std::string task;  ///< That of the grant or of its root. Empty: every task.
  std::uint64_t after = 0;
  std::size_t limit = 100;
};

/// What waits for an operator, a task's wish for rules or a held request, and the answers.
/// It belongs to the control thread.
class Approvals {
 public:
  /// A request that is no longer pending is objected to with `rule_expired`.
  using Outcome = std::expected<Approval, Objection>;
  using Done = std::function<void(const Outcome&)>;

  struct Page {
    std::vector<const Approval*> items;
    std::optional<std::uint64_t> next;
  };

  Approvals(const GrantServices& services, GrantService& grants, Webhook& webhook, std::string node);

  /// `tell` must not call back. It also learns of one that was used or is forgotten.
  void on_settled(std::function<void(const std::string& id)> tell) { on_settled_ = std::move(tell); }

  Result<void> restore(const Document& document);
  /// Takes up what a node of the fleet has stored. That node has recorded it.
  void adopt(const Document& document);
  /// Expires requests and forgets old ones. Call it once a second.
  void tick();

  /// Asking for the same again gives the request that is pending.
  void ask(const std::string& grant, const std::optional<TokenHash>& token, Wish wish, Done done);
  /// `id` must be one that `find` has just found.
  void approve(const std::string& id, const std::string& actor, std::optional<Duration> span, Done done);
  void reject(const std::string& id, const std::string& actor, Done done);

  // For held requests. An `id` that is unknown, or in another state than the call is for, is passed over.
  /// Gives the id of a new question, or why there is none.
  std::expected<std::string, Reason> hold(const Question& question, Duration timeout);
  void note_client_left(const std::string& id);
  void withdraw(const std::string& id, Reason cause);
  /// Withdraws all that was asked at this node, whose requests end with the server.
  void withdraw_own();
  /// Stores that an approval for one request is used up, or objects with `rule_expired` if it is not usable.
  void use(const std::string& id, std::function<void(const Written&)> done);
  /// Enters how it was settled in this node's log, unless that has it.
  void put_on_record(const std::string& id);

  std::size_t pending_count() const { return pending_.size(); }

  // What these point to lasts until the next call.
  /// An approval for a time that has all of `rules`.
  const Approval* standing_for(const std::string& grant, const std::string& root,
                               const std::vector<std::string>& rules) const;
  const Approval* find(const std::string& id);
  Page list(const ApprovalQuery& query);
  /// One grant's requests, the oldest first.
  std::vector<const Approval*> of_grant(const std::string& grant, const std::string& root);

 private:
  /// Rises with the time of the request, so that a cursor outlives a restart.
  using Position = std::uint64_t;

  Outcome prepare(const std::string& grant, const std::optional<TokenHash>& token, Wish wish);
  Written check_pending(const std::string& id) const;
  void conclude(Position position, const Approval& answered, const Written& stored, const Done& done);
  void store_answer(Position position, const Approval& answered, Done done);
  Outcome draft(const std::string& grant, Wish wish) const;
  Reason hold_on_grant(const std::string& grant, Instant now) const;
  Written make_room(const std::string& root, bool held);
  bool is_needed(Position position, Instant now) const;
  Approval* held_by_id(const std::string& id);
  void take_over(Position position, Approval stored);
  Written check_open(Position position) const;
  void add(Approval approval);
  void forget(Position position);
  void drop(Position position);
  void expire_if_due(Position position, Instant now);
  void expire(Position position, Reason cause, Instant now);
  void settle(Position position, Approval settled);
  void record(std::string_view event, const Approval& approval);

  const GrantServices& services_;
  GrantService& grants_;
  Webhook& webhook_;
  const std::string node_;
  std::function<void(const std::string&)> on_settled_ = [](const std::string&) {};
  mutable OrderedIds ids_;
  std::map<Position, Approval> all_;
  std::unordered_map<std::string, Position> by_id_;
  std::unordered_map<std::string, std::set<Position>> by_root_;
  std::set<Position> pending_;
  std::set<Position> committing_;  ///< Pending, and being answered.
};

}  // namespace hallpass::control
