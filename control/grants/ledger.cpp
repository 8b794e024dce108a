#include "control/grants/ledger.hpp"

#include "control/fleet/replica.hpp"

namespace hallpass::control {
namespace {

constexpr std::size_t spenders_in_commit = 1024;

}  // namespace

std::vector<std::shared_ptr<const PublishedGrant>> Ledger::collect() {
  auto used = registry_.take_used();
  for (const auto& known : used) spenders_.insert(known->grant.id);
  return used;
}

void Ledger::put(Document document) {
  if (Replica* fleet = grants_.fleet()) return fleet->keep(std::move(document));
  auto place = std::pair(document.kind, document.key);
  documents_.insert_or_assign(std::move(place), std::move(document));
}

bool Ledger::holds(Document::Kind kind, const std::string& key) const {
  const Replica* fleet = grants_.fleet();
  return fleet != nullptr ? fleet->is_unstored(kind, key) : documents_.contains({kind, key});
}

bool Ledger::save() {
  if (is_saved()) return true;
  if (Replica* fleet = grants_.fleet()) {
    fleet->report({spenders_.begin(), spenders_.end()});
    spenders_.clear();
    return true;
  }
  // What belongs to a pruned grant is left out, since nothing would ever remove it.
  Commit commit;
  for (const auto& [place, document] : documents_) {
    if (document.grant.empty() || registry_.grant(document.grant)) commit.documents.push_back(document);
  }
  auto rest = spenders_.begin();
  for (; rest != spenders_.end() && commit.spent.size() < spenders_in_commit; ++rest) {
    if (const auto known = registry_.grant(*rest)) commit.spent.emplace_back(*rest, known->usage->spending());
  }
  if (!grants_.save(std::move(commit))) return false;
  documents_.clear();
  spenders_.erase(spenders_.begin(), rest);
  return true;
}

}  // namespace hallpass::control
