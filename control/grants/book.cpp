#include "control/grants/book.hpp"

#include <algorithm>
#include <utility>

namespace hallpass::control {
namespace {

constexpr std::size_t max_rules_in_page = 100'000;

}  // namespace

void Book::restore(store::Contents& stored) {
  for (Grant& grant : std::exchange(stored.grants, {})) {
    index_.put(grant, stored.high_water);
    registry_.publish(std::move(grant), std::nullopt);
  }
  for (const auto& [id, spending] : std::exchange(stored.spending, {})) {
    if (const Known known = find(id)) known->usage->set_elsewhere(spending);
  }
}

void Book::publish(std::vector<Version> versions, Instant now) {
  audit::Batch records;
  for (const Version& version : versions) {
    records.text += version.record.text;
    records.count += version.record.count;
  }
  // That only fixes their places, which a decision names as its basis. It does not wait for the disk.
  std::uint64_t seq = records.empty() ? 0 : record_(records);
  std::vector<std::string> in_use;
  for (auto& [grant, record] : versions) {
    if (find(grant.id)) in_use.push_back(grant.id);
    index_.put(grant, now);
    registry_.publish(std::move(grant), record.empty() ? std::nullopt : std::optional(seq++));
  }
  recheck(in_use);
}

void Book::settle_lapses(const std::vector<std::string>& ids, Instant now) {
  for (const std::string& id : ids) index_.put(find(id)->grant, now);
  recheck(ids);
}

void Book::recheck(const std::vector<std::string>& ids) const {
  if (!ids.empty()) registry_.recheck(index_.with_descendants(ids));
}

void Book::forget(const std::string& id) {
  index_.remove(id);
  registry_.forget(id);
}

std::vector<const Grant*> Book::lineage(const std::string& id) const {
  return trace_lineage(id, [this](const std::string& next) {
    const Known known = find(next);
    return known ? &known->grant : nullptr;
  });
}

std::vector<Book::Known> Book::family(const std::string& id) const {
  const std::vector<const Grant*> chain = lineage(id);
  std::vector<Known> members;
  for (const std::string& member : index_.with_descendants({chain.empty() ? id : chain.back()->id})) {
    if (Known known = find(member)) members.push_back(std::move(known));
  }
  // The index lists a parent before its children, which settles those made in the same millisecond.
  std::ranges::stable_sort(members, {}, [](const Known& known) { return known->grant.created_at; });
  return members;
}

std::vector<std::string> Book::live_of(const std::string& task) const {
  std::vector<std::string> live;
  for (const GrantState state : {GrantState::active, GrantState::suspended}) {
    for (auto& listed : index_.list({.task = task, .state = state, .limit = SIZE_MAX})) {
      live.push_back(std::move(listed.id));
    }
  }
  return live;
}

Book::Page Book::list(const ListQuery& query, Instant now) const {
  ListQuery one_more = query;
  ++one_more.limit;

  Page page;
  std::size_t seen = 0;
  std::size_t rules = 0;
  std::uint64_t position = query.after;
  for (const GrantIndex::Listed& listed : index_.list(one_more)) {
    if (seen++ == query.limit || rules > max_rules_in_page) {
      page.next = position;
      break;
    }
    position = listed.position;
    Known known = find(listed.id);
    if (query.state && known->grant.state_at(now) != *query.state) continue;
    rules += known->grant.allow.rules().size() + known->grant.deny.rules().size();
    page.grants.push_back(std::move(known));
  }
  return page;
}

}  // namespace hallpass::control
