#include "base/finally.hpp"
#include "proxy/entry/ways_in.hpp"
#include "proxy/http2/connection.hpp"
#include "proxy/session/http.hpp"
#include "proxy/session/origin.hpp"

namespace hallpass {
namespace {

/// Makes the connection that was dialled for the tunnel ready for its requests. If that fails, the first of them tries
/// again and is told why inside TLS, where its client shows it.
net::Task<bool> prepare_origin(Session& session) {
  if (!session.permit().deferred() && !session.site().pool.has_shared(session.permit())) {
    const Reason secured = co_await secure_origin(session, tls::Protocols::http1_and_2);
    if (secured == Reason::allowed) session.keep_upstream();
  }
  session.upstream().close();
  co_return true;
}

/// Gives each stream a session of its own, until the client leaves or has asked for nothing for too long.
net::Task<Next> serve_http2(Session& session, HttpTunnel& tunnel) {
  const Site& site = session.site();
  const auto on_request = [&session, &tunnel](net::Socket stream) {
    Session::start_stream(session, std::move(stream), tunnel);
    tunnel.prepaid = false;
  };
  const auto server = std::make_shared<http2::Connection>(site.loop, std::move(session.client()), &session, on_request);
  server->charge_to(session.family());
  const Session::Holding frames(session, [&server] { return net::Load{.elsewhere = server->held_without_streams()}; });
  server->on_malformed([&session, &tunnel](Reason reason) {
    session.site().gate.refuse_now(
        {.via = tunnel.via, .client = session.address(), .credential = tunnel.credential, .tunnel = tunnel.id}, reason);
  });
  // A cut destroys this task, and must reach the client as a reset.
  const Finally reset_if_cut([&server] {
    server->reset();
    server->disown();
  });
  net::Timer silence(session);
  while (!server->ended()) {
    const bool idle = server->open_streams() == 0;
    if (idle && (silence.expired() || site.connections.draining())) break;
    if (site.connections.draining()) server->go_away();
    silence.start(site.loop, site.settings.idle_timeout);
    session.set_idle(idle);
    co_await session.woken();
  }
  session.set_idle(false);
  server->go_away();
  server->disown();
  co_return Next::close;
}

}  // namespace

net::Task<Next> serve_inspected(Session& session, HttpTunnel& tunnel) {
  const Site& site = session.site();
  co_await site.gate.await_turn(session, session.permit());
  // The first was judged before the tunnel came here.
  tls::HelloJudge judge = [&session, first = true](const Opening& hello) mutable {
    return std::exchange(first, false) || session.site().gate.admit_opening(session.permit(), hello);
  };
  tls::Ssl connection;
  if (site.settings.inspection) {
    connection =
        site.settings.inspection->interceptor().accept_as(tunnel.destination.host, site.services.clock.now(), judge);
  }
  const Result<bool> chose_http2 = co_await session.secure_client(connection, site.settings.request_timeout);
  if (!chose_http2) {
    session.release(Reason::client_tls_failed);
    co_return Next::close;
  }
  co_await prepare_origin(session);
  session.enter_tunnel();
  tunnel.tls = true;
  if (*chose_http2) co_return co_await serve_http2(session, tunnel);
  co_return co_await serve_http(session, &tunnel);
}

}  // namespace hallpass
