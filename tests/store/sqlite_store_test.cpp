#include "store/sqlite/sqlite_store.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "tests/store/fixtures.hpp"
#include "tests/support/files.hpp"

namespace hallpass {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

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

  test::TempDir directory;
  std::filesystem::path file = directory / "grants.db";
};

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
