#include "control/grants/grant_index.hpp"

#include <algorithm>

namespace hallpass::control {
namespace {

constexpr std::uint64_t positions_per_millisecond = 1000;
constexpr unsigned bits_of_id = 20;

/// FNV-1a, which is the same in every build.
std::uint64_t stable_hash(std::string_view id) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : id) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

Instant next_event(const Grant& grant, Instant settled) {
  if (has_ended(grant.state)) return grant.ended_at == never ? grant.expires_at : grant.ended_at;
  Instant next = grant.expires_at;
  for (const TimedRule& rule : grant.allow.rules()) {
    if (rule.expires_at > settled) next = std::min(next, rule.expires_at);
  }
  return next;
}

}  // namespace

std::string new_grant_id(Instant now) {
  constexpr std::string_view digits = "0123456789abcdefghijklmnopqrstuvwxyz";
  auto seconds = static_cast<std::uint64_t>(now.time_since_epoch().count()) / 1000;
  std::string prefix = "g_000000";
  for (std::size_t i = prefix.size() - 1; i >= 2; --i, seconds /= digits.size())
    prefix[i] = digits[seconds % digits.size()];
  return new_id(prefix);
}

std::uint64_t Positions::take(Instant created, std::string_view id) {
  const auto millisecond = static_cast<std::uint64_t>(created.time_since_epoch().count());
  if (!shared_) return last_ = std::max(last_ + 1, millisecond * positions_per_millisecond);
  std::uint64_t position = (millisecond << bits_of_id) + (stable_hash(id) % (1U << bits_of_id));
  while (!in_use_.insert(position).second) ++position;
  return position;
}

void GrantIndex::put(const Grant& grant, Instant settled) {
  const auto [place, added] = entries_.try_emplace(grant.id);
  Entry& entry = place->second;
  if (added) {
    entry = {.position = positions_.take(grant.created_at, grant.id), .task = grant.task, .parent = grant.parent};
    if (entry.parent.empty()) ++roots_[entry.task];
  } else {
    unlink(place->first, entry);
  }
  entry.state = grant.state;
  entry.time = next_event(grant, settled);
  link(place->first, entry);
}

void GrantIndex::remove(const std::string& id) {
  const auto place = entries_.find(id);
  if (place == entries_.end()) return;
  unlink(place->first, place->second);
  if (place->second.parent.empty() && --roots_[place->second.task] == 0) roots_.erase(place->second.task);
  positions_.release(place->second.position);
  entries_.erase(place);
}

void GrantIndex::link(std::string_view id, const Entry& entry) {
  listing_[{{}, entry.state, entry.position}] = id;
  listing_[{entry.task, entry.state, entry.position}] = id;
  if (!entry.parent.empty()) children_.emplace(entry.parent, id);
  (has_ended(entry.state) ? ends_ : lapses_).emplace(entry.time, id);
}

void GrantIndex::unlink(std::string_view id, const Entry& entry) {
  listing_.erase({{}, entry.state, entry.position});
  listing_.erase({entry.task, entry.state, entry.position});
  children_.erase({entry.parent, id});
  (has_ended(entry.state) ? ends_ : lapses_).erase({entry.time, id});
}

std::vector<GrantIndex::Listed> GrantIndex::list(const ListQuery& query) const {
  std::vector<Listed> found;
  for (const GrantState state : {GrantState::active, GrantState::expired, GrantState::revoked, GrantState::suspended}) {
    if (query.state && *query.state != state) continue;
    auto place = listing_.upper_bound({query.task, state, query.after});
    const auto end = listing_.upper_bound({query.task, state, UINT64_MAX});
    for (std::size_t taken = 0; place != end && taken < query.limit; ++place, ++taken) {
      found.push_back({std::get<std::uint64_t>(place->first), std::string(place->second)});
    }
  }
  std::ranges::sort(found, {}, &Listed::position);
  found.resize(std::min(found.size(), query.limit));
  return found;
}

std::vector<std::string> GrantIndex::with_descendants(const std::vector<std::string>& ids) const {
  std::vector<std::string_view> family(ids.begin(), ids.end());
  std::unordered_set<std::string_view> seen(ids.begin(), ids.end());
  for (std::size_t next = 0; next < family.size(); ++next) {
    const std::string_view parent = family[next];
    for (auto child = children_.lower_bound({parent, {}}); child != children_.end() && child->first == parent;
         ++child) {
      if (seen.insert(child->second).second) family.push_back(child->second);
    }
  }
  return {family.begin(), family.end()};
}

std::size_t GrantIndex::live_children(const std::string& id) const {
  std::size_t live = 0;
  for (auto child = children_.lower_bound({id, {}}); child != children_.end() && child->first == id; ++child) {
    if (!has_ended(entries_.at(std::string(child->second)).state)) ++live;
  }
  return live;
}

std::vector<std::string> GrantIndex::up_to(const Timeline& timeline, Instant time, std::size_t limit) {
  std::vector<std::string> ids;
  for (const auto& [when, id] : timeline) {
    if (when > time || ids.size() == limit) break;
    ids.emplace_back(id);
  }
  return ids;
}

}  // namespace hallpass::control
