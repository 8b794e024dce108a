#include "store/sqlite/sqlite_store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <set>

#include "grants/terms/json.hpp"
#include "store/columns.hpp"
#include "store/sqlite/budgets.hpp"

namespace hallpass::sqlite {
namespace {

/// From the columns id, terms and token_hash.
Result<void> read_grant(const Row& row, Grant& into) {
  Result<Grant> grant = store::read_terms(row.text(1));
  if (grant && row.text(2).size() != TokenHash{}.size()) grant = std::unexpected("its token hash has the wrong length");
  if (!grant) return std::unexpected(fmt::format("grant {} is damaged: {}", row.text(0), grant.error()));
  into = std::move(*grant);
  std::ranges::copy(row.text(2), into.token_hash.begin());
  return {};
}

class LocalStore final : public store::Database {
 public:
  Result<void> open(const std::filesystem::path& file) { return connection_.open(file); }

  Result<store::Contents> load() override {
    Result<LocalBudgets::Totals> spending = budgets_.load();
    if (!spending) return std::unexpected(spending.error());
    store::Contents contents{.spending = std::move(*spending)};
    const auto take_grant = [&](const Row& row) { return read_grant(row, contents.grants.emplace_back()); };
    const auto take_document = [&](const Row& row) -> Result<void> {
      contents.documents.push_back({static_cast<Document::Kind>(row.number(0)), std::string(row.text(1)),
                                    std::string(row.text(2)), std::string(row.text(3))});
      return {};
    };
    const auto take_time = [&](const Row& row) -> Result<void> {
      contents.high_water = Instant(Duration(row.number(0)));
      return {};
    };
    Result<void> read = connection_.run("SELECT id, terms, token_hash FROM grants ORDER BY position", {}, take_grant);
    if (read) {
      read = connection_.run("SELECT kind, key, grant_id, body FROM documents ORDER BY position", {}, take_document);
    }
    if (read) read = connection_.run("SELECT high_water_ms FROM clock", {}, take_time);
    if (!read) return std::unexpected(read.error());
    for (const Grant& grant : contents.grants) note_parent(grant);
    return contents;
  }

  Result<void> keep(const store::Upkeep& upkeep, Instant now) override {
    std::vector<store::GrantEntry> reached;
    std::vector<Grant> removed;
    Result<void> kept = commit(upkeep.documents, now, [&] {
      Result<void> done;
      // Of two ends of one grant the first stands.
      for (const GrantState state : {GrantState::revoked, GrantState::expired, GrantState::suspended}) {
        for (const store::Hold& hold : upkeep.holds) {
          if (done && hold.state == state) done = impose(hold, hold.grant, reached);
        }
      }
      for (const std::string& id : upkeep.pruned) {
        if (done) done = remove(id, removed);
      }
      return done;
    });
    if (!kept) return kept;
    std::ranges::move(reached, std::back_inserter(news_.grants));
    for (const Grant& grant : removed) {
      children_.erase(grant.id);
      if (const auto siblings = children_.find(grant.parent); siblings != children_.end())
        siblings->second.erase(grant.id);
    }
    return {};
  }

  Result<bool> propose(const store::Proposal& proposal, Instant now) override {
    const Result<void> stored = commit(proposal.documents, now, [&] {
      Result<void> done;
      for (const store::GrantEntry& entry : proposal.grants) {
        if (done) done = put(entry.grant);
        note_parent(entry.grant);
      }
      return done;
    });
    if (!stored) return std::unexpected(stored.error());
    return true;
  }

  Result<store::News> follow() override { return std::exchange(news_, {}); }

  void await_news(Duration longest, const Signal& wake) override {
    std::array watched{pollfd{wake.descriptor(), POLLIN, 0}, pollfd{stop.descriptor(), POLLIN, 0}};
    poll_for(watched, longest);
  }

  std::optional<std::uint64_t> session() const override { return 0; }
  store::Budgets& budgets() override { return budgets_; }

 private:
  Result<void> commit(const std::vector<store::DocumentEntry>& documents, Instant now, const Connection::Work& grants) {
    return connection_.transaction([&] {
      Result<void> done = grants();
      for (const store::DocumentEntry& entry : documents) {
        if (done) done = put(entry.document);
      }
      if (!done) return done;
      return connection_.run(
          "INSERT INTO clock VALUES (1, ?1) ON CONFLICT (only_row) DO UPDATE SET high_water_ms = max(high_water_ms, "
          "?1)",
          {now.time_since_epoch().count()});
    });
  }

  void note_parent(const Grant& grant) {
    if (!grant.parent.empty()) children_[grant.parent].insert(grant.id);
  }

  Result<std::optional<Grant>> find(const std::string& id) {
    std::optional<Grant> found;
    const Result<void> read = connection_.run("SELECT id, terms, token_hash FROM grants WHERE id = ?1", {id},
                                              [&](const Row& row) { return read_grant(row, found.emplace()); });
    if (!read) return std::unexpected(read.error());
    return found;
  }

  /// On the hold's own grant or a descendant. Those that it changes are news.
  Result<void> impose(const store::Hold& hold, const std::string& id, std::vector<store::GrantEntry>& reached) {
    Result<std::optional<Grant>> found = find(id);
    if (!found) return std::unexpected(found.error());
    if (!*found || has_ended((*found)->state)) return {};
    Grant& grant = **found;
    if (hold.state == GrantState::expired && id == hold.grant && grant.expires_at > hold.at) return {};
    grant.state = hold.state;
    if (has_ended(hold.state)) grant.ended_at = std::min(hold.at, grant.expires_at);
    Result<void> done = put(grant);
    if (id != hold.grant) reached.push_back({std::move(grant), {}, std::string(name(hold.state)), hold.actor});
    const auto below = children_.find(id);
    if (!has_ended(hold.state) || below == children_.end()) return done;
    for (const std::string& child : below->second) {
      if (done) done = impose(hold, child, reached);
    }
    return done;
  }

  Result<void> remove(const std::string& id, std::vector<Grant>& removed) {
    const Result<std::optional<Grant>> found = find(id);
    if (!found) return std::unexpected(found.error());
    if (!*found || !has_ended((*found)->state)) return {};
    budgets_.forget(id);
    removed.push_back(**found);
    return connection_.run("DELETE FROM grants WHERE id = ?1", {id});
  }

  Result<void> put(const Grant& grant) {
    const std::string terms = boost::json::serialize(to_json(grant));
    return connection_.run(
        "INSERT INTO grants (id, token_hash, terms) VALUES (?1, ?2, ?3) "
        "ON CONFLICT (id) DO UPDATE SET token_hash = ?2, terms = ?3",
        {grant.id, std::span<const std::uint8_t>(grant.token_hash), terms});
  }

  Result<void> put(const Document& document) {
    const auto kind = static_cast<std::int64_t>(document.kind);
    if (document.body.empty()) {
      return connection_.run("DELETE FROM documents WHERE kind = ?1 AND key = ?2", {kind, document.key});
    }
    return connection_.run(
        "INSERT INTO documents (kind, key, grant_id, body) SELECT ?1, ?2, ?3, ?4 "
        "WHERE ?3 = '' OR EXISTS (SELECT 1 FROM grants WHERE id = ?3) "
        "ON CONFLICT (kind, key) DO UPDATE SET grant_id = ?3, body = ?4",
        {kind, document.key, document.grant, document.body});
  }

  Connection connection_;
  LocalBudgets budgets_{connection_};
  /// By parent, which has no column. Some may not be stored.
  std::unordered_map<std::string, std::set<std::string>> children_;
  store::News news_;
};

}  // namespace

Result<std::unique_ptr<store::Database>> open(const std::filesystem::path& file) {
  auto opened = std::make_unique<LocalStore>();
  if (Result<void> ready = opened->open(file); !ready) return std::unexpected(std::move(ready.error()));
  return opened;
}

}  // namespace hallpass::sqlite
