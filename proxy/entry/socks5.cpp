#include "proxy/entry/socks5.hpp"

#include "proxy/gate/dial.hpp"
#include "proxy/session/http.hpp"
#include "proxy/wire/socks5.hpp"

namespace hallpass {
namespace {

namespace socks5 = wire::socks5;

template <class T>
net::Task<std::expected<T, Reason>> read(Session& session, const net::Timer& deadline,
                                         socks5::Parsed<T> (*parse)(std::string_view)) {
  for (;;) {
    socks5::Parsed<T> parsed = parse(session.input);
    session.input.erase(0, parsed.size);
    if (parsed.value) co_return std::move(*parsed.value);
    if (parsed.size > 0) co_return std::unexpected(Reason::bad_request);
    const net::Status status = session.receive();
    if (status == net::Status::ok) continue;
    if (status != net::Status::blocked) co_return std::unexpected(Reason::bad_request);
    if (deadline.expired()) co_return std::unexpected(Reason::request_timeout);
    co_await session.woken();
  }
}

net::Task<Next> turn_down(Session& session, Attempt& attempt, Reason reason, std::string_view reply) {
  co_await session.site.gate.refuse(session, attempt, reason);
  co_await session.send(reply);
  co_return Next::linger;
}

/// `Next::request` if the client may go on to its request.
net::Task<Next> log_in(Session& session, const net::Timer& deadline, Attempt& attempt) {
  const auto greeting = co_await read(session, deadline, socks5::parse_greeting);
  if (!greeting) co_return co_await turn_down(session, attempt, greeting.error(), socks5::no_acceptable_method);
  if (!greeting->offers_password) {
    if (!greeting->offers_nothing || !attempt.credential) {
      co_return co_await turn_down(session, attempt, Reason::token_missing, socks5::no_acceptable_method);
    }
    co_await session.send(socks5::choose_nothing);
    co_return Next::request;
  }

  co_await session.send(socks5::choose_password);
  const auto password = co_await read(session, deadline, socks5::parse_login);
  if (!password) co_return co_await turn_down(session, attempt, password.error(), socks5::login_refused);
  attempt.credential = session.credential_for(*password);
  const auto grant = co_await session.site.gate.identify(session, attempt);
  co_await session.send(grant ? socks5::login_accepted : socks5::login_refused);
  co_return grant ? Next::request : Next::linger;
}

net::Task<Reason> connect(Session& session, Attempt& attempt) {
  Admission admission = co_await session.site.gate.admit(session, session, attempt);
  if (!admission) co_return admission.error().reason;
  session.hold(std::move(*admission));
  Dialled dialled = co_await dial(session.site.gate, session, *session.permit, Purpose::tunnel);
  if (!dialled) {
    session.release(dialled.error());
    co_return dialled.error();
  }
  session.upstream = std::move(*dialled);
  co_return Reason::allowed;
}

}  // namespace

net::Task<Next> serve_socks5(Session& session) {
  Attempt attempt{.via = Via::socks5, .client = session.address, .credential = session.own_credential};
  net::Timer deadline(session);
  deadline.start(session.loop(), session.first_request_time_left());
  const Next next = co_await log_in(session, deadline, attempt);
  if (next != Next::request) co_return next;

  const auto request = co_await read(session, deadline, socks5::parse_request);
  std::string reply = socks5::reply(Reason::bad_request);
  if (!request) co_return co_await turn_down(session, attempt, request.error(), reply);
  if (!request->is_connect) reply = socks5::unsupported_command_reply();
  if (!request->is_connect || !request->destination) {
    co_return co_await turn_down(session, attempt, Reason::bad_request, reply);
  }
  attempt.method = "CONNECT";
  attempt.destination = request->destination;

  const bool local = is_task_api(*attempt.destination);
  Reason reason = Reason::allowed;
  if (!local) reason = co_await connect(session, attempt);
  reply = socks5::reply(reason);
  const bool sent = co_await session.send(reply);
  if (reason != Reason::allowed || !sent) {
    session.release(Reason::client_reset);
    co_return Next::close;
  }
  if (!local) co_return co_await open_tunnel(session);
  const HttpTunnel tunnel{*attempt.destination, attempt.credential};
  co_return co_await serve_http(session, &tunnel);
}

}  // namespace hallpass
