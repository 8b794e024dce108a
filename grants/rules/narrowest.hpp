#pragma once

#include <optional>

#include "grants/rules/action.hpp"
#include "grants/rules/rule.hpp"

// For advice and approvals: the allow rule that covers one thing and little else. Nothing if no rule can name it.
// On port 443 or 80 the rule names no port.
namespace hallpass {

/// For any arguments. An action that only serves named ones, such as a push's advertisement, has none.
std::optional<Rule> narrowest_rule(const Action& action, const Destination& destination, std::string_view path);

/// For a request, or without a `line` for a tunnel.
std::optional<Rule> narrowest_rule(const Destination& destination, const std::optional<HttpLine>& line);

}  // namespace hallpass
