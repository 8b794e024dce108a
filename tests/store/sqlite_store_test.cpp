#include "store/sqlite/sqlite_store.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "grants/terms/fields.hpp"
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
  std::unique_ptr<store::Database> open() const { return sqlite::open(file).value(); }
  std::string refusal() const {
    const auto opened = sqlite::open(file);
    return opened ? "it opened" : opened.error();
  }

  test::TempDir directory;
  std::filesystem::path file = directory / "grants.db";
};

TEST_F(SqliteStore, ItsFilesArePrivateWhateverTheUmask) {
  const mode_t before = ::umask(0);
  const auto store = open();
  ::umask(before);
  ASSERT_TRUE(put(*store, {make_grant("a")}));
  for (const char* name : {"grants.db", "grants.db-wal", "grants.db-shm"}) {
    EXPECT_EQ(std::filesystem::status(directory / name).permissions(), std::filesystem::perms{0600}) << name;
  }
}

TEST_F(SqliteStore, ACommitIsInTheFilesWithoutACleanClose) {
  const auto store = open();
  ASSERT_TRUE(put(*store, {make_grant("a")}));
  const test::TempDir crashed;
  for (const char* name : {"grants.db", "grants.db-wal"}) std::filesystem::copy(directory / name, crashed / name);
  EXPECT_THAT(ids(*sqlite::open(crashed / "grants.db").value()), ElementsAre("a"));
}

TEST_F(SqliteStore, UpgradesTheFirstSchema) {
  Grant ended = make_grant("ended");
  ended.state = GrantState::revoked;
  ended.created_at += 1ms;
  ended.ended_at = noon + 999ms;
  Grant child = make_grant("child");
  child.parent = "live";
  ASSERT_TRUE(put(*open(), {ended, make_grant("live"), child}));
  std::string back =
      "DROP INDEX live_grants; DROP INDEX live_children; DROP INDEX ended_grants; PRAGMA user_version = 1;"
      "ALTER TABLE spending DROP COLUMN model_tokens;";
  for (const std::string column : {"task", "parent", "state", "created_ms", "expires_ms", "ended_ms"}) {
    back += "ALTER TABLE grants DROP COLUMN " + column + ";";
  }
  Outsider(file).run(back.c_str());

  const auto store = open();
  const store::Contents stored = store->load(store::Ended::abridged).value();
  EXPECT_EQ(stored.grants.size(), 2U);
  EXPECT_TRUE(same_terms(stored.ended.find("ended").value().abridged(), Remnant::of(ended).abridged()));
  EXPECT_EQ(stored.ended.find("ended").value().ended_at, ended.ended_at);
  hold(*store, "live", GrantState::revoked);
  EXPECT_THAT(states(*store), ElementsAre("ended revoked", "live revoked", "child revoked"));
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
  ASSERT_TRUE(put(*open(), {make_grant("g_broken")}));
  Outsider(file).run("UPDATE grants SET terms = '{'");
  const auto loaded = open()->load(store::Ended::whole);
  ASSERT_FALSE(loaded);
  EXPECT_THAT(loaded.error(), HasSubstr("g_broken is damaged"));
}

TEST_F(SqliteStore, FailsWhileLockedAndWorksAgainAfterwards) {
  const auto store = open();
  Outsider outsider(file);
  outsider.run("BEGIN IMMEDIATE");
  const Result<bool> refused = put(*store, {make_grant("a")});
  ASSERT_FALSE(refused);
  EXPECT_THAT(refused.error(), HasSubstr("locked"));
  outsider.run("ROLLBACK");
  EXPECT_TRUE(put(*store, {make_grant("b")}));
  EXPECT_THAT(ids(*store), ElementsAre("b"));
}

TEST_F(SqliteStore, ACommitThatFailsHalfwayLeavesNothing) {
  const auto store = open();
  Outsider(file).run(
      "CREATE TRIGGER refuse BEFORE INSERT ON grants WHEN new.id = 'b' BEGIN SELECT raise(ABORT, 'no room'); END");
  EXPECT_FALSE(put(*store, {make_grant("a"), make_grant("b")}));
  EXPECT_THAT(ids(*store), IsEmpty());
  EXPECT_EQ(store->load(store::Ended::whole)->high_water, Instant());
  EXPECT_TRUE(put(*store, {make_grant("a")}));
}

}  // namespace
}  // namespace hallpass
