#include "store/sqlite/connection.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/system.hpp"

namespace hallpass::sqlite {
namespace {

constexpr std::int64_t application_id = 0x68706173;  // "hpas"
/// How long a lock that another program holds is waited for.
constexpr int busy_timeout_ms = 250;

constexpr std::string_view first_version = R"(
  CREATE TABLE grants (
    position   INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    token_hash BLOB NOT NULL,
    terms      TEXT NOT NULL
  );
  CREATE TABLE spending (
    grant_id   TEXT PRIMARY KEY,
    requests   INTEGER NOT NULL,
    bytes_up   INTEGER NOT NULL,
    bytes_down INTEGER NOT NULL,
    uses       TEXT NOT NULL
  ) WITHOUT ROWID;
  CREATE TABLE documents (
    position INTEGER PRIMARY KEY,
    kind     INTEGER NOT NULL,
    key      TEXT NOT NULL,
    grant_id TEXT NOT NULL,
    body     TEXT NOT NULL,
    UNIQUE (kind, key)
  );
  CREATE INDEX documents_by_grant ON documents (grant_id);
  CREATE TRIGGER remove_with_grant AFTER DELETE ON grants BEGIN
    DELETE FROM spending WHERE grant_id = old.id;
    DELETE FROM documents WHERE grant_id = old.id;
  END;
  CREATE TABLE clock (
    only_row      INTEGER PRIMARY KEY CHECK (only_row = 1),
    high_water_ms INTEGER NOT NULL
  );
)";

/// What a start needs of the grants that have ended stands in an index, so that it reads none of their terms.
/// Terms that are damaged stay among the live ones, where loading names them.
constexpr std::string_view second_version = R"(
  ALTER TABLE grants ADD COLUMN task       TEXT NOT NULL DEFAULT '';
  ALTER TABLE grants ADD COLUMN parent     TEXT NOT NULL DEFAULT '';
  ALTER TABLE grants ADD COLUMN state      TEXT NOT NULL DEFAULT 'active';
  ALTER TABLE grants ADD COLUMN created_ms INTEGER;
  ALTER TABLE grants ADD COLUMN expires_ms INTEGER;
  ALTER TABLE grants ADD COLUMN ended_ms   INTEGER;  -- Null while it is live.
  UPDATE grants SET
    task       = coalesce(json_extract(terms, '$.task'), ''),
    parent     = coalesce(json_extract(terms, '$.parent'), ''),
    state      = coalesce(json_extract(terms, '$.state'), ''),
    created_ms = round((julianday(json_extract(terms, '$.created_at')) - 2440587.5) * 86400000),
    expires_ms = round((julianday(json_extract(terms, '$.expires_at')) - 2440587.5) * 86400000),
    ended_ms   = CASE WHEN json_extract(terms, '$.state') IN ('expired', 'revoked') THEN round((julianday(
                   coalesce(json_extract(terms, '$.ended_at'), json_extract(terms, '$.expires_at')))
                   - 2440587.5) * 86400000) END
  WHERE json_valid(terms);
  CREATE INDEX live_grants ON grants (position) WHERE ended_ms IS NULL;
  CREATE INDEX live_children ON grants (parent) WHERE ended_ms IS NULL AND parent <> '';
  CREATE INDEX ended_grants ON grants (id, task, parent, token_hash, state, created_ms, expires_ms, ended_ms)
    WHERE ended_ms IS NOT NULL;
)";

constexpr std::string_view third_version = "ALTER TABLE spending ADD COLUMN model_tokens INTEGER NOT NULL DEFAULT 0;";

/// Each takes the schema from the version of its index to the next. None is changed once it is released.
constexpr std::array migrations{first_version, second_version, third_version};
constexpr auto schema_version = static_cast<std::int64_t>(migrations.size());

/// SQLite would create the file under the umask, and gives its side files the mode of this one.
Result<void> make_private(const std::filesystem::path& file) {
  const int created = ::open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (created >= 0) ::close(created);
  if ((created >= 0 || errno == EEXIST) && ::chmod(file.c_str(), 0600) == 0) return {};
  return system_fault("open", file);
}

/// What `value` points to must live until the statement has run.
int bind(sqlite3_stmt* statement, int index, const Value& value) {
  if (const auto* number = std::get_if<std::int64_t>(&value)) return sqlite3_bind_int64(statement, index, *number);
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    // SQLite takes a null pointer for NULL.
    return sqlite3_bind_text64(statement, index, text->empty() ? "" : text->data(), text->size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  }
  const auto bytes = std::get<std::span<const std::uint8_t>>(value);
  return sqlite3_bind_blob64(statement, index, bytes.data(), bytes.size(), SQLITE_STATIC);
}

}  // namespace

std::string_view Row::text(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

std::int64_t Row::number(int column) const { return sqlite3_column_int64(statement_, column); }

void Connection::Release::operator()(sqlite3* database) const { sqlite3_close(database); }
void Connection::Release::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Result<void> Connection::open(const std::filesystem::path& file) {
  if (Result<void> made = file.empty() ? Result<void>() : make_private(file); !made) return made;
  file_ = file.empty() ? "the run's store" : file.string();
  sqlite3* database = nullptr;
  const int status = sqlite3_open_v2(file.c_str(), &database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  database_.reset(database);
  if (status != SQLITE_OK) return fault("open");
  sqlite3_busy_timeout(database, busy_timeout_ms);
  if (Result<void> usable = check_or_create(); !usable) return usable;
  return execute("open", "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216");
}

Result<void> Connection::check_or_create() {
  std::int64_t tables = 0;
  std::int64_t application = 0;
  std::int64_t version = 0;
  Result<void> read =
      run("SELECT (SELECT count(*) FROM sqlite_master), * FROM pragma_application_id, pragma_user_version", {},
          [&](const Row& row) -> Result<void> {
            tables = row.number(0);
            application = row.number(1);
            version = row.number(2);
            return {};
          });
  if (!read) return read;
  if (tables == 0 && application == 0 && version == 0) {
    // Costs one sync, for the header. An empty database needs no rollback journal on disk, and the schema lies in the
    // write-ahead log, all of which the first commit syncs.
    const Result<void> set =
        execute("create", "PRAGMA journal_mode = MEMORY; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF");
    return set ? upgrade(0) : set;
  }
  if (application != application_id || version < 1) {
    return std::unexpected(fmt::format("{} is not a hallpass database; move it away", file_));
  }
  if (version == schema_version) return {};
  if (version < schema_version) return upgrade(version);
  return std::unexpected(fmt::format(
      "{} has schema version {}, from a newer hallpass; this one reads up to {}. Upgrade hallpass, or use another "
      "state directory",
      file_, version, schema_version));
}

Result<void> Connection::upgrade(std::int64_t version) {
  std::string script = "BEGIN IMMEDIATE;";
  for (const std::string_view step : std::span(migrations).subspan(static_cast<std::size_t>(version))) script += step;
  script += fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}; COMMIT", application_id, schema_version);
  return execute(version == 0 ? "create" : "upgrade", script.c_str());
}

Result<void> Connection::alone(const Work& work) {
  const std::lock_guard lock(mutex_);
  return work();
}

Result<void> Connection::transaction(const Work& work) {
  const std::lock_guard lock(mutex_);
  Result<void> done = run("BEGIN IMMEDIATE");
  if (done) done = work();
  if (done) done = run("COMMIT");
  if (sqlite3_get_autocommit(database_.get()) == 0) std::ignore = run("ROLLBACK");
  return done;
}

Result<void> Connection::run(const char* sql, std::initializer_list<Value> values,
                             const std::function<Result<void>(const Row&)>& each) {
  const std::string_view verb = each ? "read" : "write";
  auto& prepared = prepared_[sql];
  sqlite3_stmt* statement = prepared.get();
  if (statement == nullptr) {
    if (sqlite3_prepare_v2(database_.get(), sql, -1, &statement, nullptr) != SQLITE_OK) return fault(verb);
    prepared.reset(statement);
  }
  int index = 0;
  for (const Value& value : values) {
    if (bind(statement, ++index, value) != SQLITE_OK) return fault(verb);
  }
  Result<void> done;
  int status = SQLITE_OK;
  while (done && (status = sqlite3_step(statement)) == SQLITE_ROW) {
    if (const Result<void> taken = each(Row(statement)); !taken) done = std::unexpected(file_ + ": " + taken.error());
  }
  if (done && status != SQLITE_DONE) done = fault(verb);
  sqlite3_reset(statement);
  return done;
}

Result<void> Connection::execute(std::string_view verb, const char* script) {
  if (sqlite3_exec(database_.get(), script, nullptr, nullptr, nullptr) != SQLITE_OK) return fault(verb);
  return {};
}

std::unexpected<std::string> Connection::fault(std::string_view verb) const {
  return std::unexpected(fmt::format("cannot {} {}: {}", verb, file_, sqlite3_errmsg(database_.get())));
}

}  // namespace hallpass::sqlite
