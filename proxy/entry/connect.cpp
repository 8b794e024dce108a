#include "proxy/entry/inspected.hpp"
#include "proxy/gate/dial.hpp"
#include "proxy/session/http.hpp"
#include "proxy/session/tunnel.hpp"
#include "proxy/wire/client_hello.hpp"

namespace hallpass {
namespace {

constexpr std::string_view established = "HTTP/1.1 200 Connection established\r\n\r\n";

enum class Content : std::uint8_t { undecided, http, tls, other };

Content classify(std::string_view input) {
  const wire::Sniffed sniffed = wire::sniff_opening(input);
  if (sniffed.needs > 0) return Content::undecided;
  if (sniffed.opening.tls) return Content::tls;
  input.remove_prefix(std::min(input.find_first_not_of("\r\n"), input.size()));
  const std::string_view line = input.substr(0, input.find('\n'));
  if (line.find(" HTTP/1.") != std::string_view::npos) return Content::http;
  // Whether the line has ended, or began as no request can.
  const bool settled = line.size() < input.size() || !wire::head_length(line.substr(0, 1), 0, wire::max_head_size);
  return settled ? Content::other : Content::undecided;
}

/// Reads until it is clear what a tunnel carries. Undecided if the client leaves or takes too long.
net::Task<Content> await_content(Session& session) {
  net::Timer deadline(session);
  deadline.start(session.loop(), session.site.settings.request_timeout);
  for (;;) {
    const Content content = session.input.empty() ? Content::undecided : classify(session.input);
    if (content != Content::undecided) co_return content;
    if (session.input.size() > wire::max_head_size && !session.input.starts_with('\x16'))
      co_return Content::http;  // Which then refuses it for its size.
    const net::Status status = session.receive();
    if (status == net::Status::ok) continue;
    if (deadline.expired()) session.permit->end(Reason::request_timeout);
    if (status != net::Status::blocked || deadline.expired()) co_return Content::undecided;
    co_await session.woken();
  }
}

net::Task<Next> connect_to_task_api(Session& session, HttpRequest& request) {
  const auto grant = co_await session.site.gate.identify(session, request.attempt);
  if (!grant) co_return co_await send_refusal(session, request, grant.error());
  const bool sent = co_await session.send(established);
  if (!sent) co_return Next::close;
  const HttpTunnel tunnel{*request.attempt.destination, request.attempt.credential};
  co_return co_await serve_http(session, &tunnel);
}

}  // namespace

net::Task<Next> serve_connect(Session& session, HttpRequest& request) {
  request.consume_head(session);
  // Bytes behind the head were meant for the tunnel, and must not be read as a request if there is none.
  request.body_pending = !session.input.empty();
  if (is_task_api(*request.attempt.destination)) co_return co_await connect_to_task_api(session, request);

  Admission admission = co_await session.site.gate.admit(session, session, request.attempt);
  if (!admission) co_return co_await send_refusal(session, request, admission.error());
  session.hold(std::move(*admission));

  Dialled dialled = co_await dial(session.site.gate, session, *session.permit, Purpose::tunnel);
  if (!dialled) co_return co_await send_failure(session, request, dialled.error());
  session.upstream = std::move(*dialled);
  session.permit->status = 200;
  const bool sent = co_await session.send(established);
  if (!sent) {
    session.release(Reason::client_reset);
    co_return Next::close;
  }
  co_return co_await open_tunnel(session);
}

net::Task<Next> open_tunnel(Session& session) {
  Site& site = session.site;
  const bool screen = !session.permit->raw();
  Permit& permit = *session.permit;
  if (permit.inspected() || (screen && permit.destination().port == http_port)) {
    const Content content = co_await await_content(session);
    const bool relayed = content == Content::tls && !permit.inspected();
    Opening opening = wire::sniff_opening(session.input).opening;
    opening.not_http = content == Content::other;
    if (content == Content::undecided || (!relayed && !site.gate.admit_opening(permit, opening))) {
      session.release(Reason::done);
      co_return Next::close;
    }
    if (!relayed) {
      HttpTunnel tunnel{permit.destination(), permit.attempt().credential, permit.id()};
      if (permit.inspected()) tunnel.via = Via::inspect;
      if (content == Content::tls) co_return co_await serve_inspected(session, tunnel);
      site.pool.keep(permit, std::move(session.upstream));
      session.tunnel_permit = std::move(session.permit);
      co_return co_await serve_http(session, &tunnel);
    }
  }
  Tunnel::start(site, {.client = std::move(session.client),
                       .upstream = std::move(session.upstream),
                       .permit = std::move(session.permit),
                       .from_client = std::move(session.input),
                       .screen = screen});
  co_return Next::close;
}

}  // namespace hallpass
