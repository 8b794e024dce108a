#include "audit/fleet/verify.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "audit/fleet/scan.hpp"
#include "audit/proof/verify.hpp"

namespace hallpass::audit::fleet {
namespace {

/// A log with a key of its own takes no other, so that one node cannot sign for another.
Result<std::vector<VerifierKey>> keys_for(const StoredLog& log, const Trust& trust) {
  if (trust.keys.empty()) {
    const auto key = VerifierKey::parse(log.key);
    if (!key) return std::unexpected("its stored key is damaged");
    return std::vector{*key};
  }
  std::vector<VerifierKey> keys = trust.keys;
  if (std::ranges::find(keys, log.origin, &VerifierKey::name) != keys.end()) {
    std::erase_if(keys, [&](const VerifierKey& key) { return key.name != log.origin; });
  }
  for (VerifierKey& key : keys) key.name = log.origin;
  return keys;
}

class Verifier {
 public:
  Verifier(Connection& database, const Trust& trust, const std::vector<StoredLog>& logs)
      : database_(database), trust_(trust), logs_(logs) {}

  Result<void> check(VerifiedLog& verified) const {
    const StoredLog& log = verified.log;
    const auto checkpoint = Checkpoint::parse(log.checkpoint);
    if (!checkpoint || checkpoint->origin != log.origin) {
      return fault("the checkpoint for its {} records is missing or damaged", log.shipped);
    }
    std::set<std::uint64_t> sizes;
    for (const Checkpoint& since : trust_.since) {
      if (is_compared_with(log, since)) sizes.insert(since.head.size);
    }
    const auto scanned = scan(database_, log, checkpoint->head, sizes);
    if (!scanned) return std::unexpected(scanned.error());
    const auto signer = find_signer(log, *checkpoint, *scanned);
    if (!signer) return std::unexpected(signer.error());
    verified.signer = *signer;
    verified.signed_count = checkpoint->head.size;
    if (auto explained = explain_gap(verified, *scanned); !explained) return explained;
    if (auto explained = explain_pruning(verified, *scanned); !explained) return explained;
    for (const Checkpoint& since : trust_.since) {
      if (!is_compared_with(log, since)) continue;
      if (auto extends = check_extends(verified, checkpoint->head, since, *scanned); !extends) return extends;
    }
    return {};
  }

 private:
  Result<VerifierKey> find_signer(const StoredLog& log, const Checkpoint& checkpoint, const Scanned& scanned) const {
    const auto keys = keys_for(log, trust_);
    if (!keys) return std::unexpected(keys.error());
    for (const VerifierKey& key : *keys) {
      if (auto signer = find_trusted_signer(checkpoint, key, scanned.handovers)) return signer;
    }
    return fault("the checkpoint does not verify with {}",
                 trust_.keys.empty() ? "its stored key" : "a key that was given");
  }

  Result<void> explain_gap(VerifiedLog& verified, const Scanned& scanned) const {
    const StoredLog& log = verified.log;
    if (log.start == 0) return {};
    for (const StoredLog& other : logs_) {
      if (other.origin == log.origin && other.start < log.start) verified.gap_from = other.shipped;
    }
    const auto [begin, end] = scanned.gaps.equal_range(log.start);
    if (std::any_of(begin, end, [&](const auto& gap) { return gap.second == verified.gap_from; })) return {};
    return fault("records {} to {} are missing, and no signed record says that they could not be shipped{}",
                 verified.gap_from, log.start - 1,
                 log.shipped < verified.signed_count ? "; that record may be on its way" : "");
  }

  /// The database holds no key to sign its pruning with. But time never goes back in a log, so the last pruned record
  /// proves how old all of them were.
  static Result<void> explain_pruning(VerifiedLog& verified, const Scanned& scanned) {
    const StoredLog& log = verified.log;
    if (log.first == log.start) return {};
    if (scanned.last_pruned_at.empty() || scanned.last_pruned_at >= log.pruned_before) {
      return fault("records {} to {} have been removed, and not by pruning", log.start, log.first - 1);
    }
    verified.pruned_until = scanned.last_pruned_at;
    return {};
  }

  /// A checkpoint goes to the first stretch of its log that reaches it, or else to the last.
  bool is_compared_with(const StoredLog& log, const Checkpoint& since) const {
    const StoredLog* chosen = nullptr;
    for (const StoredLog& other : logs_) {
      if (other.origin == since.origin && (chosen == nullptr || chosen->shipped < since.head.size)) chosen = &other;
    }
    return chosen != nullptr && chosen->id == log.id;
  }

  Result<void> check_extends(const VerifiedLog& verified, const TreeHead& head, const Checkpoint& since,
                             const Scanned& scanned) const {
    const StoredLog& log = verified.log;
    if (auto checked = check_earlier_signer(since, verified.signer, scanned.handovers); !checked) return checked;
    if (since.head.size > log.shipped) {
      return fault(
          "it has been rolled back, or is not shipped yet: the earlier checkpoint covers {} records, and "
          "the database has {}",
          since.head.size, log.shipped);
    }
    if (const auto root = scanned.roots.find(since.head.size); root != scanned.roots.end()) {
      if (root->second == since.head.root) return {};
    } else {
      StoredTree tree = log.tree(database_);
      const auto proof = prove_consistency(tree.subtrees(), since.head.size, head.size);
      if (!proof) return std::unexpected("the earlier checkpoint is too old to be compared: " + proof.error());
      if (since.head.size == 0 || verify_consistency(since.head, *proof, head)) return {};
    }
    return fault("it has been rewritten: its first {} records are not those of the earlier checkpoint",
                 since.head.size);
  }

  Connection& database_;
  const Trust& trust_;
  const std::vector<StoredLog>& logs_;
};

/// Logs that have been removed whole.
Result<void> find_absent(Connection& database, const Trust& trust, bool is_whole_fleet,
                         std::vector<std::string>& faults) {
  const auto logs = list_logs(database);
  if (!logs) return std::unexpected(logs.error());
  std::set<std::string> origins;
  for (const VerifierKey& key : trust.keys) origins.insert(key.name);
  for (const Checkpoint& since : trust.since) origins.insert(since.origin);
  for (const StoredLog& log : *logs) origins.erase(log.origin);
  for (const std::string& origin : origins) faults.push_back(fmt::format("the database has no log {}", origin));
  if (!is_whole_fleet) return {};
  if (logs->empty()) faults.emplace_back("the database has no log at all");
  const auto orphans = database.query(
      "SELECT count(*) FROM hallpass_audit.records WHERE NOT EXISTS (SELECT FROM hallpass_audit.logs WHERE id = log)");
  if (orphans && orphans->number(0, 0) > 0) {
    faults.push_back(fmt::format("{} rows belong to no log", orphans->number(0, 0)));
  }
  return outcome(orphans);
}

}  // namespace

Result<VerifiedFleet> verify(Connection& database, const Trust& trust, const std::string& node) {
  VerifiedFleet fleet;
  const auto read = read_snapshot(database, [&]() -> Result<void> {
    const auto chosen = list_logs(database, node);
    auto logs = chosen ? list_logs(database) : chosen;
    if (!logs) return std::unexpected(logs.error());
    std::ranges::sort(*logs, {}, &StoredLog::start);
    for (const Checkpoint& since : trust.since) {
      if (!node.empty() && std::ranges::find(*chosen, since.origin, &StoredLog::origin) == chosen->end()) {
        return fault("the checkpoint of {} is not of the node {}", since.origin, node);
      }
    }
    const Verifier verifier(database, trust, *logs);
    for (const StoredLog& log : *chosen) {
      VerifiedLog& verified = fleet.logs.emplace_back(VerifiedLog{.log = log});
      const auto checked = verifier.check(verified);
      if (checked) continue;
      // A failure of the database is no finding about the log.
      if (!database.is_open() || !database.error_code().empty()) return checked;
      verified.fault = checked.error();
      fleet.faults.push_back(fmt::format("node {} ({}): {}", log.node, log.origin, verified.fault));
    }
    return find_absent(database, trust, node.empty(), fleet.faults);
  });
  if (!read) return std::unexpected(read.error());
  return fleet;
}

}  // namespace hallpass::audit::fleet
