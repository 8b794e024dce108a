#pragma once

#include <functional>
#include <string>

#include "control/admin_http.hpp"
#include "control/grant_service.hpp"

namespace hallpass::control {

/// The routes of the admin API, apart from any transport. It runs on the control thread.
struct AdminApi {
  GrantService& grants;
  const Clock& clock;
  std::string proxy_authority;        ///< For the proxy URLs that it hands out.
  std::function<Reason()> readiness;  ///< `allowed`, or why the server should get no new work.

  /// Calls `respond` once, now or later.
  void handle(const AdminRequest& request, const Respond& respond) const;
};

}  // namespace hallpass::control
