#include "proxy/entry/ways_in.hpp"
#include "proxy/session/http.hpp"
#include "proxy/wire/client_hello.hpp"

namespace hallpass {
namespace {

/// A client that waits for the server to speak first is refused after this long.
constexpr Duration naming_time = std::chrono::seconds(2);

/// Reads the request head at the start of the input, which stays there. False if none comes in time.
net::Task<bool> await_head(Session& session, Deadline& deadline, wire::RequestHead& head) {
  HeadFinder finder;
  const auto length = co_await session.read(finder, deadline);
  co_return length && *length&& wire::parse_request_head(session.input().substr(0, **length), head);
}

/// The host in the client's SNI or Host field. What was read stays in the input.
net::Task<std::optional<Host>> await_name(Session& session) {
  wire::Sniffed sniffed{.needs = 1};
  const auto sniff = [&sniffed](std::string_view input) {
    if (input.size() >= sniffed.needs) sniffed = wire::sniff_opening(input);
    return sniffed.needs > 0 ? std::nullopt : std::optional(sniffed.opening);
  };
  Deadline deadline(session, naming_time);
  const auto opening = co_await session.read(sniff, deadline);
  if (!opening) co_return std::nullopt;
  if (opening->tls) co_return opening->server_name;
  wire::RequestHead head;
  const bool is_http = co_await await_head(session, deadline, head);
  if (!is_http) co_return std::nullopt;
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
  if (decision.would_deny != Reason::allowed) return true;
  return decision.allowed() ? attempt.destination->port == http_port && !decision.raw : lacks_a_rule(decision.reason);
}

/// Only HTTP has a way to say why.
net::Task<Next> turn_down(Session& session, const Destination& destination, const Refusal& refusal) {
  if (destination.port == http_port) {
    Deadline deadline(session, naming_time);
    HttpRequest request;
    const bool is_http = co_await await_head(session, deadline, request.head);
    if (is_http) {
      request.target = wire::Target{destination, {}};
      request.body_pending = true;
      request.style.head_only = request.head.method == "HEAD";
      request.style.form = wire::form_for(request.head.find("User-Agent").value_or(""), {});
      request.style.client_minor_version = request.head.minor_version;
      co_return co_await send_refusal(session, request, refusal);
    }
  }
  session.client().reset();
  co_return Next::close;
}

}  // namespace

net::Task<Next> serve_redirected(Session& session, const Redirected& redirected) {
  Attempt attempt = session.attempt(Via::gateway);
  if (!redirected.original) {
    const Reason reason = attempt.credential ? Reason::bad_request : attempt.credential.error();
    co_await session.site().gate.refuse(session, attempt, reason);
    session.client().reset();
    co_return Next::close;
  }

  Destination destination{redirected.name.value_or(Host::of(redirected.original->address)), redirected.original->port};
  attempt.destination = destination;
  if (!redirected.name && attempt.credential &&
      (redirected.synthetic || needs_the_name(session.site().gate, attempt))) {
    // From here on the client's address plays no part: the gate dials its own answer for the name.
    const std::optional<Host> name = co_await await_name(session);
    if (name && !name->address()) {
      destination.host = *name;
      attempt.destination = destination;
    } else if (redirected.synthetic) {
      attempt.objection = Reason::address_blocked;
    }
  }
  if (is_task_api(destination)) {
    const HttpTunnel tunnel{destination, attempt.credential};
    co_return co_await serve_http(session, &tunnel);
  }
  const auto opened = co_await session.establish(attempt);
  if (!opened) co_return co_await turn_down(session, destination, opened.error());
  co_return co_await open_tunnel(session);
}

}  // namespace hallpass
