#pragma once

#include <expected>
#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "control/credentials/environment.hpp"
#include "control/grants/grant_index.hpp"
#include "grants/issue.hpp"
#include "proxy/gate/registry.hpp"
#include "proxy/net/alarm.hpp"
#include "store/store.hpp"

namespace hallpass::control {

class Replica;

/// What the grant service is lent. All of it must outlive the service.
struct GrantServices {
  net::Loop& loop;
  Store& store;
  Registry& registry;
  audit::Log& log;
  const Clock& clock;
  std::function<void(std::vector<std::string>)> recheck;  ///< Proxy::recheck
};

inline std::unexpected<Objection> object(Reason reason, std::string detail) {
  return std::unexpected(Objection{reason, std::move(detail)});
}

/// `allowed`, or what keeps the first grant of the chain from reaching anything.
Reason hold_on(const Policy& policy, Chain chain, Instant now);

/// The life of every grant, on the control thread.
///
/// A change that may widen access is stored, then recorded, then published; all that arrive in one turn of the loop
/// share a commit. An end or a suspension is recorded and published at once and stored afterwards, however long
/// that takes. In a fleet, the Replica does the storing, and answers come in a later turn.
class GrantService {
 public:
  struct Changed {
    Grant grant;
    std::string token;  ///< Set by `create`, `delegate` and `rotate`.
  };
  using Done = std::function<void(std::expected<Changed, Objection>)>;
  /// Gets the grants that this call ended. They have ended even if they are not `durable` yet.
  using Revoked = std::function<void(const std::vector<std::string>& ids, bool durable)>;

  using Written = std::expected<void, Objection>;
  /// A document that takes effect only once it is stored.
  struct DocumentChange {
    /// Works it out from the present state; nothing if there is nothing to store. In a fleet it is called again
    /// whenever another node's change has come between.
    std::function<std::expected<std::optional<Document>, Objection>()> prepare;
    std::function<void(Written)> done;
    unsigned conflicts = 0;
  };

  struct Page {
    std::vector<std::shared_ptr<const PublishedGrant>> grants;
    std::optional<std::uint64_t> next;
  };

  explicit GrantService(GrantServices services);

  void configure(Catalog catalog, Duration keep_ended);
  /// Publishes a stored grant. `settled` is the store's high-water time.
  void restore(Grant grant, Instant settled);
  /// Starts to expire and prune.
  void start();
  /// Stores what is outstanding, once the loop has stopped. Fails if a revocation or suspension could not be stored.
  Result<void> finish();
  /// Carries out the changes that are waiting, for a caller that needs them before the loop has started.
  void commit_now() { commit_changes(); }

  void create(GrantSpec spec, std::string actor, Done done, std::vector<Document> documents = {});
  /// Issues a child of `parent`, if that is still live, and still has `token`, when the child is committed.
  void delegate(std::string parent, std::optional<TokenHash> token, GrantSpec spec, Done done);
  /// `documents` are stored in the same commit, if `still_wanted` has no objection by then.
  void add_rules(std::string id, std::vector<RuleSpec> rules, std::string actor, Done done,
                 std::vector<Document> documents = {}, std::function<Written()> still_wanted = {});
  void extend(std::string id, Duration ttl, std::string actor, Done done);
  void rotate(std::string id, std::string actor, Done done);
  void revoke(const std::string& id, const std::string& actor, Revoked done);
  void revoke_task(const std::string& task, const std::string& actor, Revoked done);
  /// Holds at once, as a revocation does. Descendants keep their own state, and are held through their chain.
  void suspend(const std::string& id, const std::string& actor, Revoked done);
  void resume(std::string id, std::string actor, Done done, std::vector<Document> documents = {});

  /// Has the open connections of a grant and its descendants decided again.
  void recheck(const std::string& id) const { services_.recheck(index_.with_descendants({id})); }
  /// Stores spending and documents now. All commits pass through here, so that `store_writable` knows of each.
  /// It is not for a fleet.
  bool save(Commit commit);
  void write(DocumentChange change);
  /// Null unless this server is one node of many.
  Replica* fleet() const { return fleet_; }

  std::shared_ptr<const PublishedGrant> find(const std::string& id) const { return services_.registry.grant(id); }
  /// The grant at the top of `id`'s delegation and all below it, live or ended, the oldest first.
  std::vector<std::shared_ptr<const PublishedGrant>> family(const std::string& id) const;
  /// The grant, then its ancestors, until the next change. Empty if any of them is missing.
  std::vector<const Grant*> lineage(const std::string& id) const;
  const Catalog& catalog() const { return catalog_; }
  const Outfitter& outfitter() const { return outfitter_; }
  void set_outfitter(Outfitter outfitter) { outfitter_ = std::move(outfitter); }
  bool knows_task(const std::string& task) const;
  Page list(const ListQuery& query);
  const audit::Log& log() const { return services_.log; }
  /// False from a failed commit until the next that succeeds.
  bool store_writable() const { return store_writable_; }

 private:
  friend class Replica;
  using Outcome = std::expected<Grant, Objection>;

  /// A change is worked out only as its group is committed, from the grant as it is by then. So it builds on earlier
  /// changes of its group, and cannot undo a revocation that overtook it.
  struct Change {
    std::string_view event;
    std::string id;  ///< Empty for a new grant.
    std::string actor;
    std::string token;  ///< If set, it becomes the grant's.
    std::function<Outcome(const Grant& before, Chain ancestors, const Policy& policy, Instant now)> apply;
    Done done;
    std::string parent;  ///< For a new grant that is delegated.
    std::vector<Document> documents;
    unsigned conflicts = 0;  ///< With other nodes' changes.
  };
  /// What the earlier changes of a group have made.
  struct Staged {
    std::unordered_map<std::string, Grant> grants;
    std::unordered_map<std::string, std::size_t> new_children;     ///< By parent.
    std::unordered_map<std::string, std::size_t> new_descendants;  ///< By root.
  };

  void submit(Change change);
  const Grant* latest(const std::string& id, const Staged& staged) const;
  std::vector<const Grant*> lineage(const std::string& id, const Staged& staged) const;
  std::expected<void, Objection> make_room(const Grant& child, Chain ancestors, Staged& staged) const;
  Outcome work_out(const Change& change, Staged& staged, Instant now) const;
  void commit_changes();

  std::vector<std::string> live_of(const std::string& task) const;
  std::vector<std::string> end_families(const std::vector<std::string>& roots, const std::string& actor);
  void answer_when_stored(std::vector<std::string> ids, Revoked done);
  std::vector<std::string> end(const std::vector<std::string>& ids, GrantState state, std::string_view actor);
  void save_ends();

  void tick();
  void set_timer(Instant now);
  bool expire(Instant now);
  bool prune(Instant now);

  void schedule_flush();
  bool store(const Commit& commit);
  void publish(std::vector<Grant> grants, const audit::Batch& records, Instant now);

  GrantServices services_;
  Replica* fleet_ = nullptr;
  Catalog catalog_;
  Outfitter outfitter_;
  Duration keep_ended_{};
  GrantIndex index_;
  net::Alarm timer_;
  Instant timer_due_ = never;

  std::vector<Change> changes_;
  std::unordered_set<std::string>
      unsaved_;  ///< Grants that have ended, are suspended or were pruned, as the store has yet to learn.
  bool time_unsaved_ = false;
  std::vector<std::pair<std::vector<std::string>, Revoked>> revocations_;
  bool flush_scheduled_ = false;
  bool store_writable_ = true;
};

}  // namespace hallpass::control
