#pragma once

#include <optional>

#include "proxy/session/session.hpp"
#include "proxy/wire/http_reply.hpp"
#include "proxy/wire/http_target.hpp"

// The HTTP ways in. `serve_http` reads each request's head and passes it to one of the others.
namespace hallpass {

/// One request. `head` and `target` point into the session's input, so they last until it is consumed.
struct HttpRequest {
  wire::RequestHead head;
  std::size_t head_size = 0;
  std::optional<wire::Target> target;
  Attempt attempt;
  wire::ReplyStyle style;
  bool body_pending = false;  ///< Some of the body has not been read, so no other request can follow a refusal.
  bool known_client = true;   ///< False once it has been refused for its token.

  // Storage that the requests of one connection use in turn.
  std::string forwarded;
  wire::ReplyHead reply;
};

/// A parser for `Session::read` that gives the length of the request head at the start of the input.
class HeadFinder {
 public:
  using Length = std::expected<std::size_t, Reason>;
  std::optional<Length> operator()(const std::string& input);

 private:
  std::size_t scanned_ = 0;
};

/// Serves requests until the connection ends or becomes an opaque tunnel. `tunnel` is set inside one that is not.
net::Task<Next> serve_http(Session& session, const HttpTunnel* tunnel = nullptr);

net::Task<Next> serve_connect(Session& session, HttpRequest& request);
net::Task<Next> serve_plain(Session& session, HttpRequest& request);
net::Task<Next> serve_task_api(Session& session, HttpRequest& request);

/// Sends a refusal that is on record.
net::Task<Next> send_refusal(Session& session, HttpRequest& request, const Refusal& refusal,
                             wire::Wording wording = {});
/// Records and sends the refusal of a request that cannot be read to its end.
net::Task<Next> reject(Session& session, HttpRequest& request, Reason reason);
/// Refuses a request that was allowed and then failed. Its close record says why.
net::Task<Next> send_failure(Session& session, HttpRequest& request, Reason reason);

/// Whether a destination is http://hallpass.internal/.
bool is_task_api(const Destination& destination);

/// Carries the session's permit on as a tunnel, with the checks that its port calls for. The client has been told
/// that the tunnel stands.
net::Task<Next> open_tunnel(Session& session);

}  // namespace hallpass
