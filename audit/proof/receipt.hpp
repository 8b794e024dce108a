#pragma once

#include <boost/json/object.hpp>
#include <memory>

#include "audit/proof/note.hpp"

namespace hallpass::audit {

inline constexpr std::size_t most_receipt_entries = 100'000;
inline constexpr std::size_t largest_receipt = std::size_t{64} << 20;

/// The receipt for a decision, as JSON text. It waits up to `patience` for a record, and for a checkpoint over it.
Result<std::string> prove(const std::filesystem::path& directory, std::string_view decision_id,
                          Duration patience = Duration());

/// When a decision was made. Its record is never older.
Result<Instant> decision_time(std::string_view decision_id);

using ProvenRecord = std::shared_ptr<const boost::json::object>;

/// One decision and what belongs to it. A record that the receipt lacks is null.
struct ProvenRequest {
  ProvenRecord decision;
  std::vector<ProvenRecord> basis;  ///< The policy record, then the grant records from the task's own upwards.
  ProvenRecord asked;
  ProvenRecord answer;
  std::vector<ProvenRecord> stops;  ///< The denials that ended it midway.
  ProvenRecord close;
};

struct ProvenLog {
  Checkpoint checkpoint;
  std::vector<ProvenRecord> records;

  bool is_whole() const { return records.size() == checkpoint.head.size; }
};

/// What a sound receipt shows.
struct Proven {
  std::string task;  ///< Empty for the receipt of one decision, which has one log and one request.
  std::vector<ProvenLog> logs;
  std::vector<ProvenRequest> requests;  ///< In the order of their times.
  bool decided_again = true;            ///< False if a record gives nothing to decide.
};

/// Checks the signatures and every proof, that the receipt's own records lead to the decisions that it holds, and that
/// it holds no record of anything else. Each of its logs needs one of `keys`.
Result<Proven> verify_receipt(std::string_view receipt, std::span<const VerifierKey> keys);
inline Result<Proven> verify_receipt(std::string_view receipt, const VerifierKey& key) {
  return verify_receipt(receipt, std::span(&key, 1));
}

/// The receipt in plain words. The lines may hold control characters.
std::vector<std::string> tell(const Proven& proven);

}  // namespace hallpass::audit
