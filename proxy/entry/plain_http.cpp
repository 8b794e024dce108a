#include <algorithm>
#include <array>

#include "proxy/entry/exchange.hpp"
#include "proxy/entry/http.hpp"
#include "proxy/entry/tunnel.hpp"
#include "proxy/gate/dial.hpp"

namespace hallpass {
namespace {

using State = Exchange::State;

/// RFC 9110 section 9.2.2.
bool is_idempotent(std::string_view method) {
  constexpr std::array<std::string_view, 6> methods{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"};
  return std::ranges::find(methods, method) != methods.end();
}

/// A request that cannot be sent twice gets only a connection that the kernel says is still open.
net::Socket pooled_connection(Session& session, bool repeatable) {
  for (;;) {
    net::Socket socket = session.site.pool.take(*session.permit, session);
    if (!socket || repeatable || socket.peek() == net::Status::blocked) return socket;
  }
}

Next conclude(Session& session, const Exchange& exchange, State state, bool body_read) {
  if (state == State::upgraded) {
    Tunnel::start(session.site, {.client = std::move(session.client),
                                 .upstream = std::move(session.upstream),
                                 .permit = std::move(session.permit),
                                 .outer_permit = std::move(session.tunnel_permit),
                                 .from_client = std::move(session.input),
                                 .screen = false});
    return Next::close;
  }
  if (state == State::broken) {
    // A reply with a length or with chunks shows by itself that it was cut, and a reset could cost its last bytes.
    if (exchange.ends_with_close() || exchange.failure() == Reason::client_reset || session.permit->over_budget())
      session.client.reset();
    session.upstream.reset();
  } else if (exchange.upstream_reusable()) {
    session.site.pool.keep(*session.permit, std::move(session.upstream));
  }
  session.release(exchange.failure());
  if (state == State::finished && exchange.client_reusable()) return Next::request;
  return body_read ? Next::close : Next::linger;
}

}  // namespace

net::Task<Next> serve_plain(Session& session, HttpRequest& request) {
  const wire::Framing framing = request.head.framing;
  const bool wants_websocket = request.head.websocket;
  std::string& start = request.forwarded;
  start.clear();
  wire::append_forwarded_request(start, request.head, *request.target);
  request.consume_head(session);

  // What has come of the body is checked first, so that an origin sees nothing of a request known to be malformed.
  wire::BodyCopier body(framing, framing.kind == wire::Framing::Kind::chunked);
  const std::optional<std::size_t> used = body.copy(session.input, start);
  if (!used) co_return co_await reject(session, request, Reason::bad_request);
  session.input.erase(0, *used);
  request.body_pending = !body.done();

  Admission admission = co_await session.site.gate.admit(session, session, request.attempt);
  if (!admission) co_return co_await send_refusal(session, request, admission.error());
  session.hold(std::move(*admission));

  const bool repeatable = body.done() && is_idempotent(request.attempt.method);
  const Purpose purpose = wants_websocket ? Purpose::tunnel : Purpose::plain_request;
  if (!wants_websocket || !session.permit->upstream()) session.upstream = pooled_connection(session, repeatable);
  for (;;) {
    const bool reused = static_cast<bool>(session.upstream);
    if (!reused) {
      Dialled dialled = co_await dial(session.site.gate, session, *session.permit, purpose);
      if (!dialled) co_return co_await send_failure(session, request, dialled.error());
      session.upstream = std::move(*dialled);
    }
    std::string readdressed;
    std::string_view outgoing = start;
    if (const Link& link = *session.permit->link(); link.forwards) {
      readdressed = wire::for_proxy(start, link.authority(session.permit->destination()), link.upstream->authorization);
      outgoing = readdressed;
    }
    Exchange exchange(session, outgoing, body, request.style, wants_websocket, request.reply);
    State state = exchange.step();
    while (state == State::running) {
      co_await session.woken();
      state = exchange.step();
    }
    // RFC 9112 section 9.3.1: the origin may have closed the idle connection just as the request was sent.
    if (state == State::unanswered && reused && repeatable) {
      session.upstream.close();
      session.permit->disconnected();
      continue;
    }
    request.body_pending = !body.done();
    if (state == State::unanswered || state == State::refused) {
      co_return co_await send_failure(session, request, exchange.failure());
    }
    co_return conclude(session, exchange, state, body.done());
  }
}

}  // namespace hallpass
