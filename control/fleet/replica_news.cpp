// The part of the replica that puts stored versions in force, without ever undoing what this node knows has ended.
#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <unordered_set>

#include "audit/record/records.hpp"
#include "control/fleet/replica.hpp"

namespace hallpass::control {
namespace {

constexpr const char* own_actor = "hallpass";

/// Compares all that can change in a grant's life.
bool is_same_version(const Grant& one, const Grant& other) {
  const auto same_rule = [](const TimedRule& a, const TimedRule& b) {
    return a.expires_at == b.expires_at && a.max_uses == b.max_uses && a.rule.text() == b.rule.text();
  };
  return one.state == other.state && one.token_hash == other.token_hash && one.expires_at == other.expires_at &&
         std::ranges::equal(one.allow.rules(), other.allow.rules(), same_rule);
}

}  // namespace

/// Versions that are recorded with one write and then published.
class Replica::Adoption {
 public:
  explicit Adoption(Replica& replica, Extent extent = Extent::changes)
      : replica_(replica), grants_(replica.grants_), extent_(extent), now_(replica.services_.clock.now()) {}

  /// An entry without a node is this node's own change.
  void offer(postgres::GrantEntry entry) {
    Grant& grant = entry.grant;
    const Grant* known = current(grant.id);
    if (known != nullptr && has_ended(known->state) && !supersedes_end(*known, grant)) return;
    if (known != nullptr && revives_token(*known, grant)) {
      ++undone_;
      return end(*known, GrantState::revoked);
    }
    if (!has_ended(grant.state)) apply_holds(entry, known);
    if (known == nullptr || entry.node.empty() || !is_same_version(*known, grant)) add(std::move(entry));
  }

  /// Ends a live grant here, and has that stored.
  void end(Grant grant, GrantState state) {
    grant.state = state;
    grant.ended_at = std::min(now_, grant.expires_at);
    replica_.hold({grant.id, state, now_, own_actor});
    // Every node sees a grant expire, and only those that have it on record need to say so.
    const bool quiet = state == GrantState::expired && !is_on_record(grant.id);
    add({std::move(grant), {}, std::string(name(state)), own_actor}, quiet);
  }

  void end_if_live(const std::string& id) {
    if (const Grant* known = current(id); known != nullptr && !has_ended(known->state))
      end(*known, GrantState::revoked);
  }

  void publish() {
    const GrantServices& services = replica_.services_;
    std::uint64_t seq = records_.empty() ? 0 : services.log.enter(records_);
    std::vector<std::string> in_use;
    for (auto& [grant, recorded] : versions_) {
      if (grants_.find(grant.id)) in_use.push_back(grant.id);
      grants_.index_.put(grant, now_);
      services.registry.publish(std::move(grant), recorded ? std::optional(seq++) : std::nullopt);
    }
    if (!in_use.empty()) services.recheck(grants_.index_.with_descendants(in_use));
  }

  /// How many revocations, rotations and suspensions the database has lost.
  std::size_t undone() const { return undone_; }

 private:
  const Grant* current(const std::string& id) const {
    if (const auto newer = latest_.find(id); newer != latest_.end()) return newer->second;
    const auto known = grants_.find(id);
    return known ? &known->grant : nullptr;
  }

  bool is_on_record(const std::string& id) const {
    const auto known = grants_.find(id);
    return known && known->is_recorded();
  }

  /// Only an expiry gives way: this node may have missed an extension that was made in time.
  bool supersedes_end(const Grant& known, const Grant& stored) {
    if (has_ended(stored.state)) return known.state == GrantState::expired && stored.state == GrantState::revoked;
    if (replica_.is_unstored(GrantState::revoked, known.id)) return false;
    if (known.state == GrantState::expired && stored.expires_at > known.expires_at) return true;
    if (known.state == GrantState::revoked) ++undone_;
    replica_.hold({known.id, known.state, now_, own_actor});
    return false;
  }

  bool revives_token(const Grant& known, const Grant& stored) {
    if (known.token_hash == stored.token_hash || has_ended(stored.state)) return false;
    // This node has not seen the tokens from before its start, nor each of two quick rotations.
    if (extent_ == Extent::all_after_rewind) return true;
    std::vector<TokenHash>& replaced = replica_.replaced_tokens_[known.id];
    if (std::ranges::find(replaced, stored.token_hash) != replaced.end()) return true;
    replaced.push_back(known.token_hash);
    return false;
  }

  /// Keeps in force what holds here and has not reached the stored version.
  void apply_holds(postgres::GrantEntry& entry, const Grant* known) {
    Grant& grant = entry.grant;
    const Grant* parent = grant.parent.empty() ? nullptr : current(grant.parent);
    if (parent != nullptr && parent->state == GrantState::revoked) {
      grant.state = GrantState::revoked;
      grant.ended_at = std::min(now_, grant.expires_at);
      entry.event = name(grant.state);
      entry.actor = own_actor;
      return replica_.hold({grant.id, grant.state, now_, own_actor});
    }
    if (grant.state != GrantState::active || known == nullptr) return;
    if (known->state == GrantState::suspended && extent_ == Extent::all_after_rewind) {
      ++undone_;
      replica_.hold({grant.id, GrantState::suspended, now_, own_actor});
    }
    if (replica_.is_unstored(GrantState::suspended, grant.id)) grant.state = GrantState::suspended;
  }

  /// Another node's grant is entered in the log when a decision first rests on it, and from then on at each change.
  /// So the logs of a fleet grow with its work, and not with its work times its nodes.
  void add(postgres::GrantEntry entry, bool quiet = false) {
    const bool foreign = !entry.node.empty() && entry.node != replica_.settings_.node;
    const bool recorded = !quiet && (!foreign || is_on_record(entry.grant.id));
    if (recorded) {
      const audit::Batch record = audit::grant_record(entry.event, entry.grant, entry.actor, foreign ? entry.node : "");
      records_.text += record.text;
      records_.count += record.count;
    }
    const Grant& added = versions_.emplace_back(std::move(entry.grant), recorded).first;
    latest_[added.id] = &added;
  }

  Replica& replica_;
  GrantService& grants_;
  const Extent extent_;
  const Instant now_;
  std::deque<std::pair<Grant, bool>> versions_;
  std::unordered_map<std::string, const Grant*> latest_;
  audit::Batch records_;
  std::size_t undone_ = 0;
};

void Replica::adopt_own(std::vector<postgres::GrantEntry> entries) {
  Adoption adoption(*this);
  for (postgres::GrantEntry& entry : entries) adoption.offer(std::move(entry));
  adoption.publish();
}

// A descendant that outlasts its expired ancestor reaches nothing, and is ended by the database.
void Replica::expire(const std::vector<std::string>& grants) {
  Adoption adoption(*this);
  for (const std::string& id : grants) adoption.end(grants_.find(id)->grant, GrantState::expired);
  adoption.publish();
}

void Replica::adopt(postgres::News& news) {
  Adoption adoption(*this, news.extent);
  if (news.extent != Extent::changes) {
    std::unordered_set<std::string_view> stored;
    for (const postgres::GrantEntry& entry : news.grants) stored.insert(entry.grant.id);
    // No other node could revoke a grant that the database does not have.
    for (const std::string& id : grants_.live_of({})) {
      if (!stored.contains(id)) adoption.end_if_live(id);
    }
  }
  for (postgres::GrantEntry& entry : news.grants) adoption.offer(std::move(entry));
  for (const std::string& id : news.pruned) adoption.end_if_live(id);
  adoption.publish();
  hooks_.adopt_documents(news);
  for (const std::string& id : news.pruned) {
    grants_.index_.remove(id);
    services_.registry.forget(id);
    replaced_tokens_.erase(id);
  }
  if (grants_.index_.next_lapse() < grants_.timer_due_) grants_.set_timer(services_.clock.now());

  if (news.extent == Extent::all_after_gap) services_.log.enter(audit::server_record("store_reloaded"));
  if (news.extent != Extent::all_after_rewind && adoption.undone() == 0) return;
  const std::string detail = fmt::format(
      "the database has gone back in time; node {} stores again the {} revocations and suspensions that it had lost",
      settings_.node, adoption.undone());
  services_.log.enter(audit::server_record("store_rewound", detail));
  hooks_.alert("store_rewound", detail);
  leases_.restate();
}

}  // namespace hallpass::control
