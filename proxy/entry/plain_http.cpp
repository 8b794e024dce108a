#include <algorithm>
#include <array>
#include <utility>

#include "proxy/session/examination.hpp"
#include "proxy/session/exchange.hpp"
#include "proxy/session/http.hpp"
#include "proxy/session/origin.hpp"
#include "proxy/session/tunnel.hpp"
#include "proxy/wire/max_forwards.hpp"

namespace hallpass {
namespace {

using State = Exchange::State;

constexpr unsigned max_tries = 3;

/// RFC 9110 section 9.2.2.
bool is_idempotent(std::string_view method) {
  constexpr std::array<std::string_view, 6> methods{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"};
  return std::ranges::find(methods, method) != methods.end();
}

/// Whether a filter or a budget stopped a body, which is a decision of its own. A malformed body is none.
bool is_refusal(Reason reason) { return info(reason).verdict == "deny" && reason != Reason::bad_request; }

/// Writes the request's head and as much of its body as has come, so that an origin sees nothing of a request that is
/// already known to be bad. Gives the size of the head, or nothing if the body is malformed.
std::optional<std::size_t> prepare(Session& session, HttpRequest& request, Outgoing& outgoing,
                                   std::optional<std::uint64_t> forwards) {
  std::string& start = request.forwarded;
  start.clear();
  wire::append_forwarded_request(start, request.head, *request.target);
  if (forwards > 0U) wire::set_field(start, "Max-Forwards", std::to_string(*forwards - 1));
  inspect::Screen* screen = outgoing.screen;
  wire::ContentFilter* filter = screen != nullptr ? &screen->request_filter(request.head) : nullptr;
  session.consume(request.head_size);

  const wire::Passage head = screen != nullptr ? screen->pass_request_head(start) : wire::Passage();
  if (!head) request.attempt.objection = head.error();
  const wire::Framing framing = request.head.framing;
  outgoing.body = wire::BodyCopier(framing, framing.kind == wire::Framing::Kind::chunked, filter);
  outgoing.body.gather();
  const std::size_t head_size = start.size();
  const auto used = outgoing.body.copy(session.input(), start);
  request.body_pending = !outgoing.body.done();
  if (used) {
    session.consume(*used);
  } else if (is_refusal(used.error())) {
    request.attempt.objection = used.error();
  } else {
    return std::nullopt;
  }
  return head_size;
}

/// Raises each of a request's alerts once, and at once: a request that is cut never reaches its end, and an alert's
/// action should stop one that is under way.
class Alerts {
 public:
  void look(const Session& session, const inspect::Screen* screen) {
    if (screen == nullptr || !session.site().services.on_alert) return;
    const Permit& permit = session.permit();
    const auto raise = [&](std::string_view kind, std::string what) {
      what.append(" (decision ").append(permit.id().text()).append(")");
      session.site().services.on_alert(kind, permit.grant(), std::move(what));
    };
    if (!std::exchange(secrets_, true)) {
      for (const inspect::HeldSecret* secret : permit.secrets())
        raise("secret", "the secret " + secret->name + " was used");
    }
    if (screen->saw_token() && !std::exchange(token_, true)) raise("token", "the task's token was masked in a request");
    if (screen->saw_executable() && !std::exchange(executable_, true))
      raise("executable", "an executable was downloaded");
  }

 private:
  bool secrets_ = false;
  bool token_ = false;
  bool executable_ = false;
};

Next conclude(Session& session, const Exchange& exchange, State state, const Outgoing& outgoing) {
  if (state == State::upgraded) {
    TunnelParts parts{.from_upstream = exchange.after_upgrade(), .screen = false};
    if (outgoing.screen != nullptr)
      parts.masked.assign(outgoing.screen->echoes().begin(), outgoing.screen->echoes().end());
    session.become_tunnel(std::move(parts));
    return Next::close;
  }
  if (state == State::broken) {
    // A reply with a length or with chunks shows by itself that it was cut, and a reset could cost its last bytes.
    if (exchange.ends_with_close() || exchange.failure() == Reason::client_reset || session.permit().over_budget()) {
      session.client().reset();
    }
    session.upstream().reset();
  } else if (exchange.upstream_reusable()) {
    session.keep_upstream();
  }
  session.release(exchange.failure());
  if (state == State::finished && exchange.client_reusable()) return Next::request;
  return outgoing.body.done() ? Next::close : Next::linger;
}

/// Whether a request that got no byte of reply may go out once more. `whole`: all that was sent of it is at hand.
bool may_send_again(Session& session, bool whole, bool reused) {
  const bool wants_http1 = session.upstream().ending() == net::Ending::wants_http1;
  // RFC 9112 section 9.3.1: the origin may have closed the idle connection just as the request was sent.
  if ((reused || wants_http1) && is_idempotent(session.permit().attempt().method)) return whole;
  // RFC 9113 section 8.7: a stream that it refused, as each GOAWAY does to those under way, was not acted on.
  return whole && session.permit().link()->shared && session.upstream().peek() == net::Status::closed;
}

net::Task<Next> answer_last_hop(Session& session, HttpRequest& request) {
  const wire::LocalReply answer = wire::answer_as_final_recipient(request.forwarded);
  if (request.body_pending || session.site().connections.draining()) request.style.keep_alive = false;
  session.permit().status = answer.status;
  session.release(Reason::done);
  std::string& reply = session.site().buffers.for_writing();
  wire::append_local_reply(reply, answer, request.style);
  const bool sent = co_await session.send(reply);
  if (sent && request.style.keep_alive) co_return Next::request;
  co_return sent&& request.body_pending ? Next::linger : Next::close;
}

/// Carries an allowed request to its origin and the reply back.
net::Task<Next> forward(Session& session, HttpRequest& request, Outgoing& outgoing) {
  Permit& permit = session.permit();
  const bool idempotent = is_idempotent(request.attempt.method);
  const bool body_follows = !outgoing.body.done();
  OriginNeeds needs{
      .tls = request.attempt.tls, .upgradable = outgoing.wants_websocket, .repeatable = !body_follows && idempotent};
  Alerts alerts;
  unsigned tries = 0;
  for (bool reused = reuse_origin(session, needs);;) {
    if (!reused) {
      const Reason connected = co_await connect_to_origin(session, needs);
      if (connected != Reason::allowed) co_return co_await send_failure(session, request, connected);
    }
    std::string readdressed;
    outgoing.start = request.forwarded;
    if (const Link& link = *permit.link(); link.forwards) {
      readdressed = wire::for_proxy(outgoing.start, link.authority(permit.destination()), link.upstream->authorization);
      outgoing.start = readdressed;
    }
    outgoing.copy = permit.link()->shared || (reused && idempotent && body_follows) ? &request.forwarded : nullptr;
    Exchange exchange(session, outgoing, request.style, request.reply);
    const Session::Holding in_transit(session, [&exchange] { return exchange.load(); });
    State state = State::running;
    for (;;) {
      state = exchange.step();
      alerts.look(session, outgoing.screen);
      if (state != State::running) break;
      if (exchange.is_past_start() && !needs.repeatable && request.forwarded.capacity() > net::Buffers::read_size) {
        outgoing.copy = nullptr;
        std::string().swap(request.forwarded);
      }
      co_await session.woken();
    }
    const bool wants_whole = state == State::needs_whole && needs.repeatable && request.attempt.method == "GET";
    if (wants_whole || (state == State::unanswered && ++tries < max_tries &&
                        may_send_again(session, !body_follows || outgoing.copy != nullptr, reused))) {
      needs.http1 = needs.http1 || session.upstream().ending() == net::Ending::wants_http1;
      if (wants_whole) {
        for (const std::string_view name : {"Range", "If-Range"})
          wire::set_field(request.forwarded, name, std::nullopt);
      }
      session.upstream().close();
      permit.disconnected();
      reused = wants_whole && reuse_origin(session, needs);
      continue;
    }
    if (is_refusal(exchange.failure())) session.site().gate.refuse_midway(permit, exchange.failure());
    request.body_pending = !outgoing.body.done();
    if (state == State::finished || state == State::upgraded || state == State::broken) {
      co_return conclude(session, exchange, state, outgoing);
    }
    session.upstream().reset();
    co_return co_await send_failure(session, request, exchange.failure());
  }
}

}  // namespace

net::Task<Next> serve_plain(Session& session, HttpRequest& request) {
  std::unique_ptr<inspect::Screen> screen;
  if (const auto& inspection = session.site().settings.inspection) {
    screen = std::make_unique<inspect::Screen>(inspection, *request.attempt.destination, session.token_spellings());
  }
  Outgoing outgoing{.screen = screen.get(), .wants_websocket = request.head.websocket};
  const std::optional<std::uint64_t> forwards = wire::forwards_left(request.head);
  const std::optional<std::size_t> head_size = prepare(session, request, outgoing, forwards);
  if (!head_size) co_return co_await reject(session, request, Reason::bad_request);

  // The secrets that are set must be the ones that the screen looks for, also across a reload.
  request.attempt.inspection = session.site().settings.inspection;
  if (request.attempt.inspection && request.attempt.tls) {
    request.attempt.asked_for = request.attempt.inspection->asked_for(request.forwarded, *request.attempt.destination);
  }
  Examination examination(session, request, outgoing.body, *head_size);
  Admission admission = co_await session.site().gate.admit(session, session, request.attempt, &examination);
  if (!admission) co_return co_await examination.refuse(admission.error());
  session.hold(std::move(*admission));
  examination.conclude();
  if (inspect::Panel* panel = examination.panel(); screen && panel != nullptr && panel->follows()) {
    screen->share_reply_with(*panel);
  }
  if (forwards == 0U) co_return co_await answer_last_hop(session, request);
  for (const inspect::HeldSecret* secret : session.permit().secrets()) {
    for (const auto& field : secret->fields_for(*request.attempt.destination)) {
      wire::set_field(request.forwarded, field.name, field.value);
    }
  }
  co_return co_await forward(session, request, outgoing);
}

}  // namespace hallpass
