#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/text/token.hpp"
#include "config/settings.hpp"
#include "control/api/admin_api.hpp"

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
  TlsContext tls;
};

/// The admin API over TCP: `admin.listen` for the bearers of tokens, and `metrics.listen` for anyone's probes.
/// Use it on the loop, and destroy it once that has stopped.
class Access {
 public:
  /// Binds what the settings name, which may be nothing.
  static Result<std::unique_ptr<Access>> open(const config::Settings& settings, net::Loop& loop, audit::Log& log);

  const std::vector<Endpoint>& endpoints() const { return endpoints_; }
  /// `api` must outlive this.
  void serve(const AdminApi& api, Duration request_timeout);
  void reconfigure(AdminCredentials credentials, Duration request_timeout);

  Access(net::Loop& loop, audit::Log& log) : loop_(loop), log_(log), refusal_timer_(loop) {}

 private:
  Result<Descriptor> bind(std::string_view key, const Endpoint& address);
  std::optional<wire::LocalReply> check_token(const wire::RequestHead& head, AdminRequest& request);
  void note_refusal(const std::string& client);
  void record_refusals();

  net::Loop& loop_;
  audit::Log& log_;
  AdminCredentials credentials_;
  std::vector<Endpoint> endpoints_;
  Descriptor admin_socket_;
  Descriptor metrics_socket_;
  std::unique_ptr<AdminHttp> admin_;
  std::unique_ptr<AdminHttp> metrics_;

  net::Alarm refusal_timer_;
  bool counting_refusals_ = false;
  std::uint64_t refusals_ = 0;
  std::string last_refused_;
};

/// The token of an `Authorization: Bearer` field, or nothing.
std::string_view bearer_token(const wire::RequestHead& head);
/// Compares in constant time.
bool same_hash(const TokenHash& a, const TokenHash& b);
/// A listening TCP socket, and the address that it got.
Result<std::pair<Descriptor, Endpoint>> listen_tcp(const Endpoint& address);

}  // namespace hallpass::control
