#include "base/sha256.hpp"

// EVP allocates for every digest, which costs as much as hashing a token. The plain functions cannot fail.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

namespace hallpass {

Digest sha256(std::span<const unsigned char> prefix, std::string_view bytes) {
  SHA256_CTX context;
  Digest digest;
  SHA256_Init(&context);
  SHA256_Update(&context, prefix.data(), prefix.size());
  SHA256_Update(&context, bytes.data(), bytes.size());
  SHA256_Final(digest.data(), &context);
  return digest;
}

}  // namespace hallpass
