#pragma once

#include <string>

#include "grants/rules/rule_set.hpp"

namespace hallpass {

/// A credential that the proxy puts into requests, so that the sandbox never holds it.
struct Secret {
  std::string name;
  std::string value;
  std::string header;
  std::string format;      ///< The header's value, with {} where the secret goes.
  std::string basic_user;  ///< If not empty, the secret is sent as a Basic password with this user name.
  std::string variable;    ///< The sandbox's variable that gets a placeholder, or empty.
  RuleSet hosts;           ///< Parsed as a deny list is, so no port means every port.
};

}  // namespace hallpass
