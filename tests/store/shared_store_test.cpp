#include "store/postgres/shared_store.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <set>

#include "store/postgres/budgets.hpp"
#include "tests/store/fixtures.hpp"
#include "tests/support/postgres.hpp"

namespace hallpass::postgres {
namespace {

using store::GrantEntry;
using store::News;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Extent = News::Extent;

GrantEntry entry(const std::string& id, const std::string& parent = {}, const std::string& root = {}) {
  Grant grant = make_grant(id);
  grant.parent = parent;
  return {std::move(grant), root.empty() ? id : root, "created", "tester"};
}

class Shared : public testing::Test {
 protected:
  void SetUp() override {
    if (!test::Postgres::installed()) GTEST_SKIP() << "PostgreSQL is not installed";
    database.emplace();
  }

  std::unique_ptr<SharedStore> open(const std::string& node = "one") const {
    return SharedStore::open(database->uri(), node).value();
  }

  static bool propose(SharedStore& store, std::vector<GrantEntry> entries, std::vector<std::string> reads = {}) {
    return store.propose({store.position(), std::move(reads), std::move(entries)}, noon).value();
  }

  std::optional<test::Postgres> database;
};

TEST_F(Shared, NodesThatStartTogetherMakeOneSchema) {
  std::vector<std::future<std::string>> starts(6);
  for (auto& start : starts) {
    start = std::async(std::launch::async, [this] {
      const auto opened = SharedStore::open(database->uri(), "one");
      return opened ? std::string() : opened.error();
    });
  }
  for (auto& start : starts) EXPECT_EQ(start.get(), "");
  EXPECT_EQ(database->sql("SELECT schema_version FROM hallpass_head"), "2");
}

TEST_F(Shared, TheFirstSchemaKeepsItsSpendingAndLearnsToCountTokens) {
  const auto first = open();
  ASSERT_TRUE(propose(*first, {entry("a")}));
  ASSERT_TRUE(first->budgets().report({{"a", Spending{7}}}));
  database->sql(
      "ALTER TABLE hallpass_spending DROP COLUMN model_tokens;"
      "DROP FUNCTION hallpass_follow(bigint[], text[], integer); UPDATE hallpass_head SET schema_version = 1");

  ASSERT_TRUE(open()->budgets().report({{"a", Spending{.model_tokens = 9}}}));
  EXPECT_TRUE((open()->load(store::Ended::abridged)->spending.at("a") == Spending{.requests = 7, .model_tokens = 9}));
  // What a node of that version asks.
  EXPECT_EQ(database->sql("SELECT o_key FROM hallpass_follow('{0}', '{x}')"), "newer");
}

TEST_F(Shared, ANewerSchemaIsRefusedAtTheStartAndWhileRunning) {
  const auto running = open();
  database->sql("UPDATE hallpass_head SET schema_version = 99");
  EXPECT_THAT(SharedStore::open(database->uri(), "two").error(), HasSubstr("schema version 99, from a newer hallpass"));
  EXPECT_THAT(running->follow().error(), HasSubstr("newer hallpass"));
}

TEST_F(Shared, NoErrorShowsThePassword) {
  for (const std::string& address :
       {database->uri("nobody:hunter2"), database->uri("hallpass:hun@ter2"), database->uri("hallpass:hunter2%zz"),
        fmt::format("host=127.0.0.1 port={} user=hunter2 password=hunter2", database->port())}) {
    const auto opened = SharedStore::open(address, "one");
    ASSERT_FALSE(opened) << address;
    EXPECT_THAT(opened.error(), Not(HasSubstr("ter2")));
  }
}

TEST_F(Shared, AFollowerMissesNothingAmongConcurrentWriters) {
  constexpr std::size_t each = 50;
  const auto follower = open();
  std::vector<std::future<void>> writers(4);
  for (std::size_t i = 0; i < writers.size(); ++i) {
    writers[i] = std::async(std::launch::async, [this, i] {
      const auto store = open();
      for (std::size_t n = 0; n < each; ++n) EXPECT_TRUE(propose(*store, {entry(fmt::format("{}-{}", i, n))}));
    });
  }
  std::multiset<std::string> seen;
  const auto follow = [&] {
    const News news = follower->follow().value();
    EXPECT_EQ(news.extent, Extent::changes);
    for (const GrantEntry& news_entry : news.grants) seen.insert(news_entry.grant.id);
  };
  for (auto& writer : writers) {
    while (writer.wait_for(0s) != std::future_status::ready) follow();
    writer.get();
  }
  follow();
  EXPECT_EQ(seen.size(), each * writers.size());
  EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), seen.size());
}

TEST_F(Shared, AProposalFailsOnlyIfWhatItReadHasChanged) {
  const auto one = open();
  ASSERT_TRUE(propose(*one, {entry("a"), entry("b")}));
  const auto two = open("two");
  hold(*one, "a", GrantState::revoked);
  EXPECT_FALSE(propose(*two, {entry("a")}, {"a"}));
  EXPECT_FALSE(propose(*two, {entry("child", "a", "a")}, {"a"}));
  EXPECT_TRUE(propose(*two, {entry("b")}, {"b"}));
  EXPECT_THAT(states(*one), ElementsAre("a revoked", "b active"));
}

TEST_F(Shared, APrunedGrantIsNews) {
  const auto store = open();
  ASSERT_TRUE(propose(*store, {entry("a")}));
  hold(*store, "a", GrantState::revoked);
  ASSERT_TRUE(store->keep({.pruned = {"a"}}, noon));
  EXPECT_THAT(store->follow().value().pruned, ElementsAre("a"));
}

TEST_F(Shared, AFinalDocumentIsNotReplacedByALateWord) {
  const auto store = open();
  for (const char* body : {"approved", "expired"}) {
    ASSERT_TRUE(store->keep({.documents = {{{Document::Kind::approval, "x", "", body, true}}}}, noon));
  }
  EXPECT_EQ(store->follow().value().documents.at(0).document.body, "approved");
}

TEST_F(Shared, TheLogIsBoundedAndWhoFallsBehindItReloads) {
  const auto writer = open();
  ASSERT_TRUE(propose(*writer, {entry("a"), entry("b")}));
  const auto late = open("two");
  hold(*writer, "a", GrantState::revoked);
  ASSERT_TRUE(writer->keep({.pruned = {"a"}}, noon));
  database->sql("UPDATE hallpass_log SET at = at - interval '1 hour'");
  while (writer->follow().value().head.revision < 256) ASSERT_TRUE(propose(*writer, {entry("b")}));
  EXPECT_EQ(database->sql("SELECT min(revision) FROM hallpass_log"), "4");
  EXPECT_EQ(database->sql("SELECT key FROM hallpass_entries"), "b");

  EXPECT_FALSE(propose(*late, {entry("a")}, {"a"}));
  const News news = late->follow().value();
  EXPECT_EQ(news.extent, Extent::all_after_gap);
  ASSERT_EQ(news.grants.size(), 1U);
  EXPECT_THAT(late->follow().value().grants, IsEmpty());
}

TEST_F(Shared, ARestoreIsNoticedAlsoOnceItHasPassedTheOldRevision) {
  const auto writer = open();
  const auto reader = open("two");
  database->back_up();
  ASSERT_TRUE(propose(*writer, {entry("lost")}));
  ASSERT_TRUE(reader->follow());
  database->restore();
  const auto newcomer = open("three");
  for (const char* id : {"a", "b", "c"}) ASSERT_TRUE(propose(*newcomer, {entry(id)}));

  EXPECT_FALSE(propose(*reader, {entry("d")}));
  EXPECT_EQ(reader->follow().value().extent, Extent::all_after_rewind);
  // It never read its own commit back.
  EXPECT_EQ(writer->follow().value().extent, Extent::all_after_rewind);
  EXPECT_EQ(newcomer->follow().value().extent, Extent::changes);
}

TEST_F(Shared, LeasesNeverAddUpToMoreThanTheBudget) {
  ASSERT_TRUE(open()->import({.grants = {make_grant("a")}, .spending = {{"a", {.requests = 100}}}}));
  std::vector<std::future<std::int64_t>> holders(4);
  for (auto& holder : holders) {
    holder = std::async(std::launch::async, [this] {
      SharedBudgets budgets(database->uri(), "one", 30s);
      for (std::int64_t held = 0;;) {
        const std::int64_t more = budgets.lease({{"a", {}, 1000, held, held, 1, 256}}).value().at(0).held;
        EXPECT_LE(more - held, 900 / 8);
        if (std::exchange(held, more) == more) return held;
      }
    });
  }
  std::int64_t sum = 0;
  for (auto& holder : holders) sum += holder.get();
  EXPECT_EQ(sum, 900);
}

TEST_F(Shared, NamesADamagedGrant) {
  ASSERT_TRUE(put(*open(), {make_grant("g_broken")}));
  database->sql("UPDATE hallpass_entries SET body = '{'");
  EXPECT_THAT(open()->load(store::Ended::whole).error(), HasSubstr("g_broken is damaged"));
}

}  // namespace
}  // namespace hallpass::postgres
