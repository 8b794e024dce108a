#pragma once

#include <expected>
#include <optional>
#include <string>
#include <vector>

#include "base/json/document.hpp"
#include "grants/rules/action.hpp"

// What one JSON-RPC message does, in MCP's revisions from 2024-11-05 to 2026-07-28.
namespace hallpass::actions::mcp {

struct Call {
  std::vector<Action> actions;
  std::optional<std::string> method;         ///< None in a response to the server.
  std::optional<std::string> subject;        ///< The name, URI or task that Mcp-Name may copy.
  const strict::Value* arguments = nullptr;  ///< An object.
  bool lists = false;                        ///< Its result is a list of what may be used.
};

/// Whether even a lenient server could take `value`, or an item of it, for a message that does something.
bool resembles_message(const strict::Value& value);

/// The error is a Reading's `fault`. The caller must ask afterwards whether the document is ambiguous.
std::expected<Call, std::string_view> read_call(const strict::Value& message);

}  // namespace hallpass::actions::mcp
