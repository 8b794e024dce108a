#pragma once

#include <filesystem>
#include <memory>

#include "audit/proof/merkle.hpp"

struct evp_pkey_st;

// C2SP signed notes with Ed25519, and the checkpoints (tlog-checkpoint v1.0.0) that they carry.
namespace hallpass::audit {

struct VerifierKey {
  std::string name;  ///< The log's origin.
  std::array<unsigned char, 32> public_key{};

  /// "<name>+<hex id>+<base64>". Space around it does not matter.
  static Result<VerifierKey> parse(std::string_view text);
  std::string text() const;

  /// The text of a note that this key has signed. Signatures of other keys are passed over.
  Result<std::string> open(std::string_view note) const;

  bool operator==(const VerifierKey&) const = default;
};

class SigningKey {
 public:
  /// Reads an Ed25519 key in PEM, as `openssl genpkey -algorithm ed25519` writes it.
  static Result<SigningKey> load(const std::filesystem::path& path);
  /// Makes a new key and stores it with mode 0600.
  static Result<SigningKey> create(const std::filesystem::path& path);

  VerifierKey verifier(std::string_view name) const;
  /// `text` ends with a newline.
  Result<std::string> sign(std::string_view name, std::string_view text) const;

  bool operator==(const SigningKey& other) const { return public_key_ == other.public_key_; }

 private:
  static std::optional<SigningKey> adopt(evp_pkey_st* key);

  std::shared_ptr<evp_pkey_st> key_;
  std::array<unsigned char, 32> public_key_{};
};

struct Checkpoint {
  std::string origin;
  TreeHead head;
  std::string note;

  /// Does not look at the signatures.
  static Result<Checkpoint> parse(std::string note);
  static Result<Checkpoint> read(const std::filesystem::path& path);
  static Result<Checkpoint> sign(const SigningKey& key, const std::string& origin, const TreeHead& head);

  Result<void> check(const VerifierKey& key) const;
};

}  // namespace hallpass::audit
