#include "control/api/http/admin_channel.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/files/descriptor_passing.hpp"

namespace hallpass::control {
namespace {

using Next = AdminChannel::Next;

std::unexpected<std::string> tls_fault(std::string_view what, const std::filesystem::path& file) {
  const unsigned long code = ERR_get_error();
  const char* text = ERR_reason_error_string(code);
  std::string cause = text != nullptr ? text : "unknown error";
  if (ERR_GET_LIB(code) == ERR_LIB_SYS) cause = std::generic_category().message(ERR_GET_REASON(code));
  ERR_clear_error();
  return std::unexpected(fmt::format("admin.tls: {} is not {}: {}", file.native(), what, cause));
}

AdminChannel::Transfer plain_outcome(ssize_t result, Next if_blocked) {
  if (result > 0) return {Next::go_on, static_cast<std::size_t>(result)};
  return {result < 0 && (errno == EAGAIN || errno == EINTR) ? if_blocked : Next::closed};
}

}  // namespace

Result<TlsContext> load_tls(const std::filesystem::path& cert_file, const std::filesystem::path& key_file) {
  ERR_clear_error();
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* tls = context.get();
  if (tls == nullptr || SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION) != 1) {
    return std::unexpected("admin.tls: OpenSSL cannot set up TLS");
  }
  SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  // The default asks the terminal for an encrypted key's passphrase.
  SSL_CTX_set_default_passwd_cb(tls, [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(tls, cert_file.c_str()) != 1) return tls_fault("a PEM certificate", cert_file);
  if (SSL_CTX_use_PrivateKey_file(tls, key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(tls) != 1) {
    return tls_fault("the certificate's unencrypted PEM key", key_file);
  }
  return context;
}

AdminChannel::AdminChannel(int socket, const TlsContext& tls)
    : socket_(socket), secure_(tls != nullptr), tls_(tls ? SSL_new(tls.get()) : nullptr, SSL_free) {
  if (tls_ && SSL_set_fd(tls_.get(), socket) != 1) tls_.reset();
  if (tls_) SSL_set_accept_state(tls_.get());
}

AdminChannel::Transfer AdminChannel::read(std::span<char, read_size> buffer, std::vector<Descriptor>& descriptors) {
  if (!secure_) {
    return plain_outcome(receive_with_descriptors(socket_, buffer, descriptors, MSG_DONTWAIT), Next::await_readable);
  }
  if (!tls_) return {Next::closed};
  ERR_clear_error();
  return tls_outcome(SSL_read(tls_.get(), buffer.data(), static_cast<int>(buffer.size())));
}

AdminChannel::Transfer AdminChannel::write(std::string_view bytes) {
  if (!secure_) {
    return plain_outcome(::send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL),
                         Next::await_writable);
  }
  if (!tls_) return {Next::closed};
  ERR_clear_error();
  return tls_outcome(SSL_write(tls_.get(), bytes.data(), static_cast<int>(std::min(bytes.size(), read_size))));
}

void AdminChannel::finish_sending() {
  if (tls_) SSL_shutdown(tls_.get());
  ::shutdown(socket_, SHUT_WR);
}

AdminChannel::Transfer AdminChannel::tls_outcome(int result) {
  if (result > 0) return {Next::go_on, static_cast<std::size_t>(result)};
  const int error = SSL_get_error(tls_.get(), result);
  if (error == SSL_ERROR_WANT_READ) return {Next::await_readable};
  if (error == SSL_ERROR_WANT_WRITE) return {Next::await_writable};
  ERR_clear_error();
  tls_.reset();
  return {Next::closed};
}

}  // namespace hallpass::control
