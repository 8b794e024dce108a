#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/units.hpp"
#include "grants/rules/host.hpp"
#include "proxy/tls/openssl.hpp"

namespace hallpass::tls {

/// The authority that signs the certificates which inspected clients see. Any thread may use it.
class Ca {
 public:
  /// PEM files, which may be one file. Further certificates after the first are sent along as its chain.
  static Result<std::unique_ptr<Ca>> load(const std::filesystem::path& certificate_file,
                                          const std::filesystem::path& key_file);
  /// Reads a file that holds both, and makes it first if it is missing. Several processes may do so at once.
  static Result<std::unique_ptr<Ca>> load_or_create(const std::filesystem::path& file, Instant now);
  /// A new one, whose key never leaves memory.
  static Result<std::unique_ptr<Ca>> create(Instant now);

  /// What clients must trust, as PEM: the last certificate of the chain.
  std::string root_pem() const;

  /// Gives a connection a certificate for this host.
  bool certify(ssl_st& connection, const Host& host, Instant now);

 private:
  struct Leaf {
    std::shared_ptr<x509_st> certificate;
    Instant minted_at;
  };

  Ca(std::vector<Certificate> chain, Key key, Key leaf_key);
  std::shared_ptr<x509_st> leaf_for(const Host& host, Instant now);

  const std::vector<Certificate> chain_;
  const Key key_;
  const Key leaf_key_;  ///< One for all leaves. It never leaves memory.
  std::mutex mutex_;
  std::unordered_map<std::string, Leaf> leaves_;
};

}  // namespace hallpass::tls
