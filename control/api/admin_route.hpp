#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "control/api/admin_request.hpp"
#include "control/api/http/admin_http.hpp"

namespace hallpass {
class PublishedGrant;
}

namespace hallpass::control {

class AdminApi;

/// One request on its way through a route. Copy `respond` to answer later.
struct Call {
  const AdminApi& api;
  const AdminRequest& request;
  const Target& target;
  std::string name;  ///< What stands in place of the route's `*`.
  const Respond& respond;

  /// Answers 400 for an error.
  template <class T>
  bool accept(const Result<T>& parsed) const {
    if (!parsed) respond(problem(Reason::bad_request, parsed.error()));
    return parsed.has_value();
  }

  /// Answers 404 if there is none.
  std::shared_ptr<const PublishedGrant> named_grant() const;
};

struct Route {
  std::string_view method;
  std::string_view pattern;  ///< A `*` is one segment.
  Scope scope = Scope::admin;
  std::function<void(const Call&)> serve;  ///< Responds once, now or later.
  bool takes_query = false;
};

/// The segment in place of the `*`, which is empty for a pattern without one.
std::optional<std::string_view> match_route(std::string_view pattern, std::string_view path);

}  // namespace hallpass::control
