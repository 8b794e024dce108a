#include "proxy/session/http.hpp"

#include <algorithm>

namespace hallpass {
namespace {

/// How long a client that has been served may keep its connection without a request.
constexpr Duration keep_alive_time = std::chrono::minutes(5);
constexpr std::size_t max_idle_capacity = 2048;

/// Waits for a client's next request, as both the parser and the deadline of that read.
struct NextRequest {
  /// If the client is `idling`, running out of `patience` is no fault, and a request that begins gets its own time.
  NextRequest(Session& session, Duration patience, bool idling)
      : deadline(session, patience, idling ? Deadline::Kind::idle : Deadline::Kind::until_drain),
        request_timeout(session.site().settings.request_timeout) {}

  std::optional<HeadFinder::Length> operator()(const std::string& input) {
    std::optional<HeadFinder::Length> length = find_head(input);
    // Some clients send an empty line after a body, which begins nothing.
    if (length || input.find_first_not_of("\r\n") == std::string::npos) return length;
    if (deadline.kind == Deadline::Kind::idle) deadline.restart(request_timeout);
    deadline.kind = Deadline::Kind::firm;
    return std::nullopt;
  }

  /// 0 if the connection just ends, with nothing to refuse.
  HeadFinder::Length after(Stop stop) const {
    const bool at_fault = (stop == Stop::closed && deadline.kind == Deadline::Kind::firm) ||
                          (stop == Stop::late && deadline.kind != Deadline::Kind::idle);
    if (!at_fault) return 0;
    return std::unexpected(reason_for(stop));
  }

  Deadline deadline;
  const Duration& request_timeout;
  HeadFinder find_head;
};

/// `own` is what the connection has without showing a token.
Credential credential_in(const wire::RequestHead& head, Session& session, const Credential& own) {
  const auto token = wire::token_in(head.find("Proxy-Authorization"));
  if (token) return session.credential_for(*token);
  return own ? own : std::unexpected(token.error());
}

net::Load load_of(const HttpRequest& request) {
  const std::size_t fields = request.head.fields.capacity() + request.reply.fields.capacity();
  // The gate keeps two more copies of the attempt.
  const std::size_t line = request.attempt.method.capacity() + request.attempt.path.capacity();
  return {.memory = request.forwarded.capacity() + request.reply.mended.capacity() + (fields * sizeof(wire::Field)) +
                    (3 * line)};
}

void begin(HttpRequest& request, const Session& session, const HttpTunnel* tunnel) {
  request.head_size = 0;
  request.target.reset();
  request.style = {};
  request.known_client = true;
  request.attempt = session.attempt(Via::http);
  if (tunnel == nullptr) return;
  request.attempt.via = tunnel->via;
  request.attempt.credential = tunnel->credential;
  request.attempt.tunnel = tunnel->id;
}

/// Fills in the request from its head, as far as that can be read.
std::expected<void, Reason> parse(HttpRequest& request, Session& session, const HttpTunnel* tunnel) {
  const wire::RequestHead& head = request.head;
  const std::string_view text = session.input().substr(0, request.head_size);
  if (const auto parsed = wire::parse_request_head(text, request.head); !parsed) return parsed;

  Attempt& attempt = request.attempt;
  attempt.method = head.method;
  if (head.method == "CONNECT") attempt.via = Via::connect;
  if (tunnel == nullptr) attempt.credential = credential_in(head, session, attempt.credential);
  request.body_pending = head.framing.has_body();
  request.style = {.keep_alive = head.keep_alive,
                   .head_only = head.method == "HEAD",
                   .form = wire::form_for(head.find("User-Agent").value_or(""), head.find("Content-Type").value_or("")),
                   .client_minor_version = head.minor_version};

  auto target =
      tunnel != nullptr ? wire::tunnelled_target(head, tunnel->destination, tunnel->tls) : wire::proxy_target(head);
  if (!target) return std::unexpected(target.error());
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

std::optional<HeadFinder::Length> HeadFinder::operator()(const std::string& input) {
  if (input.size() <= scanned_) return std::nullopt;
  const Length length = wire::head_length(input, std::exchange(scanned_, input.size()), wire::max_head_size);
  if (length == 0) return std::nullopt;
  return length;
}

net::Task<Next> serve_http(Session& session, const HttpTunnel* tunnel) {
  HttpRequest request;
  const Session::Holding heads(session, [&request] { return load_of(request); });
  Duration patience = tunnel != nullptr ? session.site().settings.request_timeout : session.first_request_time_left();
  for (bool idling = false;; idling = true) {
    HeadFinder::Length length;
    {
      NextRequest awaited(session, patience, idling);
      const auto found = co_await session.read(awaited, awaited.deadline);
      length = found ? *found : awaited.after(found.error());
    }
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
    request.attempt.reading.reset();
    if (next != Next::request || (tunnel != nullptr && tunnel->one_request)) co_return next;

    // A client without a token gets no longer to find one than it got for its first request.
    const ProxySettings& settings = session.site().settings;
    patience = request.known_client ? std::min(keep_alive_time, settings.idle_timeout) : settings.request_timeout;
    session.trim_input(max_idle_capacity);
    if (request.forwarded.capacity() > max_idle_capacity) std::string().swap(request.forwarded);
    if (request.reply.mended.capacity() > max_idle_capacity) request.reply = {};
    if (!session.input().empty() || session.client().readable()) {
      // One request in each turn, so that a client that pipelines cannot hold the worker.
      session.loop().wake_next_turn(session);
      co_await session.woken();
    }
  }
}

net::Task<Next> send_refusal(Session& session, HttpRequest& request, const Refusal& refusal, wire::Wording wording) {
  if (info(refusal.reason).status == 407) request.known_client = false;
  const bool ended = refusal.reason == Reason::grant_expired || refusal.reason == Reason::grant_revoked;
  if (request.body_pending || ended || session.site().connections.draining()) request.style.keep_alive = false;
  std::string& reply = session.site().buffers.for_writing();
  const Destination* destination = request.target ? &request.target->destination : nullptr;
  const auto& inspection = session.site().settings.inspection;
  if (destination != nullptr && inspection && inspection->is_in(destination->host.text())) destination = nullptr;
  const auto& upstream = session.site().settings.upstream;
  if (refusal.flaw == wire::Flaw::proxy_unreached && upstream) destination = &upstream->proxy;
  wire::append_refusal(reply, refusal.reason, destination, refusal.decision ? refusal.decision->text() : "",
                       request.style, refusal.flaw, wording);
  const bool sent = co_await session.send(reply);
  if (!sent) co_return Next::close;
  if (request.style.keep_alive) co_return Next::request;
  co_return request.body_pending ? Next::linger : Next::close;
}

net::Task<Next> reject(Session& session, HttpRequest& request, Reason reason) {
  request.body_pending = true;
  // The record of a request that was never decided names no destination, so that replay does not decide it either.
  request.attempt.destination.reset();
  const Refusal refusal = co_await session.site().gate.refuse(session, request.attempt, reason);
  co_return co_await send_refusal(session, request, refusal);
}

net::Task<Next> send_failure(Session& session, HttpRequest& request, Reason reason) {
  const wire::Flaw flaw = session.permit().flaw;
  const bool explains = reason == Reason::upstream_invalid || flaw == wire::Flaw::proxy_unreached;
  const Refusal refusal{reason, session.permit().id(), explains ? flaw : wire::Flaw::none};
  session.permit().status = info(reason).status;
  session.release(reason);
  co_return co_await send_refusal(session, request, refusal);
}

}  // namespace hallpass
