#pragma once

#include <map>
#include <memory>
#include <string>

#include "control/api/http/admin_http.hpp"
#include "control/grants/grant_service.hpp"

namespace hallpass {
class Proxy;
}

namespace hallpass::control {

inline constexpr std::string_view runs_route = "/v1/runs";

/// The grants of `hallpass run`, which end with their command and may have a listener of their own.
/// Use it on the loop, and destroy it once that has stopped.
class Runs {
 public:
  /// `authority` is the proxy's shared listener, for a run without its own.
  Runs(net::Loop& loop, GrantService& grants, Proxy& proxy, const Clock& clock, std::string authority);
  ~Runs();

  void configure(const Catalog& catalog, Duration max_ttl);

  /// Issues the grant, for `max_ttl` unless it or its profile has a ttl. Either descriptor may be empty.
  /// The run ends when `lifeline` becomes readable, as a pipe does when its writer dies.
  void start(GrantSpec spec, const std::string& actor, Descriptor listener, Descriptor lifeline,
             GrantService::Done done);
  void end_all();

  /// POST /v1/runs: the body of POST /v1/grants, sent with the lifeline and then, if there is one, the listener.
  void handle(const AdminRequest& request, const Respond& respond);

 private:
  struct Run;

  void adopt(const Grant& grant, const std::shared_ptr<Run>& run);
  void end(const std::string& id);

  net::Loop& loop_;
  GrantService& grants_;
  Proxy& proxy_;
  const Clock& clock_;
  std::string authority_;
  std::map<std::string, Duration, std::less<>> profile_ttls_;
  Duration max_ttl_{};
  std::map<std::string, std::shared_ptr<Run>> runs_;
};

}  // namespace hallpass::control
