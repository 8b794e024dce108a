#include "grants/store/sqlite_store.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "grants/json.hpp"

namespace hallpass {
namespace {

constexpr std::int64_t application_id = 0x68706173;  // "hpas"
constexpr std::int64_t schema_version = 1;
// Revocations wait on the same thread, so a lock that another program holds is not waited out.
constexpr int busy_timeout_ms = 25;

constexpr std::string_view schema = R"(
  CREATE TABLE grants (
    position   INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    token_hash BLOB NOT NULL,
    terms      TEXT NOT NULL
  );
  CREATE TABLE clock (
    only_row      INTEGER PRIMARY KEY CHECK (only_row = 1),
    high_water_ms INTEGER NOT NULL
  );
)";

struct Release {
  void operator()(sqlite3* database) const { sqlite3_close(database); }
  void operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }
};
using Statement = std::unique_ptr<sqlite3_stmt, Release>;

std::string_view column(const Statement& statement, int index) {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement.get(), index));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement.get(), index))};
}

/// `text` must live until the statement has run.
bool bind_text(const Statement& statement, int index, const std::string& text) {
  return sqlite3_bind_text64(statement.get(), index, text.data(), text.size(), SQLITE_STATIC, SQLITE_UTF8) == SQLITE_OK;
}

bool run(const Statement& statement) {
  const bool done = sqlite3_step(statement.get()) == SQLITE_DONE;
  sqlite3_reset(statement.get());
  return done;
}

Result<Grant> read_grant(std::string_view terms, std::string_view token_hash) {
  boost::json::error_code error;
  const boost::json::value json = boost::json::parse(terms, error);
  if (error) return std::unexpected("its terms are not JSON");
  if (token_hash.size() != TokenHash{}.size()) return std::unexpected("its token hash has the wrong length");
  Result<Grant> grant = grant_from_json(json);
  if (grant) std::memcpy(grant->token_hash.data(), token_hash.data(), token_hash.size());
  return grant;
}

/// SQLite would create the file under the umask, and gives its side files the mode of this one.
Result<void> make_private(const std::filesystem::path& file) {
  const int created = ::open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (created >= 0) ::close(created);
  if ((created >= 0 || errno == EEXIST) && ::chmod(file.c_str(), 0600) == 0) return {};
  return std::unexpected(fmt::format("cannot open {}: {}", file.string(), std::generic_category().message(errno)));
}

class SqliteStore final : public Store {
 public:
  explicit SqliteStore(const std::filesystem::path& file) : file_(file.string()) {}

  Result<void> open() {
    sqlite3* database = nullptr;
    const int status = sqlite3_open_v2(file_.c_str(), &database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
    database_.reset(database);
    if (status != SQLITE_OK) return fault("open");
    sqlite3_busy_timeout(database, busy_timeout_ms);
    if (Result<void> usable = check_or_create(); !usable) return usable;
    if (!execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216")) {
      return fault("open");
    }
    put_ = prepare(
        "INSERT INTO grants (id, token_hash, terms) VALUES (?1, ?2, ?3) "
        "ON CONFLICT (id) DO UPDATE SET token_hash = ?2, terms = ?3");
    if (put_) remove_ = prepare("DELETE FROM grants WHERE id = ?1");
    if (remove_) {
      raise_ = prepare(
          "INSERT INTO clock VALUES (1, ?1) "
          "ON CONFLICT (only_row) DO UPDATE SET high_water_ms = max(high_water_ms, ?1)");
    }
    if (!raise_) return fault("open");
    return {};
  }

  Result<void> load(const std::function<void(Grant)>& each) override {
    const Statement rows = prepare("SELECT id, terms, token_hash FROM grants ORDER BY position");
    if (!rows) return fault("read");
    int status = SQLITE_OK;
    while ((status = sqlite3_step(rows.get())) == SQLITE_ROW) {
      Result<Grant> grant = read_grant(column(rows, 1), column(rows, 2));
      if (!grant) {
        return std::unexpected(fmt::format("{}: grant {} is damaged: {}", file_, column(rows, 0), grant.error()));
      }
      each(std::move(*grant));
    }
    if (status != SQLITE_DONE) return fault("read");
    return {};
  }

  Result<std::optional<Instant>> high_water() override {
    const std::optional<std::int64_t> time = number("SELECT coalesce(max(high_water_ms), -1) FROM clock");
    if (!time) return fault("read");
    if (*time < 0) return std::optional<Instant>();
    return Instant(Duration(*time));
  }

  Result<void> commit(const Commit& changes) override {
    if (execute("BEGIN IMMEDIATE") && write(changes) && execute("COMMIT")) return {};
    std::unexpected<std::string> failure = fault("write");
    if (sqlite3_get_autocommit(database_.get()) == 0) execute("ROLLBACK");
    return failure;
  }

 private:
  Result<void> check_or_create() {
    const std::optional<std::int64_t> tables = number("SELECT count(*) FROM sqlite_master");
    if (!tables) return fault("read");
    const std::optional<std::int64_t> application = number("PRAGMA application_id");
    const std::optional<std::int64_t> version = number("PRAGMA user_version");
    if (!application || !version) return fault("read");
    if (*tables == 0 && *application == 0 && *version == 0) return create();
    if (*application != application_id || *version < 1) {
      return std::unexpected(fmt::format("{} is not a hallpass database; move it away", file_));
    }
    if (*version > schema_version) {
      return std::unexpected(fmt::format(
          "{} has schema version {}, from a newer hallpass; this one reads up to {}. Upgrade hallpass, or use another "
          "state directory",
          file_, *version, schema_version));
    }
    return {};
  }

  /// Costs one sync, for the header. An empty database needs no rollback journal on disk, and the schema lies in the
  /// write-ahead log, all of which the first commit syncs.
  Result<void> create() {
    const std::string script = fmt::format(
        "PRAGMA journal_mode = MEMORY; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
        "BEGIN; {} PRAGMA application_id = {}; PRAGMA user_version = {}; COMMIT",
        schema, application_id, schema_version);
    if (!execute(script.c_str())) return fault("create");
    return {};
  }

  bool write(const Commit& changes) {
    for (const Grant& grant : changes.put) {
      const std::string terms = boost::json::serialize(to_json(grant));
      const TokenHash& hash = grant.token_hash;
      const bool bound = bind_text(put_, 1, grant.id) && bind_text(put_, 3, terms) &&
                         sqlite3_bind_blob64(put_.get(), 2, hash.data(), hash.size(), SQLITE_STATIC) == SQLITE_OK;
      if (!bound || !run(put_)) return false;
    }
    for (const std::string& id : changes.remove) {
      if (!bind_text(remove_, 1, id) || !run(remove_)) return false;
    }
    return sqlite3_bind_int64(raise_.get(), 1, changes.time.time_since_epoch().count()) == SQLITE_OK && run(raise_);
  }

  bool execute(const char* sql) { return sqlite3_exec(database_.get(), sql, nullptr, nullptr, nullptr) == SQLITE_OK; }

  Statement prepare(const char* sql) {
    sqlite3_stmt* statement = nullptr;
    sqlite3_prepare_v2(database_.get(), sql, -1, &statement, nullptr);
    return Statement(statement);
  }

  std::optional<std::int64_t> number(const char* sql) {
    const Statement statement = prepare(sql);
    if (!statement || sqlite3_step(statement.get()) != SQLITE_ROW) return std::nullopt;
    return sqlite3_column_int64(statement.get(), 0);
  }

  std::unexpected<std::string> fault(std::string_view verb) const {
    return std::unexpected(fmt::format("cannot {} {}: {}", verb, file_, sqlite3_errmsg(database_.get())));
  }

  std::string file_;
  std::unique_ptr<sqlite3, Release> database_;
  Statement put_;
  Statement remove_;
  Statement raise_;
};

}  // namespace

Result<std::unique_ptr<Store>> open_sqlite_store(const std::filesystem::path& file) {
  if (Result<void> made = make_private(file); !made) return std::unexpected(std::move(made.error()));
  auto store = std::make_unique<SqliteStore>(file);
  if (Result<void> opened = store->open(); !opened) return std::unexpected(std::move(opened.error()));
  return store;
}

}  // namespace hallpass
