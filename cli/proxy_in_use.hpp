#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "base/http/client.hpp"
#include "grants/rules/host.hpp"

namespace hallpass::cli {

/// The proxy that a task's variables name, for the commands that run inside a sandbox.
struct ProxyInUse {
  Destination address;
  bool tls = false;
  std::string authorization;  ///< Empty where the proxy knows the sandbox without a token.

  /// From the first of the variables that is set; nothing if none is. An error quotes no value, which may be a
  /// password.
  static std::optional<Result<ProxyInUse>> from(std::initializer_list<const char*> variables);

  http::Request route(http::Request request) const;
  std::string explain(const http::Fault& fault) const;
};

}  // namespace hallpass::cli
