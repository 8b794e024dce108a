#pragma once

#include <fmt/core.h>

#include "audit/proof/keys.hpp"

namespace hallpass::audit {

template <class... Values>
std::unexpected<std::string> fault(fmt::format_string<Values...> format, Values&&... values) {
  return std::unexpected(fmt::format(format, std::forward<Values>(values)...));
}

struct Verified {
  Checkpoint checkpoint;
  std::uint64_t first = 0;           ///< The records below it are pruned.
  std::uint64_t kept = 0;            ///< Pruned records that were kept.
  std::uint64_t unsigned_count = 0;  ///< Records behind the checkpoint, which nothing vouches for yet.
  VerifierKey signer;                ///< The given key, or one that it has handed over to.
};

/// Checks every record against the checkpoint, the checkpoint against the key, and that the log extends `since`.
/// An error says what is wrong, and where.
Result<Verified> verify(const std::filesystem::path& directory, const VerifierKey& key,
                        const std::optional<Checkpoint>& since = std::nullopt);

/// The key that signed the checkpoint. Trust passes forward only: from `key` to those that it has vouched for.
Result<VerifierKey> find_trusted_signer(const Checkpoint& checkpoint, const VerifierKey& key,
                                        const std::vector<Handover>& handovers);

/// Checks that `signer`, or a key that the log had before, signed an earlier checkpoint.
Result<void> check_earlier_signer(const Checkpoint& since, const VerifierKey& signer,
                                  const std::vector<Handover>& handovers);

}  // namespace hallpass::audit
