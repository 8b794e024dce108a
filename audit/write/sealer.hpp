#pragma once

#include <mutex>

#include "audit/proof/hash_store.hpp"
#include "audit/proof/keys.hpp"
#include "audit/read/reader.hpp"

namespace hallpass::audit {

/// Grows the tree and signs its checkpoints. Any thread may call `latest` and `consistency_proof`; the rest is for
/// one thread at a time.
class Sealer {
 public:
  explicit Sealer(std::filesystem::path directory) : directory_(std::move(directory)) {}

  /// Starts a tree, or takes up that of the last checkpoint and adds the records behind it.
  /// Fails, and changes no record, if the log that ends at `end` does not extend that checkpoint.
  Result<void> open(const KeyPaths& keys, const End& end);

  /// Takes whole lines that are on disk.
  void add(std::string_view lines);
  std::uint64_t unsigned_count() const { return frontier_.size() - checkpoint_.head.size; }
  /// Stores the hashes, then replaces the checkpoint. After a failure the old one stands, and it can be called again.
  Result<void> seal();

  /// If the paths hold another key than the one in use, changes to it, by a handover record that it enters in the log.
  Result<void> follow_key(const KeyPaths& keys, const std::function<std::uint64_t(const Batch&)>& enter);
  bool is_changing_key() const { return successor_.has_value(); }

  Seal latest() const;
  std::uint64_t signed_count() const;
  Result<Proof> consistency_proof(std::uint64_t from, std::uint64_t to) const;

 private:
  Result<void> begin_log(const KeyPaths& keys);
  Result<void> continue_log(const KeyPaths& keys, const End& end);
  Result<void> restore_frontier();
  Result<void> check_last_signed() const;
  Result<void> each_leaf(std::uint64_t first, std::uint64_t end,
                         const std::function<Result<void>(const Hash&)>& visit) const;
  Result<void> push_and_store(const Hash& leaf);
  void push(const Hash& leaf);
  Result<void> store();
  Result<void> publish(const SigningKey& key, const std::string& origin);

  const std::filesystem::path directory_;
  HashStore hashes_;
  Frontier frontier_;
  std::vector<Hash> new_leaves_;
  std::vector<Hash> new_nodes_;
  SigningKey key_;
  std::optional<SigningKey> successor_;
  std::uint64_t handover_seq_ = 0;

  mutable std::mutex checkpoint_mutex_;
  Checkpoint checkpoint_;
  VerifierKey signer_;
};

}  // namespace hallpass::audit
