#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "proxy/inspect/inspection.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/net/task.hpp"
#include "proxy/session/connection.hpp"
#include "proxy/session/tenancy.hpp"

namespace hallpass {

struct TunnelParts;

/// What becomes of a client's connection after one request.
enum class Next : std::uint8_t {
  request,  ///< It stays open for another.
  close,
  linger,  ///< It is closed, but the client may still be sending, and must first get to read the reply.
};

/// Why a read ended before its parser had enough.
enum class Stop : std::uint8_t { closed, failed, late, draining };

/// What is held against a client whose request stopped so.
inline Reason reason_for(Stop stop) { return stop == Stop::late ? Reason::request_timeout : Reason::bad_request; }

/// How long one or more reads may wait. Its timer starts only when the first has to, which most never do.
class Deadline {
 public:
  enum class Kind : std::uint8_t {
    firm,         ///< Something is under way, and may finish while the proxy stops.
    until_drain,  ///< It also ends when the proxy stops.
    idle,         ///< The same, and the connection is closed if it is in the way.
  };

  Deadline(net::Fiber& fiber, Duration length, Kind first = Kind::firm)
      : kind(first), between_requests(first == Kind::idle), loop_(fiber.loop()), length_(length), timer_(fiber) {}

  bool passed() const { return timer_.expired(); }
  void arm() {
    if (!timer_.running()) timer_.start(loop_, length_);
  }
  void restart(Duration length) { timer_.start(loop_, length); }

  Kind kind;
  const bool between_requests;  ///< It began as `idle`. Until a head is whole, the connection counts as that.

 private:
  net::Loop& loop_;
  Duration length_;
  net::Timer timer_;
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

/// What `Session::read` gives for a parser.
template <class Parser>
using ReadBy = std::expected<typename std::invoke_result_t<Parser&, std::string&>::value_type, Stop>;

/// A client's connection until it ends or becomes a tunnel. The ways in are coroutines that run on it.
class Session final : public Connection, public net::Fiber {
 public:
  /// `own` is the token that the connection has without showing one.
  static void start(Site& site, Descriptor accepted, const Endpoint& client, const Credential& own,
                    Frontage frontage = {});
  /// For a connection that is no proxy request. The session keeps a copy of `way_in` while that runs.
  using WayIn = std::function<net::Task<Next>(Session&)>;
  static void start(Site& site, Descriptor accepted, const Endpoint& client, const Credential& own, Via via,
                    WayIn way_in);

  /// Serves the one request of an HTTP/2 stream of `parent`'s client.
  static void start_stream(Session& parent, net::Socket stream, const HttpTunnel& tunnel);

  /// Has what a coroutine keeps charged to the session's family while this lives. `weigh` is called after each wake-up.
  template <class Weigh>
  class Holding;

  void wake() override;
  void cut(Reason reason) override;
  void go_on() override { loop().wake(*this); }
  bool has_left() override;
  void drain() override { loop().wake(*this); }

  Site& site() const { return site_; }

  /// An idle session is between two requests. It counts against its grant, ends with it, and is closed to make room.
  void set_idle(bool idle);
  const std::shared_ptr<net::Account>& family() const { return account(); }
  using Connection::book;
  /// For a token that the gate has accepted. In a fleet, it may have become known only as it was judged.
  void recognise(const TokenHash& token);

  // Who the client is.
  const Endpoint& address() const { return address_; }
  /// An attempt of this client, with the credential that it has without showing one.
  Attempt attempt(Via via) const { return {.via = via, .client = address_, .credential = own_credential_}; }
  /// The credential of a client that shows this password.
  Credential credential_for(std::string_view password);
  /// For the record of an eviction, once the first bytes have shown the way in.
  void came_by(Via via) { via_ = via; }
  /// Takes a load balancer's word for who the client is.
  void comes_from(const Endpoint& real);
  /// The ways in which the token that the client last showed can be written.
  const std::vector<std::string>& token_spellings();

  // Talking to the client.
  /// Reads until `parser` gives a value. It is called with all input that is not yet used, at once and after each
  /// read, and returns an empty optional while it needs more. It erases what it uses, and must bound what it waits for.
  template <class Parser>
  net::Task<ReadBy<Parser>> read(Parser& parser, Deadline& deadline);
  /// Read from the client and not yet used.
  std::string_view input() const { return input_; }
  void consume(std::size_t bytes) { input_.erase(0, bytes); }
  /// Keeps what a caller has read from `client()` beyond its own message.
  void put_back(std::string_view bytes) { input_.append(bytes); }
  /// Frees a large buffer that holds nothing.
  void trim_input(std::size_t most);
  /// Sends all of a short reply. False if the client is gone or does not read it in time.
  net::Task<bool> send(std::string_view bytes);
  /// Runs TLS with the client, from the start of the input. Gives whether it chose HTTP/2.
  net::Task<Result<bool>> secure_client(tls::Ssl& connection, Duration timeout);
  Duration first_request_time_left() const;
  net::Socket& client() { return client_; }

  // The way out.
  /// Has a tunnel admitted and dialled, after which the session has a `permit` and an `upstream`. Either result is on
  /// record, and a refusal leaves nothing held.
  net::Task<std::expected<void, Refusal>> establish(Attempt& attempt);
  /// Takes the permit of a request whose connection may come from the pool.
  void hold(std::unique_ptr<Permit> admitted);
  /// Of the tunnel or request under way.
  Permit& permit() const { return *permit_; }
  net::Socket& upstream() { return upstream_; }
  /// Gives `upstream` to the pool, for later requests.
  void keep_upstream() { site_.pool.keep(*permit_, std::move(upstream_)); }
  /// Ends the permit, if there is one, and closes its connection.
  void release(Reason end);
  /// Sets the tunnel's permit aside until the connection ends, so that each request inside can have its own.
  void enter_tunnel() { tunnel_permit_ = std::move(permit_); }
  /// Adds the session's sockets, permits and input to `parts`, and starts relaying. The session has nothing left to do.
  void become_tunnel(TunnelParts parts);

 private:
  struct Held : boost::intrusive::list_base_hook<net::AutoUnlink> {
    virtual ~Held() = default;
    virtual net::Load load() const = 0;
  };

  Session(Site& lent, const Endpoint& peer, const Credential& own, Via via);
  void take_seat();
  bool belong_to(const TokenHash& token);
  void end_turn();
  void give_up_descriptor();
  Refusal record_eviction(Reason reason);
  net::Load weigh(net::Weighing how) override;
  void evict(Reason reason) override;
  std::optional<Reason> grant_ended() override;
  std::optional<Reason> in_the_way() override;
  void dismiss(Reason reason) override;
  net::Task<bool> run(Frontage frontage);
  net::Task<bool> run_through(WayIn way_in);
  net::Task<bool> run_stream(HttpTunnel tunnel);
  net::Task<bool> linger();
  net::Status receive();
  std::optional<Stop> prepare_to_wait(net::Status status, Deadline& deadline);

  Site& site_;
  Endpoint address_;
  Credential own_credential_;
  Via via_;
  Tenancy tenancy_;
  boost::intrusive::list<Held, boost::intrusive::constant_time_size<false>> holdings_;
  std::unique_ptr<Permit> tunnel_permit_;  ///< Of a tunnel whose content is read as HTTP requests.
  std::unique_ptr<Permit> permit_;
  net::Socket client_;
  net::Socket upstream_;
  std::string input_;
  std::string token_;                                                ///< Kept only under inspection, which masks it.
  std::shared_ptr<const std::vector<std::string>> token_spellings_;  ///< Shared with its HTTP/2 streams.
  net::SteadyTime accepted_at_ = loop().now();
  std::shared_ptr<Session*> self_ = std::make_shared<Session*>(this);  ///< For an eviction that comes too late.
  std::optional<Lobby::Seat> seat_;  ///< Until the client has shown that it is some task, it counts against its source.
  std::optional<net::Task<bool>> task_;
};

template <class Weigh>
class Session::Holding final : Held {
 public:
  Holding(Session& session, Weigh weigh) : weigh_(std::move(weigh)) { session.holdings_.push_back(*this); }
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;

 private:
  net::Load load() const override { return weigh_(); }

  Weigh weigh_;
};

template <class Parser>
net::Task<ReadBy<Parser>> Session::read(Parser& parser, Deadline& deadline) {
  for (;;) {
    if (auto parsed = parser(input_)) co_return ReadBy<Parser>(std::in_place, std::move(*parsed));
    for (net::Status status = receive(); status != net::Status::ok; status = receive()) {
      if (const std::optional<Stop> stop = prepare_to_wait(status, deadline)) co_return std::unexpected(*stop);
      co_await woken();
      set_idle(false);
    }
  }
}

}  // namespace hallpass
