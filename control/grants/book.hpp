#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "control/grants/grant_index.hpp"
#include "proxy/gate/registry.hpp"
#include "store/changes.hpp"

namespace hallpass::control {

/// Every grant that this server knows, in memory: what it answers from, and what its workers decide by.
class Book {
 public:
  using Known = std::shared_ptr<const PublishedGrant>;
  /// audit::Log::enter.
  using Record = std::function<std::uint64_t(const audit::Batch&)>;

  struct Version {
    Grant grant;
    audit::Batch record;  ///< If empty, it is entered when a decision first rests on it.
  };
  struct Page {
    std::vector<Known> grants;
    std::optional<std::uint64_t> next;
  };

  /// In a book that is `shared`, a cursor also holds at other nodes.
  Book(Registry& registry, Record record, bool shared)
      : registry_(registry), record_(std::move(record)), index_(shared) {}

  /// Takes the grants and their spending out of `stored`.
  void restore(store::Contents& stored);
  /// Puts them in force, and has the connections that rest on their earlier versions decided again.
  void publish(std::vector<Version> versions, Instant now);
  /// For grants of which a rule has lapsed by `now`.
  void settle_lapses(const std::vector<std::string>& ids, Instant now);
  void recheck(const std::vector<std::string>& ids) const;
  void forget(const std::string& id);

  Known find(const std::string& id) const { return registry_.grant(id); }
  /// The grant, then its ancestors, until the next change. Empty if any of them is missing.
  std::vector<const Grant*> lineage(const std::string& id) const;
  /// The grant at the top of `id`'s delegation and all below it, live or ended, the oldest first.
  std::vector<Known> family(const std::string& id) const;
  /// Without a name, of every task.
  std::vector<std::string> live_of(const std::string& task) const;
  Page list(const ListQuery& query, Instant now) const;
  const GrantIndex& index() const { return index_; }
  const Registry& registry() const { return registry_; }

 private:
  Registry& registry_;
  const Record record_;
  GrantIndex index_;
};

/// Follows `parent` from `id`. `find` gives a `const Grant*`; if that is ever null, the result is empty.
template <class Find>
std::vector<const Grant*> trace_lineage(const std::string& id, Find find) {
  std::vector<const Grant*> chain;
  for (const std::string* next = &id; !next->empty(); next = &chain.back()->parent) {
    if (chain.emplace_back(find(*next)) == nullptr) return {};
  }
  return chain;
}

}  // namespace hallpass::control
