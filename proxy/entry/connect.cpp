#include "proxy/entry/ways_in.hpp"
#include "proxy/session/http.hpp"
#include "proxy/session/tunnel.hpp"
#include "proxy/wire/client_hello.hpp"

namespace hallpass {
namespace {

constexpr std::string_view established = "HTTP/1.1 200 Connection established\r\n\r\n";

enum class Content : std::uint8_t { http, tls, other };

/// What a tunnel carries, once that is clear.
std::optional<Content> content_of(std::string_view input) {
  if (input.empty()) return std::nullopt;
  const wire::Sniffed sniffed = wire::sniff_opening(input);
  if (sniffed.needs > 0) return std::nullopt;
  if (sniffed.opening.tls) return Content::tls;
  const std::string_view text = input.substr(std::min(input.find_first_not_of("\r\n"), input.size()));
  const std::string_view line = text.substr(0, text.find('\n'));
  if (line.find(" HTTP/1.") != std::string_view::npos) return Content::http;
  // Whether the line has ended, or began as no request can.
  if (line.size() < text.size() || !wire::head_length(line.substr(0, 1), 0, wire::max_head_size)) return Content::other;
  if (input.size() > wire::max_head_size) return Content::http;  // Which then refuses it for its size.
  return std::nullopt;
}

net::Task<Next> connect_to_task_api(Session& session, HttpRequest& request) {
  const auto grant = co_await session.site().gate.identify(session, request.attempt);
  if (!grant) co_return co_await send_refusal(session, request, grant.error());
  const bool sent = co_await session.send(established);
  if (!sent) co_return Next::close;
  const HttpTunnel tunnel{*request.attempt.destination, request.attempt.credential};
  co_return co_await serve_http(session, &tunnel);
}

}  // namespace

net::Task<Next> serve_connect(Session& session, HttpRequest& request) {
  session.consume(request.head_size);
  // Bytes behind the head were meant for the tunnel, and must not be read as a request if there is none.
  request.body_pending = !session.input().empty();
  if (is_task_api(*request.attempt.destination)) co_return co_await connect_to_task_api(session, request);

  const auto opened = co_await session.establish(request.attempt);
  if (!opened) co_return co_await send_refusal(session, request, opened.error());
  const bool sent = co_await session.send(established);
  if (!sent) {
    session.release(Reason::client_reset);
    co_return Next::close;
  }
  co_return co_await open_tunnel(session);
}

net::Task<Next> open_tunnel(Session& session) {
  Permit& permit = session.permit();
  const bool screen = !permit.raw();
  if (permit.inspected() || (screen && permit.destination().port == http_port)) {
    // g++ 14 crashes on a coroutine that is given a function whose type is local to a file.
    const auto parser = [](std::string_view input) { return content_of(input); };
    ReadBy<decltype(parser)> content;
    {
      Deadline deadline(session, session.site().settings.request_timeout);
      content = co_await session.read(parser, deadline);
    }
    if (!content) {
      session.release(content.error() == Stop::late ? Reason::request_timeout : Reason::done);
      co_return Next::close;
    }
    if (*content != Content::tls || permit.inspected()) {
      Opening opening = wire::sniff_opening(session.input()).opening;
      opening.not_http = *content == Content::other;
      if (!session.site().gate.admit_opening(permit, opening)) {
        session.release(Reason::done);
        co_return Next::close;
      }
      HttpTunnel tunnel{permit.destination(), permit.attempt().credential, permit.id()};
      if (permit.inspected()) tunnel.via = Via::inspect;
      if (*content == Content::tls) co_return co_await serve_inspected(session, tunnel);
      if (!permit.deferred()) session.keep_upstream();
      session.enter_tunnel();
      co_return co_await serve_http(session, &tunnel);
    }
  }
  session.become_tunnel({.screen = screen});
  co_return Next::close;
}

}  // namespace hallpass
