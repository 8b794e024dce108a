// What every database must do.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "grants/terms/json.hpp"
#include "store/postgres/shared_store.hpp"
#include "store/sqlite/sqlite_store.hpp"
#include "tests/store/fixtures.hpp"
#include "tests/support/files.hpp"
#include "tests/support/postgres.hpp"

namespace hallpass {
namespace {

using testing::ElementsAre;

class AnyStore : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "sqlite") return;
    if (!test::Postgres::installed()) GTEST_SKIP() << "PostgreSQL is not installed";
    database.emplace();
  }

  std::unique_ptr<store::Database> open() const {
    if (database) return postgres::SharedStore::open(database->uri(), "one").value();
    return sqlite::open(directory / "grants.db").value();
  }

  test::TempDir directory;
  std::optional<test::Postgres> database;
};

INSTANTIATE_TEST_SUITE_P(Stores, AnyStore, testing::Values("sqlite", "postgres"),
                         [](const auto& which) { return which.param; });

TEST_P(AnyStore, GivesBackAWholeGrantAfterReopening) {
  Grant grant = make_grant("child");
  grant.parent = "parent";
  grant.labels["odd"] = std::string("a\0'\"\\\xc3\xa9", 7);
  grant.issued_by = "uid:0(root)";
  grant.state = GrantState::revoked;
  grant.ended_at = noon + 1min;
  ASSERT_TRUE(put(*open(), {grant}));

  const std::vector<Grant> loaded = grants(*open());
  ASSERT_EQ(loaded.size(), 1U);
  EXPECT_TRUE(to_json(loaded[0]) == to_json(grant));
  EXPECT_EQ(loaded[0].token_hash, grant.token_hash);
}

TEST_P(AnyStore, AStartAbridgesEndedGrantsAndRecallsThemWhole) {
  Grant child = make_grant("child");
  child.parent = "live";
  const auto first = open();
  ASSERT_TRUE(put(*first, {make_grant("live"), child}));
  ASSERT_TRUE(first->budgets().report({{"live", Spending{1}}, {"child", Spending{2}}}));
  hold(*first, "child", GrantState::revoked, noon + 1min);
  child.state = GrantState::revoked;
  child.ended_at = noon + 1min;

  const auto second = open();
  const store::Contents stored = second->load(store::Ended::abridged).value();
  ASSERT_EQ(stored.grants.size(), 1U);
  EXPECT_THAT(stored.spending, ElementsAre(testing::Key("live")));
  EXPECT_TRUE(to_json(stored.ended.find(child.token_hash).value().abridged()) ==
              to_json(Remnant::of(child).abridged()));
  store::Recalled recalled = second->recall({"unknown", "child"}).value();
  ASSERT_EQ(recalled.grants.size(), 1U);
  EXPECT_TRUE(to_json(recalled.grants["child"]) == to_json(child));
  EXPECT_EQ(recalled.spending["child"].requests, 2U);
}

TEST_P(AnyStore, RecallsLargeGrantsAFewAtATime) {
  std::vector<Grant> large{make_grant("a"), make_grant("b"), make_grant("c")};
  for (Grant& grant : large) grant.issued_by.assign(store::most_recalled_bytes / 2, 'x');
  const auto store = open();
  ASSERT_TRUE(put(*store, large));
  EXPECT_THAT(store->recall({"c", "a", "b"}).value().grants, ElementsAre(testing::Key("a"), testing::Key("c")));
}

TEST_P(AnyStore, KeepsSpendingAndDocumentsUntilTheirGrantGoes) {
  using enum Document::Kind;
  const Spending spent{7, UINT64_MAX, 0, {{"db.example.com:5432", 2}}, 800};
  const auto first = open();
  ASSERT_TRUE(
      put(*first, {make_grant("a"), make_grant("b")},
          {{approval, "x", "a", "1"}, {lockdown, "x", "", "2"}, {approval, "y", "b", "3"}, {contact, "z", "", "4"}}));
  ASSERT_TRUE(first->budgets().report({{"a", Spending()}, {"b", spent}}));
  hold(*first, "b", GrantState::revoked);
  ASSERT_TRUE(first->keep({.documents = {{{approval, "x", "a", "5"}}, {{contact, "z"}}}, .pruned = {"b"}}, noon));
  ASSERT_TRUE(first->keep({.documents = {{{approval, "late", "b", "6"}}}}, noon));
  ASSERT_TRUE(first->budgets().report({{"a", spent}, {"b", spent}}));

  const store::Contents stored = open()->load(store::Ended::whole).value();
  std::vector<std::string> bodies;
  bodies.reserve(stored.documents.size());
  for (const Document& document : stored.documents) bodies.push_back(document.body);
  EXPECT_TRUE((stored.spending == std::map<std::string, Spending>{{"a", spent}}));
  EXPECT_THAT(bodies, ElementsAre("5", "2"));
}

TEST_P(AnyStore, KeepsTheOrderOfCreationThroughReplacementsAndRemovals) {
  const auto store = open();
  ASSERT_TRUE(put(*store, {make_grant("c"), make_grant("a"), make_grant("b")}));
  Grant rotated = make_grant("c");
  rotated.token_hash = hash_token("new");
  ASSERT_TRUE(put(*store, {make_grant("c"), rotated}));
  hold(*store, "a", GrantState::revoked);
  ASSERT_TRUE(store->keep({.pruned = {"a", "unknown"}}, noon));

  EXPECT_THAT(ids(*store), ElementsAre("c", "b"));
  EXPECT_EQ(grants(*store).at(0).token_hash, hash_token("new"));
}

TEST_P(AnyStore, TheHighWaterTimeNeverFalls) {
  // PostgreSQL takes no time that is ahead of its own.
  const Instant past(Duration(1'000'000'000'000));
  EXPECT_EQ(open()->load(store::Ended::whole)->high_water, Instant());
  ASSERT_TRUE(put(*open(), {make_grant("a")}, {}, past));
  ASSERT_TRUE(put(*open(), {make_grant("b")}, {}, past - 1h));
  EXPECT_EQ(open()->load(store::Ended::whole)->high_water, past);
}

TEST_P(AnyStore, AnEndReachesDescendantsAndASuspensionKeepsTheTerms) {
  const auto child = [](const char* id, const char* parent) {
    Grant grant = make_grant(id);
    grant.parent = parent;
    return grant;
  };
  Grant rotated = make_grant("other");
  rotated.token_hash = hash_token("new");
  ASSERT_TRUE(put(*open(), {make_grant("a"), child("b", "a"), rotated, child("d", "other")}));
  const auto store = open();
  ASSERT_TRUE(store->load(store::Ended::whole));
  ASSERT_TRUE(put(*store, {child("c", "b")}));
  hold(*store, "a", GrantState::revoked);
  hold(*store, "a", GrantState::suspended);
  hold(*store, "other", GrantState::suspended);
  const store::News news = store->follow().value();
  EXPECT_TRUE(std::ranges::any_of(news.grants, [](const store::GrantEntry& entry) {
    return entry.grant.id == "c" && entry.grant.state == GrantState::revoked;
  }));
  EXPECT_THAT(states(*store), ElementsAre("a revoked", "b revoked", "other suspended", "d active", "c revoked"));
  EXPECT_EQ(grants(*store).at(2).token_hash, hash_token("new"));
}

TEST_P(AnyStore, ALateExpiryOrPruningSparesAnExtendedGrant) {
  const auto store = open();
  ASSERT_TRUE(put(*store, {make_grant("a")}));
  hold(*store, "a", GrantState::expired, noon + 59min);
  ASSERT_TRUE(store->keep({.pruned = {"a"}}, noon));
  EXPECT_THAT(states(*store), ElementsAre("a active"));
  hold(*store, "a", GrantState::expired, noon + 1h);
  ASSERT_TRUE(store->keep({.pruned = {"a"}}, noon));
  EXPECT_THAT(states(*store), ElementsAre());
}

TEST_P(AnyStore, WhatOneRunHasLeasedStaysTakenUnlessItIsGivenBack) {
  ASSERT_TRUE(put(*open(), {make_grant("a")}));
  for (const Budget& budget :
       {Budget{Counter::bytes_down}, Budget{Counter::model_tokens}, Budget{.rule = "db.example.com:5432"}}) {
    const auto lease = [&](store::Database& run, std::int64_t held, std::int64_t need, std::int64_t wish = 0) {
      return run.budgets().lease({{"a", budget, 1000, held, 0, need, wish}}).value().at(0).held;
    };
    const auto crashes = open();
    EXPECT_EQ(lease(*crashes, 0, 1, 500), 125);
    // A report that lags must not give it back.
    ASSERT_TRUE(crashes->budgets().report({{"a", Spending()}}));
    const auto stops = open();
    EXPECT_EQ(lease(*stops, 0, 5000), 875);
    EXPECT_EQ(lease(*stops, 75, 0), 75);
    EXPECT_EQ(lease(*open(), 0, 5000), 800);
    EXPECT_EQ(lease(*open(), 0, 1), 0);
  }
}

}  // namespace
}  // namespace hallpass
