#pragma once

#include <initializer_list>
#include <string>

#include "base/http/client.hpp"
#include "grants/rules/host.hpp"

namespace hallpass::cli {

/// The proxy that a task's variables name, for the commands that run inside a sandbox.
struct ProxyInUse {
  Destination address;
  bool tls = false;
  std::string authorization;  ///< Empty where the proxy knows the sandbox without a token.

  /// From the first of the variables that is set. If none is, the command ends with `unset`. No failure quotes a
  /// value, which may be a password.
  static ProxyInUse from(std::initializer_list<const char*> variables, const std::string& unset);

  http::Request route(http::Request request) const;
  std::string explain(const http::Fault& fault) const;
};

}  // namespace hallpass::cli
