#include "audit/fleet/schema.hpp"

#include <fmt/core.h>

namespace hallpass::audit::fleet {
namespace {

constexpr std::int64_t schema_version = 1;

// Advisory locks with two keys never meet those with one. The first key spells "hpau".
constexpr std::string_view definition_lock = "1752195445, 1";
constexpr std::string_view past_days_lock = "1752195445, 2";

constexpr std::string_view tables = R"(
CREATE TABLE hallpass_audit.logs (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  origin text NOT NULL,
  node text NOT NULL CHECK (node ~ '^[A-Za-z0-9._-]+$'),
  start bigint NOT NULL,
  first bigint NOT NULL,
  shipped bigint NOT NULL,
  root text NOT NULL,
  pruned_before timestamptz,
  UNIQUE (origin, start)
) WITH (fillfactor = 50);

CREATE TABLE hallpass_audit.records (
  log uuid NOT NULL,
  seq bigint NOT NULL,
  time timestamptz NOT NULL,
  mark integer NOT NULL,
  line text NOT NULL,
  PRIMARY KEY (log, seq, time)
) PARTITION BY RANGE (time);
CREATE INDEX ON hallpass_audit.records (time);

CREATE TABLE hallpass_audit.checkpoints (
  log uuid NOT NULL,
  shipped bigint NOT NULL,
  note text NOT NULL,
  key text NOT NULL,
  PRIMARY KEY (log, shipped)
);

CREATE TABLE hallpass_audit.subtrees (
  log uuid NOT NULL,
  below bigint NOT NULL,
  level smallint NOT NULL CHECK (level BETWEEN 0 AND 62),
  hash text NOT NULL,
  PRIMARY KEY (log, below, level)
);

CREATE TABLE hallpass_audit.kept (
  log uuid NOT NULL,
  seq bigint NOT NULL,
  line text NOT NULL,
  PRIMARY KEY (log, seq)
);
)";

// These run with their owner's rights, so that a shipper needs none to read or to change a table. It has to know a
// log's random origin to learn or move that log's position.
constexpr std::string_view functions = R"(
CREATE FUNCTION hallpass_audit.version() RETURNS integer LANGUAGE sql AS 'SELECT {version}';

CREATE FUNCTION hallpass_audit.reached(its_origin text) RETURNS TABLE (shipped bigint, root text)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT shipped, root FROM hallpass_audit.logs WHERE origin = its_origin ORDER BY start DESC LIMIT 1
$$;

CREATE FUNCTION hallpass_audit.advance(its_origin text, its_node text, expected bigint, expected_root text,
  batch_first bigint, batch_end bigint, batch_root text, day date, its_note text, its_key text) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET datestyle = 'ISO' AS $$
DECLARE
  part name := 'records_' || to_char(day, 'YYYYMMDD');
  known hallpass_audit.logs;
BEGIN
  IF day < (now() + interval '5 minutes')::date THEN
    PERFORM pg_advisory_xact_lock_shared({past_days_lock});
  END IF;
  FOR pass IN 1..2 LOOP
    EXIT WHEN EXISTS (SELECT FROM pg_class WHERE relnamespace = 'hallpass_audit'::regnamespace AND relname = part);
    IF pass = 1 THEN
      PERFORM pg_advisory_xact_lock({definition_lock});
    ELSE
      -- Unlike CREATE TABLE ... PARTITION OF, attaching waits for no reader.
      EXECUTE format('CREATE TABLE hallpass_audit.%I (LIKE hallpass_audit.records)', part);
      EXECUTE format('ALTER TABLE hallpass_audit.records ATTACH PARTITION hallpass_audit.%I FOR VALUES FROM (%L) TO (%L)',
                     part, day::timestamptz, (day + 1)::timestamptz);
    END IF;
  END LOOP;

  SELECT * INTO known FROM hallpass_audit.logs WHERE origin = its_origin ORDER BY start DESC LIMIT 1 FOR UPDATE;
  IF (coalesce(known.shipped, 0), coalesce(known.root, '')) IS DISTINCT FROM (expected, expected_root)
     OR NOT (expected <= batch_first AND batch_first < batch_end) THEN
    RAISE serialization_failure USING MESSAGE = 'the log is not where the batch begins';
  END IF;
  IF known.id IS NULL OR batch_first > expected THEN
    INSERT INTO hallpass_audit.logs (origin, node, start, first, shipped, root)
      VALUES (its_origin, its_node, batch_first, batch_first, batch_end, batch_root) RETURNING * INTO known;
  ELSE
    UPDATE hallpass_audit.logs SET shipped = batch_end, root = batch_root WHERE id = known.id;
  END IF;
  INSERT INTO hallpass_audit.checkpoints VALUES (known.id, batch_end, its_note, its_key);
  RETURN known.id;
END $$;

REVOKE ALL ON FUNCTION hallpass_audit.reached, hallpass_audit.advance FROM PUBLIC;
)";

struct Presence {
  bool schema;
  bool tables;
};

/// Every role may read the catalog.
Result<Presence> look(Connection& database) {
  const auto found = database.query(
      "SELECT (SELECT count(*) FROM pg_catalog.pg_proc WHERE pronamespace = space.oid AND proname = 'version') "
      "FROM pg_catalog.pg_namespace space WHERE nspname = 'hallpass_audit'");
  if (!found) return std::unexpected(found.error());
  return Presence{!found->empty(), !found->empty() && found->number(0, 0) > 0};
}

Result<void> check_version(Connection& database) {
  const auto version = database.query("SELECT hallpass_audit.version()");
  if (!version) return std::unexpected(version.error());
  if (version->number(0, 0) == schema_version) return {};
  return std::unexpected(fmt::format("the audit tables have version {}, and this hallpass knows {}; upgrade it",
                                     version->number(0, 0), schema_version));
}

Result<void> create(Connection& database) {
  Result<void> done = outcome(database.execute(fmt::format("SELECT pg_advisory_xact_lock({})", definition_lock)));
  const auto present = done ? look(database) : std::unexpected(done.error());
  if (!present) return std::unexpected(present.error());
  if (present->tables) return {};
  return outcome(database.execute(fmt::format(
      "{}{}{}", present->schema ? "" : "CREATE SCHEMA hallpass_audit;", tables,
      fmt::format(fmt::runtime(functions), fmt::arg("version", schema_version),
                  fmt::arg("definition_lock", definition_lock), fmt::arg("past_days_lock", past_days_lock)))));
}

}  // namespace

Result<void> check_schema(Connection& database) {
  const auto present = look(database);
  if (!present) return std::unexpected(present.error());
  if (!present->tables) return std::unexpected("no node has shipped its audit log to this database");
  return check_version(database);
}

Result<void> set_up(Connection& database) {
  const auto present = look(database);
  if (!present) return std::unexpected(present.error());
  if (!present->tables) {
    auto created = database.transaction([&] { return create(database); }, "BEGIN ISOLATION LEVEL READ COMMITTED");
    constexpr std::string_view insufficient_privilege = "42501";
    if (!created && database.error_code() == insufficient_privilege) {
      created.error() += "; run `hallpass audit setup` with a role that may create the audit tables";
    }
    if (!created) return created;
  }
  return check_version(database);
}

Result<void> lock_past_days(Connection& database) {
  return outcome(database.execute(fmt::format("SELECT pg_advisory_xact_lock({})", past_days_lock)));
}

}  // namespace hallpass::audit::fleet
