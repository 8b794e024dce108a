#include "proxy/entry/gateway.hpp"

#include "proxy/gate/dial.hpp"
#include "proxy/session/http.hpp"
#include "proxy/wire/client_hello.hpp"

namespace hallpass {
namespace {

/// A client that waits for the server to speak first is refused after this long.
constexpr Duration naming_time = std::chrono::seconds(2);

/// The length of the request head at the start of the input; 0 if there is none when the deadline passes.
net::Task<std::size_t> await_head(Session& session, const net::Timer& deadline) {
  for (std::size_t scanned = 0;;) {
    if (session.input.size() > scanned) {
      const auto length = wire::head_length(session.input, scanned, wire::max_head_size);
      if (length != 0) co_return length.value_or(0);
      scanned = session.input.size();
    }
    const net::Status status = session.receive();
    if (status == net::Status::ok) continue;
    if (status != net::Status::blocked || deadline.expired()) co_return 0;
    co_await session.woken();
  }
}

bool parse_head(const Session& session, std::size_t length, wire::RequestHead& head) {
  return length > 0 && wire::parse_request_head(std::string_view(session.input).substr(0, length), head);
}

/// The host in the client's SNI or Host field. What was read stays in the input.
net::Task<std::optional<Host>> await_name(Session& session, const net::Timer& deadline) {
  for (std::size_t needs = 1;;) {
    if (session.input.size() >= needs) {
      const wire::Sniffed sniffed = wire::sniff_opening(session.input);
      if (sniffed.needs == 0 && sniffed.opening.tls) co_return sniffed.opening.server_name;
      if (sniffed.needs == 0) break;
      needs = sniffed.needs;
    }
    const net::Status status = session.receive();
    if (status == net::Status::ok) continue;
    if (status != net::Status::blocked || deadline.expired()) co_return std::nullopt;
    co_await session.woken();
  }
  const std::size_t length = co_await await_head(session, deadline);
  wire::RequestHead head;
  if (!parse_head(session, length, head)) co_return std::nullopt;
  const auto named = Destination::parse(head.find("Host").value_or(""), http_port);
  if (!named) co_return std::nullopt;
  co_return named->host;
}

/// An address that a deny rule names, or a metadata address, stays refused whatever the client calls it.
bool lacks_a_rule(Reason reason) {
  return reason == Reason::host_not_allowed || reason == Reason::port_not_allowed || reason == Reason::rule_expired ||
         reason == Reason::exceeds_policy;
}

/// Port 80 of an allowed address is read as HTTP for that address alone, unless tcp:// rules allow it. A client that
/// has its own answer for a name would be refused there, and under "*" that is every address.
bool needs_the_name(const Gate& gate, const Attempt& attempt) {
  const Decision decision = gate.foresee(attempt);
  return decision.allowed() ? attempt.destination->port == http_port && !decision.raw : lacks_a_rule(decision.reason);
}

/// Only HTTP has a way to say why.
net::Task<Next> turn_down(Session& session, const Destination& destination, const Refusal& refusal) {
  if (destination.port == http_port) {
    net::Timer deadline(session);
    deadline.start(session.loop(), naming_time);
    const std::size_t length = co_await await_head(session, deadline);
    HttpRequest request;
    if (parse_head(session, length, request.head)) {
      request.target = wire::Target{destination, {}};
      request.body_pending = true;
      request.style.head_only = request.head.method == "HEAD";
      request.style.form = wire::form_for(request.head.find("User-Agent").value_or(""), {});
      request.style.client_minor_version = request.head.minor_version;
      co_return co_await send_refusal(session, request, refusal);
    }
  }
  session.client.reset();
  co_return Next::close;
}

net::Task<Next> connect(Session& session, Attempt& attempt, const Destination& destination) {
  Admission admission = co_await session.site.gate.admit(session, session, attempt);
  if (!admission) co_return co_await turn_down(session, destination, admission.error());
  session.hold(std::move(*admission));
  Dialled dialled = co_await dial(session.site.gate, session, *session.permit, Purpose::tunnel);
  if (!dialled) {
    const Refusal failure{dialled.error(), session.permit->id()};
    session.release(failure.reason);
    co_return co_await turn_down(session, destination, failure);
  }
  session.upstream = std::move(*dialled);
  co_return co_await open_tunnel(session);
}

}  // namespace

net::Task<Next> serve_redirected(Session& session, const Redirected& redirected) {
  Attempt attempt{.via = Via::gateway, .client = session.address, .credential = session.own_credential};
  if (!redirected.original) {
    const Reason reason = attempt.credential ? Reason::bad_request : attempt.credential.error();
    co_await session.site.gate.refuse(session, attempt, reason);
    session.client.reset();
    co_return Next::close;
  }

  Destination destination{redirected.name.value_or(Host::of(redirected.original->address)), redirected.original->port};
  attempt.destination = destination;
  if (!redirected.name && attempt.credential && (redirected.synthetic || needs_the_name(session.site.gate, attempt))) {
    net::Timer deadline(session);
    deadline.start(session.loop(), naming_time);
    // From here on the client's address plays no part: the gate dials its own answer for the name.
    const std::optional<Host> name = co_await await_name(session, deadline);
    if (name && !name->address()) {
      destination.host = *name;
      attempt.destination = destination;
    } else if (redirected.synthetic) {
      attempt.objection = Reason::address_blocked;
    }
  }
  if (!is_task_api(destination)) co_return co_await connect(session, attempt, destination);
  const HttpTunnel tunnel{destination, attempt.credential};
  co_return co_await serve_http(session, &tunnel);
}

}  // namespace hallpass
