#pragma once

#include "proxy/session/session.hpp"

namespace hallpass {

/// What a gateway knows of a connection before it has read any of it.
struct Redirected {
  std::optional<Endpoint> original;  ///< Unset if it was not redirected, or is from outside the subnets.
  bool synthetic = false;            ///< Its address only ever stands for a name.
  std::optional<Host> name;          ///< That name, unless it is forgotten.
};

/// Serves a connection of a sandbox that takes the gateway for its destination. `redirected` outlives the task.
net::Task<Next> serve_redirected(Session& session, const Redirected& redirected);

}  // namespace hallpass
