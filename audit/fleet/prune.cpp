#include "audit/fleet/prune.hpp"

#include <fmt/core.h>

#include "audit/fleet/logs.hpp"
#include "audit/proof/note.hpp"
#include "audit/record/json_record.hpp"
#include "audit/record/line.hpp"

namespace hallpass::audit::fleet {
namespace {

/// Nodes forget ended grants in sweeps, so a little later than they are told to.
constexpr Duration sweep_allowance = std::chrono::days(1);

struct Limits {
  std::string before;
  Instant grants_ended_before;
};

/// Chooses, from records in log order, those that a later one may rely on, or that verifying needs.
class Keeper {
 public:
  Keeper(std::uint64_t cut, const Limits& limits) : cut_(cut), limits_(limits) {}

  Result<void> consider(std::uint64_t seq, std::string_view line) {
    const auto head = parse_head(line);
    const auto record = parse_record(line);
    if (!head || !record || head->time >= limits_.before) {
      return std::unexpected(fmt::format("record {} has been changed", seq));
    }
    const std::string_view event = head->type == "server" ? text_field(*record, "event") : "";
    // Each run enters its policy afresh.
    if (event == "started") policies_.clear();
    if (seq + 1 == cut_ || event == "key_rotated" || event == "not_shipped" ||
        (head->type == "grant" && may_be_relied_on(*record))) {
      kept_[seq] = leaf_hash(line);
    } else if (head->type == "policy") {
      policies_[seq] = leaf_hash(line);
    }
    return {};
  }

  /// The hashes of their leaves, by `seq`.
  std::map<std::uint64_t, Hash> finish() {
    kept_.merge(policies_);
    return std::move(kept_);
  }

 private:
  bool may_be_relied_on(const boost::json::object& grant) const {
    const auto is_recent = [&](std::string_view time) {
      return parse_instant(time).value_or(never) >= limits_.grants_ended_before;
    };
    return is_recent(text_field(grant, "time")) || is_recent(text_field(object_field(grant, "terms"), "expires_at"));
  }

  const std::uint64_t cut_;
  const Limits& limits_;
  std::map<std::uint64_t, Hash> kept_;
  std::map<std::uint64_t, Hash> policies_;
};

/// What stays of one log below its cut.
struct Remains {
  std::string log;
  std::uint64_t cut;
  std::vector<std::string> kept;
  SubtreeHashes subtrees;
};

Result<Remains> choose_remains(Connection& database, const StoredLog& log, std::uint64_t cut, const Limits& limits) {
  Keeper keeper(cut, limits);
  const auto read = database.stream(
      "SELECT seq, line FROM hallpass_audit.kept WHERE log = $1 UNION ALL "
      "SELECT seq, line FROM hallpass_audit.records WHERE log = $1 AND time < $2 "
      R"sql(AND (seq = $3 OR left(line, 80) ~ '"type":"(policy|grant|server)"') ORDER BY seq)sql",
      {log.id, limits.before, std::to_string(cut - 1)},
      [&](const Rows& row) { return keeper.consider(row.count(0, 0), row.text(0, 1)); });
  if (!read) return std::unexpected(read.error());
  const auto checkpoint = Checkpoint::parse(log.checkpoint);
  if (!checkpoint) return std::unexpected(checkpoint.error());

  Remains remains{log.id, cut, {}, {}};
  StoredTree tree = log.tree(database);
  const Subtrees noted = noting(tree.subtrees(), remains.subtrees);
  const auto frontier = Frontier::of(noted, cut);
  const auto path = frontier ? prove_consistency(noted, cut, checkpoint->head.size) : std::unexpected(frontier.error());
  if (!path) return std::unexpected(path.error());
  if (!verify_consistency({cut, frontier->root()}, *path, checkpoint->head)) {
    return std::unexpected("its records do not match its checkpoint");
  }
  for (const auto& [seq, leaf] : keeper.finish()) {
    const auto proof = prove_inclusion(noted, seq, checkpoint->head.size);
    if (!proof) return std::unexpected(proof.error());
    if (!verify_inclusion(leaf, seq, *proof, checkpoint->head)) {
      return std::unexpected(fmt::format("record {} does not match the checkpoint", seq));
    }
    remains.kept.push_back(std::to_string(seq));
  }
  std::erase_if(remains.subtrees, [&](const auto& entry) { return entry.first.below > cut; });
  return remains;
}

Result<void> set_aside(Connection& database, const Remains& remains, const Limits& limits) {
  const std::string cut = std::to_string(remains.cut);
  const auto done = database.query(
      "WITH dropped AS (DELETE FROM hallpass_audit.kept WHERE log = $1 AND seq <> ALL ($3::bigint[])), "
      "added AS (INSERT INTO hallpass_audit.kept SELECT log, seq, line FROM hallpass_audit.records "
      "  WHERE log = $1 AND time < $4 AND seq = ANY ($3::bigint[])), "
      "hashes AS (DELETE FROM hallpass_audit.subtrees WHERE log = $1 AND below <= $2) "
      "DELETE FROM hallpass_audit.checkpoints WHERE log = $1 AND shipped < $2",
      {remains.log, cut, postgres::array_of(remains.kept), limits.before});
  return done ? store_subtrees(database, remains.log, remains.subtrees) : outcome(done);
}

/// This holds up shippers and readers, so it comes last, and does not queue for long behind a reader.
Result<void> drop(Connection& database, const std::map<std::string, std::uint64_t>& cuts, const Limits& limits,
                  const std::vector<std::string>& partitions) {
  Result<void> done = outcome(database.execute("SET LOCAL lock_timeout = '5s'"));
  for (const auto& [log, cut] : cuts) {
    if (!done) break;
    done = outcome(database.query("UPDATE hallpass_audit.logs SET first = $2, pruned_before = $3 WHERE id = $1",
                                  {log, std::to_string(cut), limits.before}));
  }
  for (const std::string& partition : partitions) {
    if (done) done = outcome(database.execute("DROP TABLE hallpass_audit." + partition));
  }
  constexpr std::string_view lock_not_available = "55P03";
  if (!done && database.error_code() == lock_not_available) done.error() += "; try again when no search is running";
  return done;
}

Result<void> prune_locked(Connection& database, const Limits& limits, Pruned& pruned) {
  const auto is_past = database.query("SELECT $1::timestamptz <= now()", {limits.before});
  if (!is_past) return outcome(is_past);
  if (is_past->text(0, 0) != "t") return std::unexpected("only days that are over can be pruned");
  const auto partitions = database.query(
      "SELECT relname FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class ON pg_class.oid = inhrelid "
      "WHERE inhparent = 'hallpass_audit.records'::regclass AND relname ~ '^records_[0-9]{8}$' "
      "AND relname < 'records_' || to_char($1::timestamptz AT TIME ZONE 'UTC', 'YYYYMMDD') ORDER BY relname",
      {limits.before});
  if (!partitions || partitions->empty()) return outcome(partitions);
  for (std::size_t row = 0; row < partitions->size(); ++row) pruned.partitions.emplace_back(partitions->text(row, 0));

  const auto logs = list_logs(database);
  if (!logs) return std::unexpected(logs.error());
  std::map<std::string, std::uint64_t> cuts;
  for (const StoredLog& log : *logs) {
    const auto last = database.query("SELECT max(seq) FROM hallpass_audit.records WHERE log = $1 AND time < $2",
                                     {log.id, limits.before});
    if (!last) return outcome(last);
    if (last->is_null(0, 0)) continue;
    const auto cut = last->count(0, 0) + 1;
    const auto remains = cut > log.first && cut <= log.shipped ? choose_remains(database, log, cut, limits)
                                                               : std::unexpected("a row has been added");
    if (!remains) {
      return std::unexpected(
          fmt::format("node {} ({}): {}; nothing was pruned", log.node, log.origin, remains.error()));
    }
    if (auto done = set_aside(database, *remains, limits); !done) return done;
    cuts[log.id] = cut;
    pruned.records += cut - log.first;
  }
  return drop(database, cuts, limits, pruned.partitions);
}

}  // namespace

Result<Pruned> prune(Connection& database, std::chrono::sys_days day, Duration keep_ended_grants) {
  if (const auto known = check_schema(database); !known) return std::unexpected(known.error());
  const Instant before = day;
  const Limits limits{format_instant(before),
                      before - sweep_allowance - std::min(keep_ended_grants, before.time_since_epoch())};
  Pruned pruned;
  const auto done = database.transaction(
      [&] {
        const auto locked = lock_past_days(database);
        return locked ? prune_locked(database, limits, pruned) : locked;
      },
      "BEGIN ISOLATION LEVEL READ COMMITTED");
  if (!done) return std::unexpected(done.error());
  return pruned;
}

}  // namespace hallpass::audit::fleet
