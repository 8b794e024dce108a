#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "control/descriptor.hpp"
#include "control/loop.hpp"
#include "control/replies.hpp"

namespace hallpass::control {

inline constexpr std::size_t max_admin_body = std::size_t{16} << 20;
/// Past this many, a connection is closed after one reply; past twice as many, it is refused.
inline constexpr std::size_t max_kept_admin_connections = 256;

struct AdminRequest {
  std::string method;
  std::string target;
  std::string body;
  std::string actor;                    ///< Who is calling, as the transport knows it: "uid:0(root)".
  std::vector<Descriptor> descriptors;  ///< Passed with SCM_RIGHTS. They close when the handler returns.
};

/// Must respond once, on the control thread.
using AdminHandler = std::function<void(const AdminRequest&, const Respond&)>;

/// HTTP/1.x on a listening Unix socket. Use it on the loop, and destroy it once that has stopped.
class AdminHttp {
 public:
  AdminHttp(Loop& loop, Descriptor listener, AdminHandler handler, Duration request_timeout);
  ~AdminHttp();

  /// How long a request may take to arrive, and a reply to be read.
  void set_request_timeout(Duration timeout);

 private:
  class Listener;
  class Connection;
  std::shared_ptr<Listener> listener_;
};

}  // namespace hallpass::control
