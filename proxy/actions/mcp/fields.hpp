#pragma once

#include <expected>
#include <map>
#include <optional>
#include <string>

#include "proxy/actions/mcp/message.hpp"
#include "proxy/wire/http_head.hpp"

namespace hallpass::actions::mcp {

/// What Mcp-Method, Mcp-Name and Mcp-Param-* say of the body. A gateway before the origin may act on them alone.
struct Claims {
  std::optional<std::string> method;
  std::optional<std::string> name;
  std::map<std::string, std::string> params;  ///< By the letters and digits of their names, in lower case.

  /// The error is a Reading's `fault`.
  static std::expected<Claims, std::string_view> of(const wire::Head& head);

  bool empty() const { return !method && !name && params.empty(); }
  std::expected<void, std::string_view> check(const Call& call) const;
};

}  // namespace hallpass::actions::mcp
