#include "store/postgres/schema.hpp"

#include <fmt/core.h>

#include <array>

namespace hallpass::postgres {
namespace {

// Plans are cached for a session, and one that was made while a table was small must not scan it once it is large.
#define HALLPASS_BY_INDEX \
  " SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off "

constexpr std::string_view first_version = R"sql(
-- Every writer locks this row, so revisions commit in their order. A sequence would not do that.
CREATE TABLE hallpass_head (
  only_row       boolean PRIMARY KEY DEFAULT true CHECK (only_row),
  schema_version integer NOT NULL,
  revision       bigint NOT NULL,
  stamp          text NOT NULL,
  high_water_ms  bigint
);
CREATE TABLE hallpass_log (
  revision bigint PRIMARY KEY,
  stamp    text NOT NULL,
  at       timestamptz NOT NULL DEFAULT now()
);
INSERT INTO hallpass_head VALUES (true, 0, 0, gen_random_uuid());
INSERT INTO hallpass_log SELECT revision, stamp FROM hallpass_head;

-- Grants (kind 0) and documents, each with the revision that last changed it. A removed one stays, without a body,
-- for as long as that revision is in the log.
CREATE TABLE hallpass_entries (
  kind       smallint NOT NULL,
  key        text COLLATE "C" NOT NULL,
  position   bigint GENERATED ALWAYS AS IDENTITY,
  revision   bigint NOT NULL,
  owner      text COLLATE "C" NOT NULL,  -- A grant's parent, or a document's grant.
  family     text NOT NULL,
  address    text,
  state      text,
  expires_ms bigint,
  ended_ms   bigint,
  token_hash text,
  final      boolean NOT NULL DEFAULT false,
  event      text,
  actor      text,
  node       text NOT NULL,
  body       text NOT NULL,
  PRIMARY KEY (kind, key)
);
CREATE INDEX ON hallpass_entries (revision);
CREATE INDEX ON hallpass_entries (owner) WHERE owner <> '';
CREATE INDEX ON hallpass_entries (revision) WHERE body = '';

-- A holder is one run of one node. Its rows hold totals, so a repeated statement counts nothing twice.
CREATE TABLE hallpass_spending (
  grant_id   text COLLATE "C" NOT NULL,
  holder     text COLLATE "C" NOT NULL,
  requests   bigint NOT NULL,
  bytes_up   bigint NOT NULL,
  bytes_down bigint NOT NULL,
  uses       text NOT NULL,
  PRIMARY KEY (grant_id, holder)
) WITH (fillfactor = 70);
CREATE TABLE hallpass_leases (
  grant_id text COLLATE "C" NOT NULL,
  budget   text COLLATE "C" NOT NULL,
  holder   text COLLATE "C" NOT NULL,
  taken    bigint NOT NULL,
  spent    bigint NOT NULL,
  turn     bigint NOT NULL,
  PRIMARY KEY (grant_id, budget, holder)
) WITH (fillfactor = 70);

CREATE FUNCTION hallpass_trim(kept interval) RETURNS void LANGUAGE plpgsql)sql" HALLPASS_BY_INDEX R"sql(AS $$
DECLARE
  horizon bigint;
BEGIN
  SELECT revision INTO horizon FROM hallpass_head FOR UPDATE;
  horizon := coalesce((SELECT revision FROM hallpass_log WHERE at > now() - kept ORDER BY revision LIMIT 1), horizon);
  DELETE FROM hallpass_log WHERE revision < horizon;
  DELETE FROM hallpass_entries WHERE body = '' AND revision <= horizon;
END $$;

-- Gives the head after the write, or no row if the request has a base and what it reads has changed since.
CREATE FUNCTION hallpass_write(request json) RETURNS TABLE (head_revision bigint, head_stamp text)
LANGUAGE plpgsql)sql" HALLPASS_BY_INDEX R"sql(AS $$
DECLARE
  asked   record;
  coming  bigint;
  changed boolean := false;
  gone    text[];
BEGIN
  SELECT * INTO asked FROM json_to_record(request) AS r(
    node text, time bigint, forced boolean, base bigint, base_stamp text, reads text[],
    grants json, holds json, documents json, pruned text[]);
  SELECT revision, stamp INTO head_revision, head_stamp FROM hallpass_head FOR UPDATE;
  coming := head_revision + 1;
  IF asked.base IS NOT NULL THEN
    PERFORM FROM hallpass_log WHERE revision = asked.base AND stamp = asked.base_stamp;
    IF NOT FOUND THEN RETURN; END IF;
    IF cardinality(asked.reads) > 0 THEN
      PERFORM FROM hallpass_entries
        WHERE revision > asked.base AND (family = ANY (asked.reads) OR address = ANY (asked.reads)) LIMIT 1;
      IF FOUND THEN RETURN; END IF;
    END IF;
  END IF;

  IF json_array_length(asked.grants) > 0 THEN
    INSERT INTO hallpass_entries (kind, key, revision, owner, family, address, state, expires_ms, ended_ms, token_hash,
                                  event, actor, node, body)
    SELECT 0, key, coming, owner, family, address, state, expires_ms, ended_ms, token_hash, event, actor, asked.node, body
      FROM json_to_recordset(asked.grants) AS g(key text, owner text, family text, address text, state text,
           expires_ms bigint, ended_ms bigint, token_hash text, event text, actor text, body text)
    ON CONFLICT (kind, key) DO UPDATE
      SET (revision, state, expires_ms, ended_ms, token_hash, event, actor, node, body) =
          (coming, excluded.state, excluded.expires_ms, excluded.ended_ms, excluded.token_hash, excluded.event,
           excluded.actor, excluded.node, excluded.body);
    changed := true;
  END IF;

  IF json_array_length(asked.holds) > 0 THEN
    WITH RECURSIVE reached AS (
      SELECT e.key, h.state, h.at_ms, h.actor
        FROM json_to_recordset(asked.holds) AS h(key text, state text, at_ms bigint, actor text)
        JOIN hallpass_entries e ON e.kind = 0 AND e.key = h.key COLLATE "C"
       WHERE e.state IN ('active', 'suspended') AND e.state <> h.state
         AND (h.state <> 'expired' OR e.expires_ms <= h.at_ms)
      UNION
      SELECT child.key, r.state, r.at_ms, r.actor
        FROM reached r JOIN hallpass_entries child ON child.owner = r.key AND child.owner <> ''
       WHERE r.state <> 'suspended' AND child.state IN ('active', 'suspended')
    )
    UPDATE hallpass_entries e
       SET (revision, state, ended_ms, event, actor, node) =
           (coming, r.state, CASE WHEN r.state <> 'suspended' THEN least(r.at_ms, e.expires_ms) END, r.state, r.actor,
            asked.node)
      FROM (SELECT DISTINCT ON (key) * FROM reached ORDER BY key, state <> 'revoked', state <> 'expired') r
     WHERE e.kind = 0 AND e.key = r.key;
    changed := changed OR FOUND;
  END IF;

  IF json_array_length(asked.documents) > 0 THEN
    INSERT INTO hallpass_entries AS e (kind, key, revision, owner, family, final, node, body)
    SELECT kind, key, coming, owner, family, final, asked.node, body
      FROM json_to_recordset(asked.documents) AS d(kind smallint, key text, owner text, family text, final boolean,
           body text)
     WHERE d.owner = ''
        OR EXISTS (SELECT FROM hallpass_entries g WHERE g.kind = 0 AND g.key = d.owner COLLATE "C" AND g.body <> '')
    ON CONFLICT (kind, key) DO UPDATE
      SET (revision, owner, family, final, node, body) =
          (coming, excluded.owner, excluded.family, excluded.final, excluded.node, excluded.body)
      WHERE e.body <> excluded.body AND (NOT e.final OR excluded.body = '' OR asked.forced OR asked.base IS NOT NULL);
    changed := changed OR FOUND;
  END IF;

  IF cardinality(asked.pruned) > 0 THEN
    WITH removed AS (
      UPDATE hallpass_entries SET (revision, state, token_hash, body) = (coming, NULL, NULL, '')
       WHERE kind = 0 AND key = ANY (asked.pruned) AND body <> '' AND (asked.forced OR state IN ('expired', 'revoked'))
      RETURNING key
    )
    SELECT array_agg(key) INTO gone FROM removed;
    IF gone IS NOT NULL THEN
      UPDATE hallpass_entries SET (revision, final, body) = (coming, true, '')
       WHERE owner = ANY (gone) AND owner <> '' AND kind + 0 > 0;
      DELETE FROM hallpass_spending WHERE grant_id = ANY (gone);
      DELETE FROM hallpass_leases WHERE grant_id = ANY (gone);
      changed := true;
    END IF;
  END IF;

  IF changed OR asked.forced THEN
    -- One node whose clock runs ahead must not move the clocks of all that start later.
    IF asked.forced IS NULL THEN asked.time := least(asked.time, (extract(epoch FROM now()) * 1000)::bigint); END IF;
    UPDATE hallpass_head SET (revision, stamp, high_water_ms) = (coming, gen_random_uuid(), greatest(high_water_ms, asked.time))
    RETURNING revision, stamp INTO head_revision, head_stamp;
    INSERT INTO hallpass_log VALUES (head_revision, head_stamp);
    IF coming % 256 = 0 THEN PERFORM hallpass_trim('15 minutes'); END IF;
    NOTIFY hallpass_changes;
  END IF;
  RETURN NEXT;
END $$;

-- Takes the reader's place and then its own later commits. The first row has a verdict and the head. STABLE gives
-- all of it one snapshot.
CREATE FUNCTION hallpass_follow(revisions bigint[], stamps text[])
RETURNS TABLE (o_kind smallint, o_key text, o_position bigint, o_body text, o_owner text, o_state text,
               o_ended_ms bigint, o_token_hash text, o_event text, o_actor text, o_node text)
LANGUAGE plpgsql STABLE)sql" HALLPASS_BY_INDEX R"sql(AS $$
DECLARE
  version integer;
  horizon bigint;
BEGIN
  SELECT schema_version, revision, stamp INTO version, o_position, o_body FROM hallpass_head;
  o_key := CASE WHEN version > 1 THEN 'newer' ELSE 'ok' END;
  IF o_key = 'newer' OR (cardinality(stamps) = 1 AND stamps[1] = o_body) THEN
    RETURN NEXT;
    RETURN;
  END IF;
  SELECT min(revision) INTO horizon FROM hallpass_log;
  IF revisions[1] < horizon THEN o_key := 'gap'; END IF;
  FOR i IN 1 .. cardinality(stamps) LOOP
    PERFORM FROM hallpass_log WHERE revision = revisions[i] AND stamp = stamps[i];
    IF NOT FOUND AND revisions[i] >= horizon THEN o_key := 'rewound'; END IF;
  END LOOP;
  RETURN NEXT;
  IF o_key <> 'ok' THEN RETURN; END IF;
  RETURN QUERY SELECT kind, key, position, body, owner, state, ended_ms, token_hash, event, actor, node
                 FROM hallpass_entries WHERE revision > revisions[1];
END $$;

-- For each item: the holder keeps `held` of a budget of `total`, and is given more if it has a `need`.
CREATE FUNCTION hallpass_lease(who text, this_turn bigint, items json)
RETURNS TABLE (now_held bigint, others_taken bigint, others_spent bigint)
LANGUAGE plpgsql)sql" HALLPASS_BY_INDEX R"sql(AS $$
DECLARE
  item   record;
  stripe integer;
  spare  bigint;
BEGIN
  -- All at once and in order, so that two holders cannot wait for each other.
  FOR stripe IN SELECT DISTINCT hashtext(value ->> 'grant_id') & 1023 FROM json_array_elements(items) ORDER BY 1 LOOP
    PERFORM pg_advisory_xact_lock(1752195436, stripe);
  END LOOP;
  FOR item IN SELECT * FROM json_to_recordset(items)
      AS i(grant_id text, budget text, total bigint, held bigint, spent bigint, need bigint, wish bigint) LOOP
    SELECT coalesce(sum(taken), 0), coalesce(sum(spent), 0) INTO others_taken, others_spent FROM hallpass_leases
     WHERE grant_id = item.grant_id COLLATE "C" AND budget = item.budget COLLATE "C" AND holder <> who;
    now_held := greatest(item.held, item.spent);
    spare := greatest(0, item.total - others_taken - now_held);
    IF item.need > 0 THEN now_held := now_held + least(spare, greatest(item.need, least(item.wish, spare / 8))); END IF;
    -- A statement that was given up on may still arrive, after a later one.
    INSERT INTO hallpass_leases AS l
    SELECT item.grant_id, item.budget, who, now_held, item.spent, this_turn
     WHERE EXISTS (SELECT FROM hallpass_entries WHERE kind = 0 AND key = item.grant_id COLLATE "C" AND body <> '')
    ON CONFLICT (grant_id, budget, holder) DO UPDATE SET (taken, spent, turn) = (excluded.taken, excluded.spent, this_turn)
     WHERE l.turn <= this_turn;
    IF NOT FOUND THEN now_held := item.held; END IF;
    RETURN NEXT;
  END LOOP;
END $$;

-- Stores the holder's totals where an item has any, and gives those of the other holders.
CREATE FUNCTION hallpass_report(who text, items json) RETURNS SETOF hallpass_spending
LANGUAGE plpgsql)sql" HALLPASS_BY_INDEX R"sql(AS $$
BEGIN
  INSERT INTO hallpass_spending
  SELECT i.grant_id, who, i.requests, i.bytes_up, i.bytes_down, i.uses
    FROM json_to_recordset(items) AS i(grant_id text, requests bigint, bytes_up bigint, bytes_down bigint, uses text)
   WHERE i.uses IS NOT NULL
     AND EXISTS (SELECT FROM hallpass_entries WHERE kind = 0 AND key = i.grant_id COLLATE "C" AND body <> '')
  ON CONFLICT (grant_id, holder) DO UPDATE
    SET (requests, bytes_up, bytes_down, uses) = (excluded.requests, excluded.bytes_up, excluded.bytes_down, excluded.uses);
  RETURN QUERY SELECT s.* FROM json_to_recordset(items) AS i(grant_id text)
                 JOIN hallpass_spending s ON s.grant_id = i.grant_id COLLATE "C" AND s.holder <> who;
END $$;
)sql";

constexpr std::string_view second_version = R"sql(
ALTER TABLE hallpass_spending ADD COLUMN model_tokens bigint NOT NULL DEFAULT 0;

-- The first version's function stays, and tells the nodes that still call it that they are out of date.
CREATE FUNCTION hallpass_follow(revisions bigint[], stamps text[], known_version integer)
RETURNS TABLE (o_kind smallint, o_key text, o_position bigint, o_body text, o_owner text, o_state text,
               o_ended_ms bigint, o_token_hash text, o_event text, o_actor text, o_node text)
LANGUAGE plpgsql STABLE)sql" HALLPASS_BY_INDEX R"sql(AS $$
DECLARE
  version integer;
  horizon bigint;
BEGIN
  SELECT schema_version, revision, stamp INTO version, o_position, o_body FROM hallpass_head;
  o_key := CASE WHEN version > known_version THEN 'newer' ELSE 'ok' END;
  IF o_key = 'newer' OR (cardinality(stamps) = 1 AND stamps[1] = o_body) THEN
    RETURN NEXT;
    RETURN;
  END IF;
  SELECT min(revision) INTO horizon FROM hallpass_log;
  IF revisions[1] < horizon THEN o_key := 'gap'; END IF;
  FOR i IN 1 .. cardinality(stamps) LOOP
    PERFORM FROM hallpass_log WHERE revision = revisions[i] AND stamp = stamps[i];
    IF NOT FOUND AND revisions[i] >= horizon THEN o_key := 'rewound'; END IF;
  END LOOP;
  RETURN NEXT;
  IF o_key <> 'ok' THEN RETURN; END IF;
  RETURN QUERY SELECT kind, key, position, body, owner, state, ended_ms, token_hash, event, actor, node
                 FROM hallpass_entries WHERE revision > revisions[1];
END $$;

CREATE OR REPLACE FUNCTION hallpass_report(who text, items json) RETURNS SETOF hallpass_spending
LANGUAGE plpgsql)sql" HALLPASS_BY_INDEX R"sql(AS $$
BEGIN
  INSERT INTO hallpass_spending
  SELECT i.grant_id, who, i.requests, i.bytes_up, i.bytes_down, i.uses, coalesce(i.model_tokens, 0)
    FROM json_to_recordset(items)
      AS i(grant_id text, requests bigint, bytes_up bigint, bytes_down bigint, uses text, model_tokens bigint)
   WHERE i.uses IS NOT NULL
     AND EXISTS (SELECT FROM hallpass_entries WHERE kind = 0 AND key = i.grant_id COLLATE "C" AND body <> '')
  ON CONFLICT (grant_id, holder) DO UPDATE
    SET (requests, bytes_up, bytes_down, uses, model_tokens) =
        (excluded.requests, excluded.bytes_up, excluded.bytes_down, excluded.uses, excluded.model_tokens);
  RETURN QUERY SELECT s.* FROM json_to_recordset(items) AS i(grant_id text)
                 JOIN hallpass_spending s ON s.grant_id = i.grant_id COLLATE "C" AND s.holder <> who;
END $$;
)sql";

#undef HALLPASS_BY_INDEX

/// Each takes the schema from the version of its index to the next. None is changed once it is released.
constexpr std::array migrations{first_version, second_version};
static_assert(migrations.size() == schema_version);

Result<std::size_t> read_version(Connection& connection) {
  // Not to_regclass, whose cache may not have heard yet of a table that another node has just made.
  Result<Rows> table = connection.query(
      "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
      "WHERE c.relname = 'hallpass_head' AND n.nspname = ANY (current_schemas(false))");
  if (!table) return std::unexpected(std::move(table.error()));
  if (table->empty()) return 0;
  Result<Rows> head = connection.query("SELECT schema_version FROM hallpass_head");
  if (!head) return std::unexpected(std::move(head.error()));
  const auto version = static_cast<std::size_t>(head->number(0, 0));
  if (version <= migrations.size()) return version;
  return std::unexpected(
      fmt::format("PostgreSQL: the database has schema version {}, from a newer hallpass; this one reads up to {}. "
                  "Upgrade hallpass, or use another database",
                  version, migrations.size()));
}

Result<void> migrate(Connection& connection) {
  Result<Rows> step = connection.execute("SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(1752195443, 1)");
  if (!step) return std::unexpected(std::move(step.error()));
  Result<std::size_t> version = read_version(connection);
  if (!version) return std::unexpected(std::move(version.error()));
  for (std::size_t done = *version; step && done < migrations.size(); ++done) {
    step =
        connection.execute(fmt::format("{}UPDATE hallpass_head SET schema_version = {}", migrations[done], done + 1));
  }
  return outcome(step);
}

}  // namespace

Result<void> prepare_schema(Connection& connection) {
  Result<std::size_t> version = read_version(connection);
  if (!version) return std::unexpected(std::move(version.error()));
  if (*version == migrations.size()) return {};
  return connection.transaction([&] { return migrate(connection); });
}

}  // namespace hallpass::postgres
