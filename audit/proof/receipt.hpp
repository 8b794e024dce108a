#pragma once

#include <boost/json/object.hpp>

#include "audit/proof/note.hpp"

namespace hallpass::audit {

/// The receipt for a decision, as JSON text. It waits up to `patience` each for the record and a checkpoint over it.
Result<std::string> prove(const std::filesystem::path& directory, std::string_view decision_id,
                          Duration patience = Duration());

/// When a decision was made. Its record is never older.
Result<Instant> decision_time(std::string_view decision_id);

/// Gives the line of the record with that `seq`.
using LineSource = std::function<Result<std::string>(std::uint64_t seq)>;

/// The receipt for the decision with that `seq`, wherever the log is held. It asks for the basis in ascending order.
Result<std::string> make_receipt(const Checkpoint& checkpoint, const Subtrees& subtrees, std::uint64_t seq,
                                 std::string_view decision, const LineSource& line_of);

/// What a sound receipt shows.
struct Proven {
  Checkpoint checkpoint;
  boost::json::object decision;
  std::vector<boost::json::object> basis;  ///< The policy record, then the grant records from the task's own upwards.
  bool decided_again = false;              ///< False if the record gives nothing to decide.
};

/// Checks the signature and every proof, and that the receipt's own records lead to the decision that it holds.
Result<Proven> verify_receipt(std::string_view receipt, const VerifierKey& key);

/// The receipt in plain words, a line for each entry. The lines may hold control characters.
std::vector<std::string> tell(const Proven& proven);

}  // namespace hallpass::audit
