#include "proxy/session/http.hpp"

#include <algorithm>

namespace hallpass {
namespace {

/// How long a client that has been served may keep its connection without a request.
constexpr Duration keep_alive_time = std::chrono::minutes(5);
constexpr std::size_t max_idle_capacity = 2048;

/// The length of the head at the start of the input; 0 if the connection ended without one.
using HeadLength = std::expected<std::size_t, Reason>;

/// Waits up to `wait` for a request. If that is `idling`, running out of it is no fault, and a request that begins
/// gets its own time.
net::Task<HeadLength> read_head(Session& session, Duration wait, bool idling) {
  const Site& site = session.site;
  net::Timer deadline(session);
  std::size_t scanned = 0;
  for (;;) {
    if (session.input.size() > scanned) {
      const HeadLength length = wire::head_length(session.input, scanned, wire::max_head_size);
      if (length != 0) co_return length;
      scanned = session.input.size();
    }
    // Some clients send an empty line after a body, which begins nothing.
    const bool begun = session.input.find_first_not_of("\r\n") != std::string::npos;
    if (begun && std::exchange(idling, false)) deadline.start(site.loop, site.settings.request_timeout);
    const net::Status status = session.receive();
    if (status == net::Status::ok) continue;
    if (status == net::Status::closed && begun) co_return std::unexpected(Reason::bad_request);
    if (status != net::Status::blocked || (!begun && site.connections.draining())) co_return 0;
    if (deadline.expired()) {
      if (idling) co_return 0;
      co_return std::unexpected(Reason::request_timeout);
    }
    if (!deadline.running()) deadline.start(site.loop, wait);
    session.set_idle(idling);
    co_await session.woken();
    session.set_idle(false);
  }
}

Credential credential_in(const wire::RequestHead& head, Session& session) {
  const auto token = wire::token_in(head.find("Proxy-Authorization"));
  if (token) return session.credential_for(*token);
  return session.own_credential ? session.own_credential : std::unexpected(token.error());
}

void begin(HttpRequest& request, const Session& session, const HttpTunnel* tunnel) {
  request.head_size = 0;
  request.target.reset();
  request.style = {};
  request.known_client = true;
  request.attempt = {.via = Via::http, .client = session.address, .credential = session.own_credential};
  if (tunnel == nullptr) return;
  request.attempt.via = tunnel->via;
  request.attempt.credential = tunnel->credential;
  request.attempt.tunnel = tunnel->id;
}

/// Fills in the request from its head, as far as that can be read.
std::expected<void, Reason> parse(HttpRequest& request, Session& session, const HttpTunnel* tunnel) {
  const wire::RequestHead& head = request.head;
  const std::string_view text = std::string_view(session.input).substr(0, request.head_size);
  if (const auto parsed = wire::parse_request_head(text, request.head); !parsed) return parsed;

  Attempt& attempt = request.attempt;
  attempt.method = head.method;
  if (head.method == "CONNECT") attempt.via = Via::connect;
  if (tunnel == nullptr) attempt.credential = credential_in(head, session);
  request.body_pending = head.framing.has_body();
  request.style = {.keep_alive = head.keep_alive,
                   .head_only = head.method == "HEAD",
                   .form = wire::form_for(head.find("User-Agent").value_or(""), head.find("Content-Type").value_or("")),
                   .client_minor_version = head.minor_version};

  auto target =
      tunnel != nullptr ? wire::tunnelled_target(head, tunnel->destination, tunnel->tls) : wire::proxy_target(head);
  if (!target) return std::unexpected(target.error());
  if (target->tls && tunnel == nullptr && !session.site.settings.inspection)
    return std::unexpected(Reason::bad_request);
  attempt.tls = target->tls;
  if (target->tls) attempt.via = Via::inspect;
  attempt.path = target->path.substr(0, target->path.find('?'));
  if (attempt.path.empty() && head.method != "CONNECT") attempt.path = "/";
  attempt.destination = tunnel != nullptr ? tunnel->destination : target->destination;
  if (target->destination != *attempt.destination) {
    attempt.claimed_host = target->destination.text();
    attempt.objection = Reason::host_mismatch;
  }
  request.target = std::move(*target);
  return {};
}

}  // namespace

net::Task<Next> serve_http(Session& session, const HttpTunnel* tunnel) {
  HttpRequest request;
  Duration patience = tunnel != nullptr ? session.site.settings.request_timeout : session.first_request_time_left();
  for (bool idling = false;; idling = true) {
    const HeadLength length = co_await read_head(session, patience, idling);
    if (length == 0) co_return Next::close;
    begin(request, session, tunnel);
    request.attempt.prepaid = request.attempt.tunnel && tunnel->prepaid && !idling;
    if (!length) co_return co_await reject(session, request, length.error());
    request.head_size = *length;
    const std::expected<void, Reason> parsed = parse(request, session, tunnel);
    if (!parsed) co_return co_await reject(session, request, parsed.error());

    Next next = Next::close;
    if (request.head.method == "CONNECT") {
      next = co_await serve_connect(session, request);
    } else if (is_task_api(*request.attempt.destination)) {
      next = co_await serve_task_api(session, request);
    } else {
      next = co_await serve_plain(session, request);
    }
    if (next != Next::request || (tunnel != nullptr && tunnel->one_request)) co_return next;

    // A client without a token gets no longer to find one than it got for its first request.
    const ProxySettings& settings = session.site.settings;
    patience = request.known_client ? std::min(keep_alive_time, settings.idle_timeout) : settings.request_timeout;
    if (session.input.empty() && session.input.capacity() > max_idle_capacity) std::string().swap(session.input);
    if (request.forwarded.capacity() > max_idle_capacity) std::string().swap(request.forwarded);
    if (!session.input.empty() || session.client.readable()) {
      // One request in each turn, so that a client that pipelines cannot hold the worker.
      session.loop().wake_next_turn(session);
      co_await session.woken();
    }
  }
}

net::Task<Next> send_refusal(Session& session, HttpRequest& request, const Refusal& refusal) {
  if (info(refusal.reason).status == 407) request.known_client = false;
  const bool ended = refusal.reason == Reason::grant_expired || refusal.reason == Reason::grant_revoked;
  if (request.body_pending || ended || session.site.connections.draining()) request.style.keep_alive = false;
  std::string& reply = session.site.buffers.for_writing();
  const Destination* destination = request.target ? &request.target->destination : nullptr;
  const auto& inspection = session.site.settings.inspection;
  if (destination != nullptr && inspection && inspection->is_in(destination->host.text())) destination = nullptr;
  wire::append_refusal(reply, refusal.reason, destination, refusal.decision ? refusal.decision->text() : "",
                       request.style);
  const bool sent = co_await session.send(reply);
  if (!sent) co_return Next::close;
  if (request.style.keep_alive) co_return Next::request;
  co_return request.body_pending ? Next::linger : Next::close;
}

net::Task<Next> reject(Session& session, HttpRequest& request, Reason reason) {
  request.body_pending = true;
  // The record of a request that was never decided names no destination, so that replay does not decide it either.
  request.attempt.destination.reset();
  const Refusal refusal = co_await session.site.gate.refuse(session, request.attempt, reason);
  co_return co_await send_refusal(session, request, refusal);
}

net::Task<Next> send_failure(Session& session, HttpRequest& request, Reason reason) {
  const Refusal refusal{reason, session.permit->id()};
  session.permit->status = info(reason).status;
  session.release(reason);
  co_return co_await send_refusal(session, request, refusal);
}

}  // namespace hallpass
