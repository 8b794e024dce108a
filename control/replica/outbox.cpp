#include "control/replica/outbox.hpp"

#include <algorithm>
#include <iterator>

namespace hallpass::control {
namespace {

template <class Container>
void move_some(Container& from, Container& to) {
  while (!from.empty() && to.size() < store::most_in_write) to.insert(from.extract(from.begin()));
}

}  // namespace

bool Outbox::Backlog::restrains() const {
  return (!holds.empty() && holds.begin()->second.state != GrantState::expired) ||
         (!documents.empty() && documents.begin()->first.first == Document::Kind::lockdown);
}

void Outbox::add(store::DocumentEntry entry) {
  std::pair key(entry.document.kind, entry.document.key);
  queued_.documents.insert_or_assign(std::move(key), std::move(entry));
}

void Outbox::when_stored(Waiter done) {
  if (size() == 0) return done(true);
  (queued_.size() == 0 ? sent_ : queued_).waiters.push_back(std::move(done));
}

std::optional<store::Upkeep> Outbox::take() {
  if (queued_.size() == 0 && !queued_.touched) return std::nullopt;
  move_some(queued_.holds, sent_.holds);
  move_some(queued_.documents, sent_.documents);
  move_some(queued_.pruned, sent_.pruned);
  queued_.touched = false;
  if (queued_.size() == 0) sent_.waiters = std::exchange(queued_.waiters, {});
  store::Upkeep upkeep{.pruned = {sent_.pruned.begin(), sent_.pruned.end()}};
  for (const auto& [key, hold] : sent_.holds) upkeep.holds.push_back(hold);
  for (const auto& [key, entry] : sent_.documents) upkeep.documents.push_back(entry);
  return upkeep;
}

void Outbox::settle(bool stored) {
  Backlog sent = std::exchange(sent_, {});
  if (!stored) {
    // What was queued meanwhile is newer, and stays.
    queued_.holds.merge(sent.holds);
    queued_.documents.merge(sent.documents);
    queued_.pruned.merge(sent.pruned);
    queued_.touched = true;
    std::ranges::move(std::exchange(queued_.waiters, {}), std::back_inserter(sent.waiters));
  }
  for (const Waiter& waiter : sent.waiters) waiter(stored);
}

void Outbox::give_up_waiting() {
  for (Backlog* backlog : {&sent_, &queued_}) {
    for (const Waiter& waiter : std::exchange(backlog->waiters, {})) waiter(false);
  }
}

void Outbox::abandon() {
  queued_.waiters.clear();
  sent_.waiters.clear();
  settle(false);
}

bool Outbox::has(GrantState state, const std::string& grant) const {
  const std::pair key(state, grant);
  return queued_.holds.contains(key) || sent_.holds.contains(key);
}

bool Outbox::has(Document::Kind kind, const std::string& key) const {
  return queued_.documents.contains({kind, key}) || sent_.documents.contains({kind, key});
}

std::vector<std::string> Outbox::held() const {
  std::vector<std::string> grants;
  for (const Backlog* backlog : {&sent_, &queued_}) {
    for (const auto& [key, hold] : backlog->holds) {
      if (hold.state != GrantState::expired) grants.push_back(hold.grant);
    }
  }
  return grants;
}

}  // namespace hallpass::control
