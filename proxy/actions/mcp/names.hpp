#pragma once

#include <expected>
#include <string>
#include <string_view>
#include <vector>

// The names by which rules know MCP's tools, prompts and resources.
namespace hallpass::actions::mcp {

enum class Naming : unsigned char {
  literal,  ///< Origins compare it as it is: a tool, a prompt, a resource's template.
  uri,
};

/// Each name that an origin may take `sent` for. The error is a Reading's `fault`.
std::expected<std::vector<std::string>, std::string_view> names_of(std::string_view sent, Naming naming);

}  // namespace hallpass::actions::mcp
