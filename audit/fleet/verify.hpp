#pragma once

#include <string>
#include <vector>

#include "audit/fleet/logs.hpp"
#include "audit/proof/note.hpp"

namespace hallpass::audit::fleet {

struct Trust {
  /// A log needs the key with its origin or, if there is none, one that shares its signing key. Each key's log must
  /// be there. Empty: the keys in the database are taken as they are.
  std::vector<VerifierKey> keys;
  /// Earlier checkpoints, which their logs must extend.
  std::vector<Checkpoint> since;
};

struct VerifiedLog {
  StoredLog log;
  std::string fault;  ///< Empty if the log is sound. Only then does the rest hold.
  VerifierKey signer;
  std::uint64_t signed_count = 0;  ///< Above `log.shipped` if the node was behind when it shipped last.
  std::uint64_t gap_from = 0;      ///< From here up to `log.start`, the node had pruned what the database lacked.
  std::string pruned_until;        ///< The signed time of the last record that was pruned from the database.
};

struct VerifiedFleet {
  std::vector<VerifiedLog> logs;
  std::vector<std::string> faults;  ///< Those of the logs, and those that belong to none.
};

/// Checks every row against its log's checkpoint. An empty `node` stands for all.
Result<VerifiedFleet> verify(Connection& database, const Trust& trust, const std::string& node = {});

}  // namespace hallpass::audit::fleet
