#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/files/descriptor.hpp"
#include "base/units.hpp"

struct ssl_st;
struct ssl_ctx_st;

namespace hallpass::control {

using TlsContext = std::shared_ptr<ssl_ctx_st>;

/// A server's certificate chain and key, for TLS 1.2 and later.
Result<TlsContext> load_tls(const std::filesystem::path& cert_file, const std::filesystem::path& key_file);

/// The bytes of a non-blocking socket that it does not own, in the clear or under TLS.
/// OpenSSL writes without MSG_NOSIGNAL, so a process that uses TLS must ignore SIGPIPE.
class AdminChannel {
 public:
  /// A whole TLS record fits, so that no byte waits inside OpenSSL while the socket looks quiet.
  static constexpr std::size_t read_size = std::size_t{16} * 1024;

  enum class Next : std::uint8_t { go_on, await_readable, await_writable, closed };
  struct Transfer {
    Next next;
    std::size_t size = 0;  ///< Above 0 just for `go_on`.
  };

  /// `tls` may be null.
  AdminChannel(int socket, const TlsContext& tls);

  /// Adds the descriptors that the peer of a Unix socket has passed.
  Transfer read(std::span<char, read_size> buffer, std::vector<Descriptor>& descriptors);
  Transfer write(std::string_view bytes);
  void finish_sending();

 private:
  Transfer tls_outcome(int result);

  int socket_;
  bool secure_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
};

}  // namespace hallpass::control
