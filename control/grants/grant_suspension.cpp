// The part of the grant service that holds a grant without ending it.
#include <algorithm>
#include <utility>

#include "audit/record/records.hpp"
#include "control/fleet/replica.hpp"
#include "control/grants/grant_service.hpp"

namespace hallpass::control {
namespace {

constexpr std::string_view resumed = "resumed";

}  // namespace

Reason hold_on(const Policy& policy, Chain chain, Instant now) {
  // The address bears on `source_not_allowed` alone, which is checked last and is no hold.
  const Reason standing = check_standing(chain, Address(), now);
  if (standing != Reason::allowed && standing != Reason::source_not_allowed) return standing;
  return policy.lockdown ? Reason::lockdown : Reason::allowed;
}

void GrantService::suspend(const std::string& id, const std::string& actor, Revoked done) {
  // A resumption that waits for its commit came before this, and must not outlast it.
  const auto overtaken = std::ranges::stable_partition(
      changes_, [&](const Change& change) { return change.event != resumed || change.id != id; });
  const std::vector<Change> refused(overtaken.begin(), overtaken.end());
  changes_.erase(overtaken.begin(), overtaken.end());

  const Instant now = services_.clock.now();
  std::vector<std::string> held;
  if (const auto known = find(id); known && known->grant.state_at(now) == GrantState::active) {
    Grant grant = known->grant;
    grant.state = GrantState::suspended;
    publish({grant}, audit::grant_record(name(grant.state), grant, actor), now);
    recheck(id);
    if (fleet_ == nullptr) unsaved_.insert(id);
    held.push_back(id);
  }
  // Also one that is suspended here, since another node may have resumed it.
  if (fleet_ != nullptr) fleet_->hold({id, GrantState::suspended, now, actor});
  answer_when_stored(std::move(held), std::move(done));
  for (const Change& change : refused) {
    change.done(std::unexpected(Objection{Reason::grant_suspended, "the grant was suspended again meanwhile"}));
  }
}

void GrantService::resume(std::string id, std::string actor, Done done, std::vector<Document> documents) {
  // `work_out` has refused a grant that has ended.
  auto apply = [](const Grant& before, Chain, const Policy&, Instant) {
    Outcome after = before;
    after->state = GrantState::active;
    return after;
  };
  submit({resumed, std::move(id), std::move(actor), {}, apply, std::move(done), {}, std::move(documents)});
}

}  // namespace hallpass::control
