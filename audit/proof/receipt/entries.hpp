#pragma once

#include "audit/proof/receipt.hpp"

// The part of a receipt that comes from one log: its checkpoint, and records with the proof that it covers them.
namespace hallpass::audit {

struct Entry {
  std::uint64_t seq;
  std::string line;
};

/// Up to this many entries have an audit path each, which any verifier of RFC 6962 can check. More share one proof.
inline constexpr std::size_t most_single_proofs = 256;

Result<boost::json::object> seal_entries(const Checkpoint& checkpoint, const Subtrees& subtrees,
                                         std::span<const Entry> entries);

/// The records, in the order of the entries, once all of them are proved.
Result<ProvenLog> open_entries(const boost::json::object& part, std::span<const VerifierKey> keys);

}  // namespace hallpass::audit
