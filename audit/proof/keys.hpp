#pragma once

#include <boost/json/object.hpp>

#include "audit/proof/note.hpp"
#include "audit/write/log.hpp"

// Where a log's key lives, and how one key hands over to the next.
namespace hallpass::audit {

struct KeyPaths {
  /// `named` is `LogOptions::key_file`.
  KeyPaths(const std::filesystem::path& directory, const std::filesystem::path& named);

  std::filesystem::path own;     ///< The key that the log makes for itself.
  std::filesystem::path next;    ///< A key that waits to replace `own`.
  std::filesystem::path wanted;  ///< The named key, or else `own`.
};

/// Of the keys at those paths, the one that signed the checkpoint.
Result<SigningKey> find_signer(const KeyPaths& paths, const Checkpoint& checkpoint);

/// The verifier key of the log's latest checkpoint. It is derived from the private key, so that whoever can write only
/// to the log's directory cannot choose it.
Result<VerifierKey> verifier_key(const std::filesystem::path& directory, const std::filesystem::path& named);

/// A `server` record in which the old key vouches for the new.
Result<Batch> handover_record(const std::string& origin, const SigningKey& from, const SigningKey& to);

struct Handover {
  VerifierKey from;
  VerifierKey to;
};

/// Nothing unless the record is a handover that its old key has signed.
std::optional<Handover> read_handover(const boost::json::object& record);

}  // namespace hallpass::audit
