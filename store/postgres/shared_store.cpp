#include "store/postgres/shared_store.hpp"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <unordered_map>
#include <utility>

#include "store/postgres/entries.hpp"
#include "store/postgres/schema.hpp"

namespace hallpass::postgres {
namespace {

namespace json = boost::json;

using store::Hold;
using store::Mark;

constexpr std::size_t most_written_marks = 64;
constexpr Duration patience_at_start = std::chrono::seconds(30);
constexpr std::string_view undefined_function = "42883";

std::int64_t milliseconds(Instant time) { return time.time_since_epoch().count(); }

template <class T>
std::unexpected<std::string> failure(Result<T>& result) {
  return std::unexpected(std::move(result.error()));
}

/// Calls `write` with the items, some at a time.
template <class Items, class Write>
Result<void> in_parts(const Items& items, Write write) {
  for (auto first = items.begin(); first != items.end();) {
    const auto last = std::ranges::next(first, store::most_in_write, items.end());
    if (Result<void> written = write(Items(first, last)); !written) return written;
    first = last;
  }
  return {};
}

/// A parent stands before its children.
std::vector<GrantEntry> entries_of(const std::vector<Grant>& grants) {
  std::unordered_map<std::string, std::string> roots;
  std::vector<GrantEntry> entries;
  for (const Grant& grant : grants) {
    std::string family = grant.parent.empty() ? grant.id : roots.try_emplace(grant.parent, grant.parent).first->second;
    roots[grant.id] = family;
    entries.push_back({.grant = grant, .family = std::move(family), .event = "restored", .actor = "hallpass"});
  }
  return entries;
}

}  // namespace

// LISTEN is refused by a standby, whose lag would otherwise pass for silence.
SharedStore::SharedStore(const std::string& address, const std::string& node, Duration patience)
    : node_(node),
      patience_(patience),
      connection_(address, {.patience = patience_at_start,
                            .stop = &stop,
                            .application = "hallpass " + node,
                            .prologue = std::string(session_settings) + "LISTEN hallpass_changes"}),
      budgets_(address, node, patience) {}

Result<std::unique_ptr<SharedStore>> SharedStore::open(const std::string& address, const std::string& node,
                                                       Duration patience) {
  std::unique_ptr<SharedStore> store(new SharedStore(address, node, patience));
  if (Result<void> ready = prepare_schema(store->connection_); !ready) return failure(ready);
  Result<Mark> head = store->read_head();
  if (!head) return failure(head);
  store->position_ = std::move(*head);
  return store;
}

Result<Mark> SharedStore::read_head() {
  Result<Rows> head = connection_.query("SELECT revision, stamp FROM hallpass_head");
  if (!head) return failure(head);
  return Mark{head->number(0, 0), std::string(head->text(0, 1))};
}

std::optional<std::uint64_t> SharedStore::session() const {
  return connection_.is_open() ? std::optional(connection_.sessions()) : std::nullopt;
}

Result<store::Contents> SharedStore::load(store::Ended ended) {
  EndedGrants abridged;
  Result<News> all = ended == store::Ended::whole ? read_all("true", nullptr) : read_all("false", &abridged);
  if (!all) return failure(all);
  std::vector<std::string> ids;
  for (const GrantEntry& entry : all->grants) ids.push_back(entry.grant.id);
  Result<Totals> spending = load_spending(connection_, ids);
  if (!spending) return failure(spending);
  Result<Rows> head = connection_.query("SELECT high_water_ms FROM hallpass_head");
  if (!head) return failure(head);
  store::Contents contents{.spending = std::move(*spending),
                           .high_water = Instant(Duration(head->number(0, 0))),
                           .position = position_,
                           .ended = std::move(abridged)};
  contents.grants.reserve(all->grants.size());
  for (GrantEntry& entry : all->grants) contents.grants.push_back(std::move(entry.grant));
  for (DocumentEntry& entry : all->documents) contents.documents.push_back(std::move(entry.document));
  connection_.set_patience(patience_);
  return contents;
}

Result<store::Recalled> SharedStore::recall(const std::vector<std::string>& ids) {
  EntryReader reader;
  Result<void> read = connection_.stream(
      fmt::format(
          "SELECT {} FROM (SELECT e.*, sum(octet_length(body)) OVER (ORDER BY turn) - octet_length(body) AS ahead "
          "FROM unnest($1::text[]) WITH ORDINALITY AS asked (id, turn) "
          "JOIN hallpass_entries e ON kind = 0 AND key = id COLLATE \"C\") found WHERE ahead < {}",
          entry_columns, store::most_recalled_bytes),
      {array_of(ids)}, [&](const Rows& row) { return reader.take(row); });
  if (!read) return failure(read);
  Result<Totals> spending = load_spending(connection_, ids);
  if (!spending) return failure(spending);
  store::Recalled recalled{.spending = std::move(*spending)};
  News found = reader.finish();
  for (GrantEntry& entry : found.grants) {
    Grant& place = recalled.grants[entry.grant.id];
    place = std::move(entry.grant);
  }
  return recalled;
}

Result<void> SharedStore::import(const store::Contents& contents) {
  const auto force = [&](const char* kind, json::array rows) {
    const json::object request{
        {"node", node_}, {"time", milliseconds(contents.high_water)}, {"forced", true}, {kind, std::move(rows)}};
    return outcome(write(request));
  };
  std::vector<DocumentEntry> documents;
  documents.reserve(contents.documents.size());
  for (const Document& document : contents.documents) documents.push_back({document});
  return connection_.transaction([&]() -> Result<void> {
    Result<Rows> taken = connection_.execute(
        "SELECT FROM hallpass_head FOR UPDATE; SELECT FROM hallpass_entries WHERE kind IN (0, 1) AND body <> '' LIMIT "
        "1");
    if (!taken) return failure(taken);
    // A second import would bring back what the fleet has revoked since the first.
    if (!taken->empty()) return std::unexpected("the database is in use by a fleet already; migrate into an empty one");
    // Grants come first, since spending and documents are stored only for those that are there.
    Result<void> done =
        in_parts(entries_of(contents.grants), [&](const auto& some) { return force("grants", to_rows(some)); });
    if (done) done = in_parts(documents, [&](const auto& some) { return force("documents", to_rows(some)); });
    if (!done) return done;
    return in_parts(contents.spending, [&](const Totals& some) { return store_earlier_spending(connection_, some); });
  });
}

Result<bool> SharedStore::write(const json::object& request) {
  Result<Rows> mark = connection_.query("SELECT * FROM hallpass_write($1)", {json::serialize(request)});
  if (!mark) return failure(mark);
  if (mark->empty()) return false;
  if (written_.size() == most_written_marks) written_.pop_back();
  written_.push_back({mark->number(0, 0), std::string(mark->text(0, 1))});
  return true;
}

Result<void> SharedStore::keep(const store::Upkeep& upkeep, Instant now) {
  if (Result<void> sent = Asides::send(connection_, upkeep.documents); !sent) return sent;
  json::array holds;
  for (const Hold& hold : upkeep.holds) {
    holds.emplace_back(json::object{
        {"key", hold.grant}, {"state", name(hold.state)}, {"at_ms", milliseconds(hold.at)}, {"actor", hold.actor}});
  }
  return outcome(write({{"node", node_},
                        {"time", milliseconds(now)},
                        {"holds", std::move(holds)},
                        {"documents", to_rows(upkeep.documents)},
                        {"pruned", json::array(upkeep.pruned.begin(), upkeep.pruned.end())}}));
}

Result<bool> SharedStore::propose(const store::Proposal& proposal, Instant now) {
  return write({{"node", node_},
                {"time", milliseconds(now)},
                {"base", proposal.base.revision},
                {"base_stamp", proposal.base.stamp},
                {"reads", json::array(proposal.reads.begin(), proposal.reads.end())},
                {"grants", to_rows(proposal.grants)},
                {"documents", to_rows(proposal.documents)}});
}

Result<News> SharedStore::follow() {
  std::vector<std::string> revisions{std::to_string(position_.revision)};
  std::vector<std::string> stamps{position_.stamp};
  for (const Mark& mark : written_) {
    revisions.push_back(std::to_string(mark.revision));
    stamps.push_back(mark.stamp);
  }
  EntryReader reader;
  std::optional<Mark> head;
  std::string verdict;
  Result<void> read = connection_.stream("SELECT * FROM hallpass_follow($1, $2, $3)",
                                         {array_of(revisions), array_of(stamps), std::to_string(schema_version)},
                                         [&](const Rows& row) -> Result<void> {
                                           if (head) return reader.take(row);
                                           verdict = row.text(0, 1);
                                           head = Mark{row.number(0, 2), std::string(row.text(0, 3))};
                                           return {};
                                         });
  // The database may have been replaced by an empty one.
  if (!read && connection_.error_code() == undefined_function) {
    if (Result<void> ready = prepare_schema(connection_); !ready) return failure(ready);
  }
  if (!read) return failure(read);
  if (!head) return std::unexpected("PostgreSQL: the table hallpass_head is empty");
  if (verdict == "newer")
    return std::unexpected("PostgreSQL: a newer hallpass has upgraded the schema; upgrade this one");
  if (verdict == "gap") return read_again(News::Extent::all_after_gap);
  if (verdict == "rewound") return read_again(News::Extent::all_after_rewind);
  News news = reader.finish();
  asides_.attach(connection_, news);
  news.head = position_ = std::move(*head);
  written_.clear();
  return news;
}

/// The reader knows of the ends before its place. After a rewind its number says little, so the log's reach counts too.
Result<News> SharedStore::read_again(News::Extent extent) {
  Result<News> news = read_all(
      fmt::format("revision >= least({}, (SELECT min(revision) FROM hallpass_log))", position_.revision), nullptr);
  if (news) news->extent = extent;
  return news;
}

/// Of the grants that have ended, it reads those for which the SQL `ended_wanted` holds.
Result<News> SharedStore::read_all(const std::string& ended_wanted, EndedGrants* abridged) {
  EntryReader reader;
  Mark head;
  const auto read = [&]() -> Result<void> {
    Result<Mark> latest = read_head();
    if (!latest) return failure(latest);
    head = std::move(*latest);
    Result<void> done =
        connection_.stream(fmt::format("SELECT {} FROM hallpass_entries WHERE body <> '' AND (NOT {} OR {})",
                                       entry_columns, is_ended_grant, ended_wanted),
                           {}, [&](const Rows& row) { return reader.take(row); });
    if (!done || abridged == nullptr) return done;
    return connection_.stream(fmt::format("SELECT {} FROM hallpass_entries WHERE {}", remnant_columns, is_ended_grant),
                              {}, [&](const Rows& row) { return read_remnant(row, *abridged); });
  };
  Result<void> whole = connection_.transaction(read, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
  if (!whole) return failure(whole);
  News news = reader.finish();
  asides_.attach(connection_, news);
  news.head = position_ = std::move(head);
  written_.clear();
  return news;
}

}  // namespace hallpass::postgres
