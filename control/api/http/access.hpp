#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/text/token.hpp"
#include "config/settings.hpp"
#include "control/api/http/admin_http.hpp"
#include "proxy/net/alarm.hpp"

namespace hallpass::audit {
class Log;
}

namespace hallpass::control {

/// What the files of `admin.tokens` and `admin.tls` hold.
struct AdminCredentials {
  struct Token {
    std::string name;
    TokenHash hash;
    Scope scope;
  };

  static Result<AdminCredentials> load(const config::AdminListener& listener);

  /// Null if none matches. Its time does not depend on which does, or how nearly.
  const Token* find(std::string_view shown) const;

  std::vector<Token> tokens;
  std::shared_ptr<const tls::Identity> identity;  ///< Null without TLS.
};

/// `admin.listen` and `metrics.listen`, where the settings name them. They are bound before the proxy starts, because
/// its address guard has to keep them closed.
struct AdminPorts {
  static Result<AdminPorts> open(const config::Settings& settings);
  std::vector<Endpoint> endpoints() const;

  std::optional<net::Listener> admin;
  std::optional<net::Listener> metrics;
  AdminCredentials credentials;
};

/// The ways to the admin API: its Unix socket, `admin.listen` for the bearers of tokens, and `metrics.listen` for
/// anyone's probes. It belongs to its loop.
class Access {
 public:
  Access(net::Loop& loop, audit::Log& log, const AdminHandler& handler, Descriptor unix_socket, AdminPorts ports,
         Duration request_timeout);

  void reconfigure(AdminCredentials credentials, Duration request_timeout);

 private:
  std::optional<wire::LocalReply> check_token(const wire::RequestHead& head, AdminRequest& request);
  void note_refusal(const std::string& client);
  void record_refusals();

  audit::Log& log_;
  AdminCredentials credentials_;
  AdminHttp local_;
  std::optional<AdminHttp> admin_;
  std::optional<AdminHttp> metrics_;

  net::Alarm refusal_timer_;
  bool counting_refusals_ = false;
  std::uint64_t refusals_ = 0;
  std::string last_refused_;
};

/// The token of an `Authorization: Bearer` field, or nothing.
std::string_view bearer_token(const wire::RequestHead& head);
/// Compares in constant time.
bool same_hash(const TokenHash& a, const TokenHash& b);
/// An error says what went wrong, and leaves the mend to the caller.
Result<net::Listener> listen_tcp(const Endpoint& address);

}  // namespace hallpass::control
