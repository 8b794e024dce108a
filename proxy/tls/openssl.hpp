#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_pkey_st;
struct ssl_ctx_st;
struct ssl_st;
struct x509_st;

namespace hallpass::tls {

struct Free {
  void operator()(evp_pkey_st* key) const;
  void operator()(ssl_ctx_st* context) const;
  void operator()(ssl_st* connection) const;
  void operator()(x509_st* certificate) const;
};

using Key = std::unique_ptr<evp_pkey_st, Free>;
using Context = std::unique_ptr<ssl_ctx_st, Free>;
using Ssl = std::unique_ptr<ssl_st, Free>;
using Certificate = std::unique_ptr<x509_st, Free>;

/// "cannot ACTION: " and OpenSSL's first complaint. Empties this thread's queue of errors.
std::string failure(std::string_view action);

}  // namespace hallpass::tls
