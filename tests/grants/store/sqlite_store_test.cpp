#include "grants/store/sqlite_store.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "grants/issue.hpp"
#include "grants/json.hpp"
#include "tests/support/files.hpp"

namespace hallpass {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Instant noon{Duration(1'800'000'000'000)};

Grant make_grant(const std::string& id) {
  const GrantSpec spec{.task = "job",
                       .allow = {{"example.com", std::nullopt}, {"db.example.com:5432", 2min}},
                       .deny = {"bad.example.com"},
                       .sources = {Network::parse("192.0.2.0/24").value()},
                       .labels = {{"agent", "builder"}}};
  Grant grant = draft_grant(spec, {}, {}, noon).value();
  grant.id = id;
  grant.token_hash = hash_token(id);
  return grant;
}

/// Another program with the same file open.
class Outsider {
 public:
  explicit Outsider(const std::filesystem::path& file) { sqlite3_open(file.c_str(), &database_); }
  ~Outsider() { sqlite3_close(database_); }
  Outsider(const Outsider&) = delete;
  Outsider& operator=(const Outsider&) = delete;

  void run(const char* sql) {
    EXPECT_EQ(sqlite3_exec(database_, sql, nullptr, nullptr, nullptr), SQLITE_OK) << sqlite3_errmsg(database_);
  }

 private:
  sqlite3* database_ = nullptr;
};

class SqliteStore : public testing::Test {
 protected:
  std::unique_ptr<Store> open() const { return open_sqlite_store(file).value(); }
  std::string refusal() const {
    const auto opened = open_sqlite_store(file);
    return opened ? "it opened" : opened.error();
  }

  static std::vector<Grant> grants(Store& store) {
    std::vector<Grant> all;
    EXPECT_TRUE(store.load([&](Grant grant) { all.push_back(std::move(grant)); }));
    return all;
  }

  static std::vector<std::string> ids(Store& store) {
    std::vector<std::string> all;
    for (const Grant& grant : grants(store)) all.push_back(grant.id);
    return all;
  }

  test::TempDir directory;
  std::filesystem::path file = directory / "grants.db";
};

TEST_F(SqliteStore, GivesBackAWholeGrantAfterReopening) {
  Grant grant = make_grant("child");
  grant.parent = "parent";
  grant.issued_by = "uid:0(root)";
  grant.state = GrantState::revoked;
  grant.ended_at = noon + 1min;
  ASSERT_TRUE(open()->commit({.put = {grant}, .time = noon}));

  const std::vector<Grant> loaded = grants(*open());
  ASSERT_EQ(loaded.size(), 1U);
  EXPECT_TRUE(to_json(loaded[0]) == to_json(grant));
  EXPECT_EQ(loaded[0].token_hash, grant.token_hash);
}

TEST_F(SqliteStore, KeepsSpendingAndDocumentsUntilTheirGrantGoes) {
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

TEST_F(SqliteStore, KeepsTheOrderOfCreationThroughReplacementsAndRemovals) {
  const auto store = open();
  ASSERT_TRUE(store->commit({.put = {make_grant("c"), make_grant("a"), make_grant("b")}, .time = noon}));
  Grant rotated = make_grant("c");
  rotated.token_hash = hash_token("new");
  ASSERT_TRUE(store->commit({.put = {make_grant("c"), rotated}, .remove = {"a", "unknown"}, .time = noon}));

  EXPECT_THAT(ids(*store), ElementsAre("c", "b"));
  EXPECT_EQ(grants(*store).at(0).token_hash, hash_token("new"));
}

TEST_F(SqliteStore, TheHighWaterTimeNeverFalls) {
  EXPECT_EQ(open()->high_water().value(), std::nullopt);
  ASSERT_TRUE(open()->commit({.time = noon}));
  ASSERT_TRUE(open()->commit({.time = noon - 1h}));
  EXPECT_EQ(open()->high_water().value(), noon);
}

TEST_F(SqliteStore, ItsFilesArePrivateWhateverTheUmask) {
  const mode_t before = ::umask(0);
  const auto store = open();
  ::umask(before);
  ASSERT_TRUE(store->commit({.put = {make_grant("a")}, .time = noon}));
  for (const char* name : {"grants.db", "grants.db-wal", "grants.db-shm"}) {
    EXPECT_EQ(std::filesystem::status(directory / name).permissions(), std::filesystem::perms{0600}) << name;
  }
}

TEST_F(SqliteStore, ACommitIsInTheFilesWithoutACleanClose) {
  const auto store = open();
  ASSERT_TRUE(store->commit({.put = {make_grant("a")}, .time = noon}));
  const test::TempDir crashed;
  for (const char* name : {"grants.db", "grants.db-wal"}) std::filesystem::copy(directory / name, crashed / name);
  EXPECT_THAT(ids(*open_sqlite_store(crashed / "grants.db").value()), ElementsAre("a"));
}

TEST_F(SqliteStore, RefusesANewerSchema) {
  open();
  Outsider(file).run("PRAGMA user_version = 99");
  EXPECT_THAT(refusal(), HasSubstr("schema version 99, from a newer hallpass"));
}

TEST_F(SqliteStore, RefusesAnotherProgramsDatabase) {
  Outsider(file).run("CREATE TABLE recipes (name TEXT)");
  EXPECT_THAT(refusal(), HasSubstr("is not a hallpass database"));
}

TEST_F(SqliteStore, RefusesAFileThatIsNoDatabaseAndLeavesItAlone) {
  const std::string text(5000, 'x');
  test::write_file(file, text);
  EXPECT_THAT(refusal(), HasSubstr(file.string()));
  EXPECT_EQ(test::read_file(file), text);
}

TEST_F(SqliteStore, NamesADamagedGrant) {
  ASSERT_TRUE(open()->commit({.put = {make_grant("g_broken")}, .time = noon}));
  Outsider(file).run("UPDATE grants SET terms = '{'");
  const Result<void> loaded = open()->load([](const Grant&) {});
  ASSERT_FALSE(loaded);
  EXPECT_THAT(loaded.error(), HasSubstr("g_broken is damaged"));
}

TEST_F(SqliteStore, FailsWhileLockedAndWorksAgainAfterwards) {
  const auto store = open();
  Outsider outsider(file);
  outsider.run("BEGIN IMMEDIATE");
  const Result<void> refused = store->commit({.put = {make_grant("a")}, .time = noon});
  ASSERT_FALSE(refused);
  EXPECT_THAT(refused.error(), HasSubstr("locked"));
  outsider.run("ROLLBACK");
  EXPECT_TRUE(store->commit({.put = {make_grant("b")}, .time = noon}));
  EXPECT_THAT(ids(*store), ElementsAre("b"));
}

TEST_F(SqliteStore, ACommitThatFailsHalfwayLeavesNothing) {
  const auto store = open();
  Outsider(file).run(
      "CREATE TRIGGER refuse BEFORE INSERT ON grants WHEN new.id = 'b' BEGIN SELECT raise(ABORT, 'no room'); END");
  EXPECT_FALSE(store->commit({.put = {make_grant("a"), make_grant("b")}, .time = noon}));
  EXPECT_THAT(ids(*store), IsEmpty());
  EXPECT_EQ(store->high_water().value(), std::nullopt);
  EXPECT_TRUE(store->commit({.put = {make_grant("a")}, .time = noon}));
}

}  // namespace
}  // namespace hallpass
