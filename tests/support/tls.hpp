#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

struct ssl_ctx_st;

namespace hallpass::test {

/// A server's key with a self-signed certificate for one name.
class TlsIdentity {
 public:
  explicit TlsIdentity(const std::string& name);

  ssl_ctx_st* context() const { return context_.get(); }
  const std::string& certificate_pem() const { return certificate_pem_; }

 private:
  std::shared_ptr<ssl_ctx_st> context_;
  std::string certificate_pem_;
};

/// OpenSSL's ClientHello, without SNI if the name is empty, and larger by about `padding` bytes.
std::string openssl_client_hello(const std::string& server_name, std::size_t padding = 0);

/// The content of one TLS record, as records of at most `size` bytes.
std::string split_tls_record(std::string_view record, std::size_t size);

/// Bytes that follow from the seed and do not repeat, so that a lost, doubled or swapped block shows.
std::string noise(std::size_t size, unsigned seed = 1);

/// The size and SHA-256, to compare and print in place of megabytes.
std::string checksum(std::string_view bytes);

}  // namespace hallpass::test
