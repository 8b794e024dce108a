#include "proxy/session/session.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>

#include "proxy/entry/ways_in.hpp"
#include "proxy/gate/dial.hpp"
#include "proxy/gate/room.hpp"
#include "proxy/net/outlet.hpp"
#include "proxy/session/http.hpp"
#include "proxy/session/steward.hpp"
#include "proxy/session/tunnel.hpp"
#include "proxy/tls/handshake.hpp"

namespace hallpass {
namespace {

constexpr Duration linger_time = std::chrono::seconds(2);
/// A tunnel that has just been opened is about to get its first request, which its client would not send again.
constexpr Duration tunnel_grace = std::chrono::seconds(2);
/// The session and its coroutines; and what a request under way adds with its permit, exchange and filters.
constexpr std::size_t session_size = 5 * net::kibibyte;
constexpr std::size_t request_size = 7 * net::kibibyte;
/// Within this, a grant's surplus of idle connections is closed from the oldest. Past it, a new one is not kept.
constexpr std::uint64_t most_crowding = 2;

std::string_view reply_to(Site& site, const Refusal& refusal) {
  std::string& reply = site.buffers.for_writing();
  wire::append_refusal(reply, refusal.reason, nullptr, refusal.decision->text(), {});
  return reply;
}

/// Answers without waiting for the request, since the descriptor is needed back at once.
void turn_away(Site& site, const Descriptor& accepted, const Endpoint& client) {
  const Refusal refusal = site.gate.refuse_now({.via = Via::http, .client = client}, Reason::overloaded);
  const std::string_view reply = reply_to(site, refusal);
  ::send(accepted.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
  // Closing with unread input would send a reset, which can overtake the reply.
  const auto buffer = site.buffers.for_reading();
  ::recv(accepted.get(), buffer.data(), buffer.size(), 0);
  net::set_reset_on_close(accepted, false);
}

/// False if the connection cannot do without one of the reserved descriptors.
bool leave_reserve(Site& site, Descriptor& accepted) {
  if (!net::is_reserved(accepted)) return true;
  site.pool.clear();
  site.steward.close_idle();
  Descriptor lower(::fcntl(accepted.get(), F_DUPFD_CLOEXEC, 0));
  if (!lower || net::is_reserved(lower)) return false;
  accepted = std::move(lower);
  return true;
}

/// Taken as a connection begins, so that it can never pass to the next task at its address.
Credential credential_at(const Site& site, const Address& client) {
  const auto holder = site.services.registry.holder_of(client, site.services.clock.now());
  if (!holder) return std::unexpected(Reason::token_missing);
  return holder->grant.token_hash;
}

std::optional<char> first_byte(const std::string& input) {
  return input.empty() ? std::nullopt : std::optional(input.front());
}

}  // namespace

void Session::start(Site& site, Descriptor accepted, const Endpoint& client, const Credential& own, Frontage frontage) {
  if (!leave_reserve(site, accepted)) return turn_away(site, accepted, client);
  auto* session = new Session(site, client, own ? own : credential_at(site, client.address), Via::http);
  session->client_ = net::Socket::adopt(site.loop, std::move(accepted), *session);
  session->take_seat();
  if (session->client_) session->task_.emplace(session->run(std::move(frontage)));
  session->end_turn();
}

void Session::start(Site& site, Descriptor accepted, const Endpoint& client, const Credential& own, Via via,
                    WayIn way_in) {
  if (!leave_reserve(site, accepted)) {
    site.gate.refuse_now({.via = via, .client = client, .credential = own}, Reason::overloaded);
    return;
  }
  auto* session = new Session(site, client, own, via);
  session->client_ = net::Socket::adopt(site.loop, std::move(accepted), *session);
  session->take_seat();
  if (session->client_) session->task_.emplace(session->run_through(std::move(way_in)));
  session->end_turn();
}

void Session::start_stream(Session& parent, net::Socket stream, const HttpTunnel& tunnel) {
  auto* session = new Session(parent.site_, parent.address_, tunnel.credential, tunnel.via);
  session->charge_to(parent.account());
  parent.token_spellings();
  session->token_spellings_ = parent.token_spellings_;
  session->client_ = std::move(stream);
  session->client_.hand_to(*session);
  if (session->task_.emplace(session->run_stream(tunnel)).await_ready()) {
    delete session;
  } else {
    session->book();  // Nothing may be cut while the parent hands out its streams.
  }
}

Session::Session(Site& lent, const Endpoint& peer, const Credential& own, Via via)
    : Connection(lent.connections), Fiber(lent.loop), site_(lent), address_(peer), own_credential_(own), via_(via) {}

void Session::take_seat() {
  if (!own_credential_ || !belong_to(*own_credential_)) charge_to(site_.lobby.account());
  seat_.emplace(site_.lobby, address_.address, [this] {
    loop().post([weak = std::weak_ptr(self_)] {
      const auto self = weak.lock();
      if (self && (*self)->seat_) (*self)->evict(Reason::overloaded);
    });
  });
}

/// False if the token is no grant's.
bool Session::belong_to(const TokenHash& token) {
  if (tenancy_.is_for(token)) return true;
  if (!tenancy_.begin(site_.gate, token, address_.address, site_.steward.doubts())) return false;
  charge_to(account_of(tenancy_.authority(), *site_.services.capacity));
  return true;
}

void Session::comes_from(const Endpoint& real) {
  // A balancer must not lend the grant of its own address to its clients.
  own_credential_ = credential_at(site_, real.address);
  address_ = real;
  take_seat();
}

void Session::wake() {
  resume();
  end_turn();
}

void Session::end_turn() {
  if (!task_ || task_->await_ready()) {
    delete this;
  } else if (tenancy_ && !is_idle() && !permit_ && !tunnel_permit_ && account()->is_out_of_descriptors()) {
    give_up_descriptor();
  } else {
    settle();
  }
}

net::Load Session::weigh(net::Weighing how) {
  net::Load load = client_.weigh(how) + upstream_.weigh(how);
  const bool has_request = !is_idle() && account() != site_.lobby.account();
  load.memory += session_size + input_.capacity() + (has_request ? request_size : 0);
  // A dial has its socket to itself until it is over.
  if (permit_ && !upstream_) ++load.descriptors;
  for (const Held& held : holdings_) load = load + held.load();
  return load;
}

Refusal Session::record_eviction(Reason reason) {
  Attempt evicted = attempt(via_);
  if (tenancy_) evicted.credential = tenancy_.credential();
  return site_.gate.refuse_now(std::move(evicted), reason);
}

void Session::evict(Reason reason) {
  // The close record of a permit says why it ended.
  if (!permit_ && !tunnel_permit_) record_eviction(reason);
  cut(reason);
}

/// It cannot wait for anything, so the client is told why only if its socket takes that at once.
void Session::give_up_descriptor() {
  const Refusal refusal = record_eviction(Reason::overloaded);
  if (via_ == Via::http && client_) client_.write(reply_to(site_, refusal));
  delete this;
}

void Session::set_idle(bool idle) {
  list_as_idle(idle);
  const Tenancy::Counter counter = tunnel_permit_ ? &Usage::Presence::idle_tunnels : &Usage::Presence::kept_alive;
  tenancy_.count_as(idle ? counter : nullptr);
  if (idle && (tenancy_.is_crowded() || account()->is_short_of_descriptors())) site_.services.capacity->alert();
}

std::optional<Reason> Session::grant_ended() {
  // A tunnel's permit is re-checked by the gate.
  return tunnel_permit_ ? std::nullopt : tenancy_.ended(site_.services, site_.steward.doubts());
}

std::optional<Reason> Session::in_the_way() {
  if (client_ && client_.readable() && client_.peek() == net::Status::ok) return std::nullopt;
  if (tenancy_.is_crowded()) return Reason::rate_limited;
  const auto shortage = account()->shortage();
  if (!shortage || (shortage->limit == "memory" && tunnel_permit_ && loop().now() < idle_since() + tunnel_grace))
    return std::nullopt;
  return shortage->reason;
}

/// Without a reset, which could cost the client the end of its last reply.
void Session::dismiss(Reason reason) {
  if (tunnel_permit_) tunnel_permit_->end(reason);
  delete this;
}

void Session::cut(Reason reason) {
  if (permit_) permit_->end(reason);
  if (tunnel_permit_) tunnel_permit_->end(reason);
  client_.reset();
  upstream_.reset();
  delete this;
}

net::Task<bool> Session::run(Frontage frontage) {
  if (frontage.identity || !frontage.proxy_protocol_from.empty()) {
    const bool passed = co_await pass_frontage(*this, frontage);
    if (!passed) co_return false;
  }
  {
    // The first byte tells the protocols apart. Whatever else happens is for HTTP to report.
    Deadline deadline(*this, first_request_time_left(), Deadline::Kind::until_drain);
    co_await read(first_byte, deadline);
  }
  const auto* other = std::ranges::find_if(
      listener_protocols, [this](const ListenerProtocol& protocol) { return input_.starts_with(protocol.first_byte); });
  Next next = Next::close;
  if (other != listener_protocols.end()) {
    next = co_await other->serve(*this);
  } else {
    next = co_await serve_http(*this);
  }
  tunnel_permit_.reset();
  if (client_ && (next == Next::linger || !input_.empty())) co_await linger();
  co_return true;
}

net::Task<bool> Session::run_through(WayIn way_in) {
  const Next next = co_await way_in(*this);
  tunnel_permit_.reset();
  if (client_ && next == Next::linger) co_await linger();
  co_return true;
}

net::Task<bool> Session::run_stream(HttpTunnel tunnel) {
  tunnel.one_request = true;
  co_await serve_http(*this, &tunnel);
  co_return true;
}

/// RFC 9112 section 9.6: closing with unread input sends a reset, which can cost the client the last reply.
net::Task<bool> Session::linger() {
  client_.finish_sending();
  net::Timer deadline(*this);
  deadline.start(loop(), linger_time);
  while (!deadline.expired()) {
    const net::Status status = client_.read(site_.buffers.for_reading()).status;
    if (status == net::Status::closed || status == net::Status::failed) co_return true;
    if (status == net::Status::ok) loop().wake_next_turn(*this);
    co_await woken();
  }
  co_return false;
}

net::Status Session::receive() {
  const auto buffer = site_.buffers.for_reading();
  const net::Transfer read = client_.read(buffer);
  input_.append(buffer.data(), read.bytes);
  return read.status;
}

/// For a read that brought nothing. Gives the reason not to wait, if there is one.
std::optional<Stop> Session::prepare_to_wait(net::Status status, Deadline& deadline) {
  if (status != net::Status::blocked) return status == net::Status::closed ? Stop::closed : Stop::failed;
  if (deadline.kind != Deadline::Kind::firm && site_.connections.draining()) return Stop::draining;
  if (deadline.passed()) return Stop::late;
  deadline.arm();
  set_idle(deadline.between_requests);
  if (!deadline.between_requests || tunnel_permit_) return std::nullopt;
  if (!tenancy_.is_crowded(most_crowding) && !account()->is_out_of_descriptors()) return std::nullopt;
  set_idle(false);
  input_.clear();  // Or the connection would linger.
  return Stop::draining;
}

void Session::trim_input(std::size_t most) {
  if (input_.empty() && input_.capacity() > most) std::string().swap(input_);
}

net::Task<bool> Session::send(std::string_view bytes) {
  net::Outlet outlet(site_.buffers);
  const Holding unsent(*this, [&outlet] { return outlet.load(); });
  outlet.send(client_, bytes);
  Deadline deadline(*this, site_.settings.request_timeout);
  net::Status status = outlet.flush(client_);
  while (status == net::Status::blocked && !deadline.passed()) {
    deadline.arm();
    co_await woken();
    status = outlet.flush(client_);
  }
  co_return status == net::Status::ok;
}

net::Task<Result<bool>> Session::secure_client(tls::Ssl& connection, Duration timeout) {
  const Holding handshake(*this, [] { return net::Load{.memory = tls::handshake_size, .descriptors = 1}; });
  Result<tls::Secured> secured = co_await tls::shake_hands(*this, connection, client_, input_, timeout);
  if (!secured) co_return std::unexpected(std::move(secured.error()));
  client_ = std::move(secured->socket);
  co_return secured->http2;
}

Credential Session::credential_for(std::string_view password) {
  // Where no token is needed, a client that insists on some password may send any. A token, such as a delegated one,
  // is still taken at its word.
  if (own_credential_ && !password.starts_with("hp_")) return own_credential_;
  const TokenHash token = hash_token(password);
  if (belong_to(token)) seat_.reset();
  // In a fleet, a token that is unknown now may be known by the time that it is judged.
  if (site_.settings.inspection && password != token_ &&
      (site_.services.fleet != nullptr || site_.services.registry.knows(token))) {
    token_ = password;
    token_spellings_.reset();
  }
  return token;
}

const std::vector<std::string>& Session::token_spellings() {
  if (!token_spellings_) {
    using Spellings = std::vector<std::string>;
    token_spellings_ = std::make_shared<const Spellings>(token_.empty() ? Spellings() : inspect::spellings_of(token_));
  }
  return *token_spellings_;
}

Duration Session::first_request_time_left() const {
  return site_.settings.request_timeout - std::chrono::duration_cast<Duration>(loop().now() - accepted_at_);
}

net::Task<std::expected<void, Refusal>> Session::establish(Attempt& attempt) {
  Admission admission = co_await site_.gate.admit(*this, *this, attempt);
  if (!admission) co_return std::unexpected(admission.error());
  hold(std::move(*admission));
  if (permit_->deferred()) {
    if (attempt.via == Via::connect) permit_->status = 200;
    co_return std::expected<void, Refusal>();
  }
  Dialled dialled = co_await dial(site_.gate, *this, *permit_, Purpose::tunnel);
  // Only CONNECT is answered with a status.
  if (attempt.via == Via::connect) permit_->status = dialled ? 200 : info(dialled.error()).status;
  if (!dialled) {
    const Refusal failure{dialled.error(), permit_->id(), permit_->flaw};
    release(failure.reason);
    co_return std::unexpected(failure);
  }
  upstream_ = std::move(*dialled);
  co_return std::expected<void, Refusal>();
}

void Session::hold(std::unique_ptr<Permit> admitted) {
  permit_ = std::move(admitted);
  recognise(*permit_->attempt().credential);
}

void Session::recognise(const TokenHash& token) {
  if (account() == site_.lobby.account()) belong_to(token);
  seat_.reset();
}

bool Session::has_left() { return client_.failed() || client_.hung_up(); }

void Session::become_tunnel(TunnelParts parts) {
  parts.client = std::move(client_);
  parts.upstream = std::move(upstream_);
  parts.permit = std::move(permit_);
  parts.outer_permit = std::move(tunnel_permit_);
  parts.from_client = std::exchange(input_, {});
  Tunnel::start(site_, std::move(parts));
}

void Session::release(Reason end) {
  if (permit_) permit_->end(end);
  permit_.reset();
  upstream_.close();
}

}  // namespace hallpass
