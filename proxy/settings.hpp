#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "grants/terms/upstream.hpp"
#include "proxy/dns/resolver.hpp"
#include "proxy/gate/fleet_access.hpp"
#include "proxy/gate/ruling.hpp"
#include "proxy/wire/http_reply.hpp"

namespace hallpass::tls {
class Identity;
class OriginTrust;
}  // namespace hallpass::tls

namespace hallpass {

class Asker;

/// What comes before the first request on one listener.
struct Frontage {
  std::vector<Network> proxy_protocol_from;       ///< Peers there begin with a PROXY header.
  std::shared_ptr<const tls::Identity> identity;  ///< Null without TLS.
};

/// The settings that a reload can change.
struct ProxySettings {
  dns::ResolverOptions dns;
  Duration request_timeout = std::chrono::seconds(10);
  Duration connect_timeout = std::chrono::seconds(10);
  Duration idle_timeout = std::chrono::hours(2);
  std::uint64_t denials_per_second = 100;
  std::optional<UpstreamProxy> upstream;
  std::shared_ptr<const tls::OriginTrust> origins;        ///< Without it, no origin can be verified.
  std::shared_ptr<const inspect::Inspection> inspection;  ///< Null unless inspection is enabled.
  std::vector<Frontage> frontages;  ///< In the order of the listeners. One that has none here has nothing in front.
  bool (*is_model_api)(std::string_view host) = [](std::string_view) { return false; };
};

/// A request for http://hallpass.internal/ with a known token, from a source that the grant allows.
/// The grant may have ended.
struct TaskRequest {
  std::string grant;
  Endpoint client;
  std::string method;
  std::string path;  ///< With its query.
  std::string body;
  std::optional<TokenHash> token;  ///< What the caller showed. The grant may have another by now.
  std::optional<Endpoint> local;   ///< The proxy's end of the connection.
};

/// Serves the task API. It is called on a worker, must not block, and may reply from any thread.
using TaskHandler = std::function<void(TaskRequest, std::function<void(wire::LocalReply)>)>;

/// What the proxy is lent. All of it must outlive the proxy.
struct Services {
  Registry& registry;
  audit::Log& log;
  const Clock& clock;
  TaskHandler task_api;
  /// Has the store set a part of a budget aside, without blocking. `done` is called once, on any thread, unless the
  /// server stops first: with `allowed` if there was credit again, which others may have taken since, and else with
  /// `quota_exceeded` or `store_unavailable`.
  std::function<void(Want, std::function<void(Reason)> done)> lease;
  std::function<bool()> store_hangs;  ///< No lease is to be expected soon.
  // These are called on workers, must not block, and may be empty.
  /// A connection wanted more bytes than this grant had left. It and its descendants should be re-checked.
  std::function<void(const std::string& grant)> on_overrun;
  /// Every decision, also a denial that is only counted.
  std::function<void(const Ruling&)> on_decision;
  /// Something that inspection saw: "secret", "token" or "executable".
  std::function<void(std::string_view kind, const std::string& grant, std::string detail)> on_alert;
  /// The server's other ports, which the address guard keeps closed like the proxy's own.
  std::vector<Endpoint> other_listeners;
  FleetAccess* fleet = nullptr;  ///< Null unless the server is one node of many.
  /// If set, a worker calls it before each turn, and may be held up there.
  std::function<void()> before_turn;
  net::Capacity* capacity = nullptr;  ///< The proxy sets this itself.
  Asker* asker = nullptr;             ///< Without one, a request that needs approval is refused.
};

}  // namespace hallpass
