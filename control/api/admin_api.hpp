#pragma once

#include <functional>
#include <string>
#include <vector>

#include "control/api/admin_route.hpp"
#include "control/grants/grant_service.hpp"

namespace hallpass::control {

/// The routes of the admin API, apart from any transport. It runs on the control thread.
class AdminApi {
 public:
  /// Starts with the routes for grants, the audit log's head and health.
  AdminApi(GrantService& service, const Clock& time, std::string authority, std::function<Reason()> ready);

  /// Each route also needs an entry in docs/openapi.yaml.
  void add(Route route) { routes_.push_back(std::move(route)); }
  const std::vector<Route>& routes() const { return routes_; }

  /// Calls `respond` once, now or later.
  void handle(const AdminRequest& request, const Respond& respond) const;

  GrantService& grants;
  const Clock& clock;
  const std::string proxy_authority;        ///< For the proxy URLs that it hands out.
  const std::function<Reason()> readiness;  ///< `allowed`, or why the server should get no new work.

 private:
  std::vector<Route> routes_;
};

/// The problem document for a change that was refused.
wire::LocalReply refusal(const Objection& objection);
/// Answers `call` with the changed grant and `status`, or with the refusal.
GrantService::Done answer_with_grant(const Call& call, int status);

}  // namespace hallpass::control
