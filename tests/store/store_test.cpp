// What every Store must do.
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

  std::unique_ptr<Store> open() const {
    if (database) return postgres::SharedStore::open(database->uri(), "one").value();
    return open_sqlite_store(directory / "grants.db").value();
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
  ASSERT_TRUE(open()->commit({.put = {grant}, .time = noon}));

  const std::vector<Grant> loaded = grants(*open());
  ASSERT_EQ(loaded.size(), 1U);
  EXPECT_TRUE(to_json(loaded[0]) == to_json(grant));
  EXPECT_EQ(loaded[0].token_hash, grant.token_hash);
}

TEST_P(AnyStore, KeepsSpendingAndDocumentsUntilTheirGrantGoes) {
  using enum Document::Kind;
  const Spending spent{7, UINT64_MAX, 0, {{"db.example.com:5432", 2}}};
  ASSERT_TRUE(open()->commit(
      {.put = {make_grant("a"), make_grant("b")},
       .spent = {{"a", {}}, {"b", spent}},
       .documents = {
           {approval, "x", "a", "1"}, {lockdown, "x", "", "2"}, {approval, "y", "b", "3"}, {contact, "z", "", "4"}}}));
  ASSERT_TRUE(open()->commit(
      {.remove = {"b"}, .spent = {{"a", spent}}, .documents = {{approval, "x", "a", "5"}, {contact, "z"}}}));

  std::map<std::string, Spending> spending;
  std::vector<std::string> bodies;
  ASSERT_TRUE(open()->load_spending([&](const std::string& id, const Spending& each) { spending[id] = each; }));
  ASSERT_TRUE(open()->load_documents([&](const Document& each) { bodies.push_back(each.body); }));
  EXPECT_TRUE((spending == std::map<std::string, Spending>{{"a", spent}}));
  EXPECT_THAT(bodies, ElementsAre("5", "2"));
}

TEST_P(AnyStore, KeepsTheOrderOfCreationThroughReplacementsAndRemovals) {
  const auto store = open();
  ASSERT_TRUE(store->commit({.put = {make_grant("c"), make_grant("a"), make_grant("b")}, .time = noon}));
  Grant rotated = make_grant("c");
  rotated.token_hash = hash_token("new");
  ASSERT_TRUE(store->commit({.put = {make_grant("c"), rotated}, .remove = {"a", "unknown"}, .time = noon}));

  EXPECT_THAT(ids(*store), ElementsAre("c", "b"));
  EXPECT_EQ(grants(*store).at(0).token_hash, hash_token("new"));
}

TEST_P(AnyStore, TheHighWaterTimeNeverFalls) {
  EXPECT_EQ(open()->high_water().value(), std::nullopt);
  ASSERT_TRUE(open()->commit({.time = noon}));
  ASSERT_TRUE(open()->commit({.time = noon - 1h}));
  EXPECT_EQ(open()->high_water().value(), noon);
}

}  // namespace
}  // namespace hallpass
