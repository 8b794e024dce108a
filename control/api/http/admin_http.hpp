#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files/descriptor.hpp"
#include "config/admin.hpp"
#include "control/api/http/admin_channel.hpp"
#include "control/api/replies.hpp"
#include "proxy/net/alarm.hpp"
#include "proxy/wire/http_head.hpp"

namespace hallpass::control {

using config::Scope;

inline constexpr std::size_t max_admin_body = std::size_t{16} << 20;
/// Past this many, a connection is closed after one reply; past twice as many, it is refused.
inline constexpr std::size_t max_kept_admin_connections = 256;

/// Part of an event stream.
struct Piece {
  std::string text;
  bool more = false;  ///< Another is ready, so there is no need to pause.
  bool last = false;
};

/// Asked for a piece only once the one before has been sent, so a slow reader costs one piece of memory.
/// It must deliver once, on the loop.
using Feed = std::function<void(std::function<void(Piece)> deliver)>;

struct AdminRequest {
  std::string method;
  std::string target;
  std::string body;
  std::string actor;                    ///< Who is calling, as the transport knows it: "uid:0(root)".
  std::vector<Descriptor> descriptors;  ///< Passed with SCM_RIGHTS. They close when the handler returns.
  Scope scope = Scope::probe;
  std::string last_event_id;
  /// Answers with an event stream, in place of a reply. It must be called before the handler returns.
  std::function<void(Feed)> stream;
};

/// Must respond once, on the control thread.
using AdminHandler = std::function<void(const AdminRequest&, const Respond&)>;

/// Judges a request over TCP before its body is read. It returns a refusal, or sets the `scope` and the `actor`, which
/// until then is the client's address.
using Doorkeeper = std::function<std::optional<wire::LocalReply>(const wire::RequestHead&, AdminRequest&)>;

/// HTTP/1.x on a listening socket. Use it on the loop, and destroy it once that has stopped.
class AdminHttp {
 public:
  /// A TCP socket needs a `doorkeeper`. Without one, callers are the users at the other end of a Unix socket.
  AdminHttp(net::Loop& loop, Descriptor listener, AdminHandler handler, Duration request_timeout,
            Doorkeeper doorkeeper = {});
  ~AdminHttp();

  /// How long a request may take to arrive, and a reply to be read.
  void set_request_timeout(Duration timeout);
  /// For connections to come.
  void set_tls(TlsContext tls);
  /// Ends the open event streams, so that their readers must pass the doorkeeper again.
  void end_streams();

 private:
  class Listener;
  class Connection;
  std::shared_ptr<Listener> listener_;
};

}  // namespace hallpass::control
