#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "proxy/inspect/inspection.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/net/task.hpp"
#include "proxy/session/connection.hpp"

namespace hallpass {

/// What becomes of a client's connection after one request.
enum class Next : std::uint8_t {
  request,  ///< It stays open for another.
  close,
  linger,  ///< It is closed, but the client may still be sending, and must first get to read the reply.
};

/// A tunnel whose content is read as HTTP requests. They carry no credentials: the tunnel's are theirs.
struct HttpTunnel {
  Destination destination;
  Credential credential;
  std::optional<audit::DecisionId> id;  ///< Unset for the task API, which needs no decision.
  Via via = Via::http;
  bool tls = false;
  bool prepaid = true;       ///< Its own decision paid for the next request.
  bool one_request = false;  ///< It is one stream of HTTP/2.
};

/// A client's connection until it ends or becomes a tunnel. The ways in are coroutines that run on it.
class Session final : public Connection, public net::Fiber {
 public:
  /// `own` is the token that the connection has without showing one.
  static void start(Site& site, Descriptor accepted, const Endpoint& client, const Credential& own,
                    Frontage frontage = {});
  /// For a connection that is no proxy request. The session keeps a copy of `way_in` while that runs.
  using WayIn = std::function<net::Task<Next>(Session&)>;
  static void start(Site& site, Descriptor accepted, const Endpoint& client, const Credential& own, WayIn way_in);

  /// Serves the one request of an HTTP/2 stream of `parent`'s client.
  static void start_stream(Session& parent, net::Socket stream, const HttpTunnel& tunnel);

  void wake() override;
  void cut(Reason reason) override;
  void go_on() override { loop().wake(*this); }
  void drain() override { loop().wake(*this); }

  /// Appends one read to `input`.
  net::Status receive();
  /// Sends all of a short reply. False if the client is gone or does not read it in time.
  net::Task<bool> send(std::string_view bytes);
  /// The credential of a client that shows this password.
  Credential credential_for(std::string_view password);
  /// Takes a load balancer's word for who the client is.
  void comes_from(const Endpoint& real);
  /// The client has shown that it is some task, and no longer counts against its source.
  void leave_lobby() { seat_.reset(); }
  /// The ways in which the token that the client last showed can be written.
  const std::vector<std::string>& token_spellings();
  Duration first_request_time_left() const;
  void hold(std::unique_ptr<Permit> admitted) {
    permit = std::move(admitted);
    leave_lobby();
  }
  /// Ends the permit, if there is one, and closes its connection.
  void release(Reason end);

  Site& site;
  Endpoint address;
  Credential own_credential;
  std::unique_ptr<Permit> tunnel_permit;  ///< Of a tunnel whose content is read as HTTP requests.
  std::unique_ptr<Permit> permit;         ///< Of the request under way.
  net::Socket client;
  net::Socket upstream;
  std::string input;  ///< Read from the client and not yet used.

 private:
  Session(Site& lent, const Endpoint& peer, const Credential& own);
  void take_seat();
  net::Task<bool> run(Frontage frontage);
  net::Task<bool> run_through(WayIn way_in);
  net::Task<bool> run_stream(HttpTunnel tunnel);
  net::Task<bool> linger();

  std::string token_;                                                ///< Kept only under inspection, which masks it.
  std::shared_ptr<const std::vector<std::string>> token_spellings_;  ///< Shared with its HTTP/2 streams.
  net::SteadyTime accepted_at_ = loop().now();
  std::shared_ptr<Session*> self_ = std::make_shared<Session*>(this);  ///< For an eviction that comes too late.
  std::optional<Lobby::Seat> seat_;
  std::optional<net::Task<bool>> task_;
};

}  // namespace hallpass
