#include "proxy/tls/openssl.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <system_error>

namespace hallpass::tls {

void Free::operator()(evp_pkey_st* key) const { EVP_PKEY_free(key); }
void Free::operator()(ssl_ctx_st* context) const { SSL_CTX_free(context); }
void Free::operator()(ssl_st* connection) const { SSL_free(connection); }
void Free::operator()(x509_st* certificate) const { X509_free(certificate); }

std::string failure(std::string_view action) {
  const unsigned long error = ERR_get_error();
  ERR_clear_error();
  const std::string start = "cannot " + std::string(action) + ": ";
  if (ERR_SYSTEM_ERROR(error)) return start + std::generic_category().message(ERR_GET_REASON(error));
  const char* cause = ERR_reason_error_string(error);
  return start + (cause != nullptr ? cause : "unknown cause");
}

}  // namespace hallpass::tls
