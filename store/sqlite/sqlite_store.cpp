#include "store/sqlite/sqlite_store.hpp"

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

#include "grants/terms/json.hpp"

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

bool bind_number(const Statement& statement, int index, std::uint64_t number) {
  return sqlite3_bind_int64(statement.get(), index, static_cast<std::int64_t>(number)) == SQLITE_OK;
}

std::uint64_t number_column(const Statement& statement, int index) {
  return static_cast<std::uint64_t>(sqlite3_column_int64(statement.get(), index));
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

std::optional<Spending> read_spending(const Statement& row) {
  Spending spending{number_column(row, 1), number_column(row, 2), number_column(row, 3), {}};
  boost::json::error_code error;
  const boost::json::value uses = boost::json::parse(column(row, 4), error);
  if (error || !uses.is_object()) return std::nullopt;
  for (const auto& use : uses.get_object()) {
    spending.uses[use.key()] = use.value().to_number<std::uint64_t>(error);
    if (error) return std::nullopt;
  }
  return spending;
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
    return prepare_writes() ? Result<void>() : fault("open");
  }

  Result<void> load(const std::function<void(Grant)>& each) override {
    return read("SELECT id, terms, token_hash FROM grants ORDER BY position",
                [&](const Statement& row) -> Result<void> {
                  Result<Grant> grant = read_grant(column(row, 1), column(row, 2));
                  if (!grant)
                    return std::unexpected(fmt::format("grant {} is damaged: {}", column(row, 0), grant.error()));
                  each(std::move(*grant));
                  return {};
                });
  }

  Result<void> load_spending(const std::function<void(const std::string&, const Spending&)>& each) override {
    return read("SELECT grant_id, requests, bytes_up, bytes_down, uses FROM spending",
                [&](const Statement& row) -> Result<void> {
                  const std::optional<Spending> spending = read_spending(row);
                  if (!spending)
                    return std::unexpected(fmt::format("the spending of grant {} is damaged", column(row, 0)));
                  each(std::string(column(row, 0)), *spending);
                  return {};
                });
  }

  Result<void> load_documents(const std::function<void(const Document&)>& each) override {
    return read("SELECT kind, key, grant_id, body FROM documents ORDER BY position",
                [&](const Statement& row) -> Result<void> {
                  each({static_cast<Document::Kind>(number_column(row, 0)), std::string(column(row, 1)),
                        std::string(column(row, 2)), std::string(column(row, 3))});
                  return {};
                });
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

  bool prepare_writes() {
    const auto into = [this](Statement& statement, const char* sql) { return (statement = prepare(sql)) != nullptr; };
    return into(put_,
                "INSERT INTO grants (id, token_hash, terms) VALUES (?1, ?2, ?3) "
                "ON CONFLICT (id) DO UPDATE SET token_hash = ?2, terms = ?3") &&
           into(remove_, "DELETE FROM grants WHERE id = ?1") &&
           into(spend_, "INSERT OR REPLACE INTO spending VALUES (?1, ?2, ?3, ?4, ?5)") &&
           into(put_document_,
                "INSERT INTO documents (kind, key, grant_id, body) VALUES (?1, ?2, ?3, ?4) "
                "ON CONFLICT (kind, key) DO UPDATE SET grant_id = ?3, body = ?4") &&
           into(remove_document_, "DELETE FROM documents WHERE kind = ?1 AND key = ?2") &&
           into(raise_,
                "INSERT INTO clock VALUES (1, ?1) "
                "ON CONFLICT (only_row) DO UPDATE SET high_water_ms = max(high_water_ms, ?1)");
  }

  Result<void> read(const char* sql, const std::function<Result<void>(const Statement&)>& each) {
    const Statement rows = prepare(sql);
    if (!rows) return fault("read");
    int status = SQLITE_OK;
    while ((status = sqlite3_step(rows.get())) == SQLITE_ROW) {
      if (const Result<void> taken = each(rows); !taken) return std::unexpected(file_ + ": " + taken.error());
    }
    if (status != SQLITE_DONE) return fault("read");
    return {};
  }

  bool write(const std::string& grant, const Spending& spending) {
    boost::json::object counts;
    for (const auto& [rule, count] : spending.uses) counts[rule] = count;
    const std::string uses = boost::json::serialize(counts);
    return bind_text(spend_, 1, grant) && bind_number(spend_, 2, spending.requests) &&
           bind_number(spend_, 3, spending.bytes_up) && bind_number(spend_, 4, spending.bytes_down) &&
           bind_text(spend_, 5, uses) && run(spend_);
  }

  bool write(const Document& document) {
    const Statement& statement = document.body.empty() ? remove_document_ : put_document_;
    if (!bind_number(statement, 1, static_cast<std::uint64_t>(document.kind)) ||
        !bind_text(statement, 2, document.key)) {
      return false;
    }
    if (document.body.empty()) return run(statement);
    return bind_text(statement, 3, document.grant) && bind_text(statement, 4, document.body) && run(statement);
  }

  bool write(const Commit& changes) {
    for (const Grant& grant : changes.put) {
      const std::string terms = boost::json::serialize(to_json(grant));
      const TokenHash& hash = grant.token_hash;
      const bool bound = bind_text(put_, 1, grant.id) && bind_text(put_, 3, terms) &&
                         sqlite3_bind_blob64(put_.get(), 2, hash.data(), hash.size(), SQLITE_STATIC) == SQLITE_OK;
      if (!bound || !run(put_)) return false;
    }
    for (const auto& [grant, spending] : changes.spent) {
      if (!write(grant, spending)) return false;
    }
    for (const Document& document : changes.documents) {
      if (!write(document)) return false;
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
  Statement spend_;
  Statement put_document_;
  Statement remove_document_;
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
