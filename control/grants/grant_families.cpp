// The part of the grant service that knows which grant was delegated from which.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "control/grants/grant_service.hpp"

namespace hallpass::control {
namespace {

constexpr std::size_t max_live_children = 64;
/// Ended ones count until they are pruned, because they stay in memory and in the store that long.
constexpr std::size_t max_descendants = 1000;

}  // namespace

void GrantService::delegate(std::string parent, std::optional<TokenHash> token, GrantSpec spec, Done done) {
  auto apply = [this, token, spec = std::move(spec)](const Grant&, Chain ancestors, const Policy& policy,
                                                     Instant now) -> Outcome {
    // A child would let the holder of a leaked token outlast its rotation.
    if (token && *token != ancestors.front()->token_hash) {
      return object(Reason::token_invalid, "the token has been replaced; use the new one");
    }
    Outcome child = draft_child(spec, ancestors, policy, catalog_, now);
    if (child) child->id = new_grant_id(now);
    return child;
  };
  submit({.event = "created",
          .token = new_token(),
          .apply = std::move(apply),
          .done = std::move(done),
          .parent = std::move(parent)});
}

/// Null if there is none. The registry holds it until this thread publishes another version.
const Grant* GrantService::latest(const std::string& id, const Staged& staged) const {
  if (const auto newer = staged.grants.find(id); newer != staged.grants.end()) return &newer->second;
  const auto known = find(id);
  return known ? &known->grant : nullptr;
}

/// The grant, then its ancestors. Empty if any of them is missing.
std::vector<const Grant*> GrantService::lineage(const std::string& id, const Staged& staged) const {
  std::vector<const Grant*> chain;
  for (const std::string* next = &id; !next->empty(); next = &chain.back()->parent) {
    const Grant* grant = latest(*next, staged);
    if (grant == nullptr) return {};
    chain.push_back(grant);
  }
  return chain;
}

std::vector<const Grant*> GrantService::lineage(const std::string& id) const { return lineage(id, {}); }

std::expected<void, Objection> GrantService::make_room(const Grant& child, Chain ancestors, Staged& staged) const {
  const Grant& root = *ancestors.back();
  std::size_t& new_children = staged.new_children[child.parent];
  std::size_t& new_descendants = staged.new_descendants[root.id];
  if (index_.live_children(child.parent) + new_children >= max_live_children) {
    return object(Reason::quota_exceeded,
                  fmt::format("a grant has at most {} live children: give them a short ttl, and wait for one to end",
                              max_live_children));
  }
  if (index_.with_descendants({root.id}).size() - 1 + new_descendants >= max_descendants) {
    return object(Reason::quota_exceeded,
                  fmt::format("a grant has at most {} descendants, live or ended: ask the operator for a new grant",
                              max_descendants));
  }
  // Under another task's name, a child's deeds would be laid at that task's door. This comes last, so that each
  // wrong guess at a name costs the caller a descendant and leaves a record.
  if (child.task != root.task && index_.has_root_for(child.task)) {
    return object(Reason::bad_request,
                  fmt::format("a delegated grant cannot have the task name {}: choose another", child.task));
  }
  ++new_children;
  ++new_descendants;
  return {};
}

std::vector<std::shared_ptr<const PublishedGrant>> GrantService::family(const std::string& id) const {
  const std::vector<const Grant*> chain = lineage(id, {});
  std::vector<std::shared_ptr<const PublishedGrant>> members;
  for (const std::string& member : index_.with_descendants({chain.empty() ? id : chain.back()->id})) {
    if (auto known = find(member)) members.push_back(std::move(known));
  }
  // The index lists a parent before its children, which settles those made in the same millisecond.
  std::ranges::stable_sort(members, {}, [](const auto& known) { return known->grant.created_at; });
  return members;
}

}  // namespace hallpass::control
