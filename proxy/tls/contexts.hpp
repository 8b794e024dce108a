#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "proxy/tls/ca.hpp"

// Each of these makes connections that have not shaken hands yet, or null if it cannot. Any thread may use them.
namespace hallpass::tls {

enum class Protocols : std::uint8_t { http1, http1_and_2 };

/// Both ends of an inspected tunnel.
class Interceptor {
 public:
  /// Origins are verified against the system's roots, and those in `extra_roots` unless that is empty.
  static Result<std::unique_ptr<Interceptor>> create(std::unique_ptr<Ca> ca, const std::filesystem::path& extra_roots);

  const Ca& ca() const { return *ca_; }
  /// Shows the client a certificate for `host`, which must have been allowed.
  Ssl accept_as(const Host& host, Instant now) const;
  /// Fails its handshake unless the origin's chain is trusted and names `host`.
  Ssl connect_to(const Host& host, Protocols protocols) const;

 private:
  Interceptor(std::unique_ptr<Ca> ca, Context server, Context client);

  std::unique_ptr<Ca> ca_;
  Context server_;
  Context client_;
};

/// The certificate of one of the proxy's own listeners.
class Identity {
 public:
  static Result<std::shared_ptr<const Identity>> load(const std::filesystem::path& certificate_file,
                                                      const std::filesystem::path& key_file);
  Ssl accept() const;

 private:
  explicit Identity(Context context) : context_(std::move(context)) {}

  Context context_;
};

}  // namespace hallpass::tls
