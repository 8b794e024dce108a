#include "proxy/session/session.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "proxy/entry/frontage.hpp"
#include "proxy/entry/socks5.hpp"
#include "proxy/net/descriptor_limit.hpp"
#include "proxy/net/outlet.hpp"
#include "proxy/session/http.hpp"
#include "proxy/wire/socks5.hpp"

namespace hallpass {
namespace {

constexpr Duration linger_time = std::chrono::seconds(2);

/// Answers without waiting for the request, since the descriptor is needed back at once.
void turn_away(Site& site, const Descriptor& accepted, const Endpoint& client) {
  const Refusal refusal = site.gate.refuse_now({.via = Via::http, .client = client}, Reason::overloaded);
  std::string& reply = site.buffers.for_writing();
  wire::append_refusal(reply, refusal.reason, nullptr, refusal.decision->text(), {});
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
  site.connections.close_idle();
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

}  // namespace

void Session::start(Site& site, Descriptor accepted, const Endpoint& client, const Credential& own, Frontage frontage) {
  if (!leave_reserve(site, accepted)) return turn_away(site, accepted, client);
  auto* session = new Session(site, client, own ? own : credential_at(site, client.address));
  session->client = net::Socket::adopt(site.loop, std::move(accepted), *session);
  session->take_seat();
  if (session->client) session->task_.emplace(session->run(std::move(frontage)));
  if (!session->task_ || session->task_->await_ready()) delete session;
}

void Session::start(Site& site, Descriptor accepted, const Endpoint& client, const Credential& own, WayIn way_in) {
  if (!leave_reserve(site, accepted)) {
    site.gate.refuse_now({.via = Via::gateway, .client = client, .credential = own}, Reason::overloaded);
    return;
  }
  auto* session = new Session(site, client, own);
  session->client = net::Socket::adopt(site.loop, std::move(accepted), *session);
  session->take_seat();
  if (session->client) session->task_.emplace(session->run_through(std::move(way_in)));
  if (!session->task_ || session->task_->await_ready()) delete session;
}

void Session::start_stream(Session& parent, net::Socket stream, const HttpTunnel& tunnel) {
  auto* session = new Session(parent.site, parent.address, tunnel.credential);
  parent.token_spellings();
  session->token_spellings_ = parent.token_spellings_;
  session->client = std::move(stream);
  session->client.hand_to(*session);
  if (session->task_.emplace(session->run_stream(tunnel)).await_ready()) delete session;
}

Session::Session(Site& lent, const Endpoint& peer, const Credential& own)
    : Connection(lent.connections), Fiber(lent.loop), site(lent), address(peer), own_credential(own) {}

void Session::take_seat() {
  seat_.emplace(site.lobby, address.address, [this] {
    loop().poster()([weak = std::weak_ptr(self_)] {
      const auto self = weak.lock();
      if (!self || !(*self)->seat_) return;
      Session& session = **self;
      session.site.gate.refuse_now({.via = Via::http, .client = session.address}, Reason::overloaded);
      session.cut(Reason::overloaded);
    });
  });
}

void Session::comes_from(const Endpoint& real) {
  // A balancer must not lend the grant of its own address to its clients.
  own_credential = credential_at(site, real.address);
  address = real;
  take_seat();
}

void Session::wake() {
  resume();
  if (task_->await_ready()) delete this;
}

void Session::cut(Reason reason) {
  if (permit) permit->end(reason);
  if (tunnel_permit) tunnel_permit->end(reason);
  client.reset();
  upstream.reset();
  delete this;
}

net::Task<bool> Session::run(Frontage frontage) {
  if (frontage.identity || !frontage.proxy_protocol_from.empty()) {
    const bool passed = co_await pass_frontage(*this, frontage);
    if (!passed) co_return false;
  }
  if (input.empty()) {
    // The first byte tells the protocols apart. Whatever else happens is for HTTP to report.
    net::Timer deadline(*this);
    deadline.start(loop(), first_request_time_left());
    while (receive() == net::Status::blocked && !deadline.expired() && !site.connections.draining()) co_await woken();
  }
  Next next = Next::close;
  if (input.starts_with(wire::socks5::version)) {
    next = co_await serve_socks5(*this);
  } else {
    next = co_await serve_http(*this);
  }
  tunnel_permit.reset();
  if (client && (next == Next::linger || !input.empty())) co_await linger();
  co_return true;
}

net::Task<bool> Session::run_through(WayIn way_in) {
  const Next next = co_await way_in(*this);
  tunnel_permit.reset();
  if (client && next == Next::linger) co_await linger();
  co_return true;
}

net::Task<bool> Session::run_stream(HttpTunnel tunnel) {
  tunnel.one_request = true;
  co_await serve_http(*this, &tunnel);
  co_return true;
}

/// RFC 9112 section 9.6: closing with unread input sends a reset, which can cost the client the last reply.
net::Task<bool> Session::linger() {
  client.finish_sending();
  net::Timer deadline(*this);
  deadline.start(loop(), linger_time);
  while (!deadline.expired()) {
    const net::Status status = client.read(site.buffers.for_reading()).status;
    if (status == net::Status::closed || status == net::Status::failed) co_return true;
    if (status == net::Status::ok) loop().wake_next_turn(*this);
    co_await woken();
  }
  co_return false;
}

net::Status Session::receive() {
  const auto buffer = site.buffers.for_reading();
  const net::Transfer read = client.read(buffer);
  input.append(buffer.data(), read.bytes);
  return read.status;
}

net::Task<bool> Session::send(std::string_view bytes) {
  net::Outlet outlet(site.buffers);
  outlet.send(client, bytes);
  net::Timer deadline(*this);
  net::Status status = outlet.flush(client);
  if (status == net::Status::blocked) deadline.start(loop(), site.settings.request_timeout);
  while (status == net::Status::blocked && !deadline.expired()) {
    co_await woken();
    status = outlet.flush(client);
  }
  co_return status == net::Status::ok;
}

Credential Session::credential_for(std::string_view password) {
  // Where no token is needed, a client that insists on some password may send any. A token, such as a delegated one,
  // is still taken at its word.
  if (own_credential && !password.starts_with("hp_")) return own_credential;
  const TokenHash token = hash_token(password);
  if (seat_ && site.services.registry.knows(token)) leave_lobby();
  // In a fleet, a token that is unknown now may be known by the time that it is judged.
  if (site.settings.inspection && password != token_ &&
      (site.services.fleet != nullptr || site.services.registry.knows(token))) {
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
  return site.settings.request_timeout - std::chrono::duration_cast<Duration>(loop().now() - accepted_at_);
}

void Session::release(Reason end) {
  if (permit) permit->end(end);
  permit.reset();
  upstream.close();
}

}  // namespace hallpass
