#include "proxy/actions/mcp/fields.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/text/encodings.hpp"
#include "base/text/lexical.hpp"

namespace hallpass::actions::mcp {
namespace {

std::string bare_name(std::string_view name) { return lexical::as_word(lexical::lowered(name), ""); }

bool is_wrapped(std::string_view value) {
  return value.size() >= 11 && lexical::lowered(value.substr(0, 9)) == "=?base64?" && value.ends_with("?=");
}

bool needs_wrapping(std::string_view value) {
  return value.empty() || value.front() == ' ' || value.back() == ' ' || is_wrapped(value) ||
         std::ranges::any_of(value, [](unsigned char c) { return c < ' ' || c > '~'; });
}

/// Base64 around a value that needs none could only hide it from a gateway that does not decode.
std::optional<std::string> unwrapped(std::string_view value) {
  if (!is_wrapped(value)) return std::string(value);
  std::optional<std::string> inner = from_base64(value.substr(9, value.size() - 11));
  return inner && needs_wrapping(*inner) ? inner : std::nullopt;
}

/// Only the tool's schema says which argument a field copies. So the field must agree with an argument of its own
/// name, or with any other if there is none.
class ParamSearch {
 public:
  explicit ParamSearch(const std::map<std::string, std::string>& params) : params_(params) {
    for (const auto& [name, value] : params) unseen_.insert(value);
  }

  void visit(const strict::Value& object) {  // NOLINT(misc-no-recursion): a document's depth is bounded.
    for (const strict::Value& argument : object.items()) {
      if (argument.type() == strict::Type::object) {
        visit(argument);
      } else {
        compare(argument);
      }
    }
  }

  bool agrees() const {
    return unseen_.empty() && std::ranges::all_of(namesakes_, [](const auto& namesake) { return namesake.second; });
  }

 private:
  void compare(const strict::Value& argument) {
    std::optional<std::string> text = argument.string();
    if (argument.type() == strict::Type::number || argument.type() == strict::Type::boolean) {
      const std::string_view raw = argument.raw();
      text = raw.substr(0, raw.size() - (raw.ends_with(".0") ? 2 : 0));
    }
    if (text) unseen_.erase(*text);
    if (const auto param = params_.find(bare_name(argument.key())); param != params_.end()) {
      namesakes_[param->first] |= text == param->second;
    }
  }

  const std::map<std::string, std::string>& params_;
  std::set<std::string_view> unseen_;
  std::map<std::string_view, bool> namesakes_;  ///< Whether one of that name agrees.
};

}  // namespace

std::expected<Claims, std::string_view> Claims::of(const wire::Head& head) {
  Claims claims;
  for (const wire::Field& field : head.fields) {
    const std::string bare = bare_name(field.name);  // CGI makes one name of Mcp-Name and Mcp_Name.
    if (bare != "mcpmethod" && bare != "mcpname" && !bare.starts_with("mcpparam")) continue;
    std::optional<std::string> value = unwrapped(field.value);
    if (!value) return std::unexpected("An Mcp- header has base64 that is malformed, or that its value does not need.");
    const bool is_first = bare.starts_with("mcpparam")
                              ? claims.params.emplace(bare.substr(8), std::move(*value)).second
                              : !std::exchange(bare == "mcpname" ? claims.name : claims.method, std::move(value));
    if (!is_first) return std::unexpected("An Mcp-Method, Mcp-Name or Mcp-Param header is repeated.");
  }
  return claims;
}

std::expected<void, std::string_view> Claims::check(const Call& call) const {
  if (method && method != call.method) return std::unexpected("The Mcp-Method header disagrees with the body.");
  if (name && name != call.subject) return std::unexpected("The Mcp-Name header disagrees with the body.");
  ParamSearch search(params);
  if (call.arguments != nullptr && !params.empty()) search.visit(*call.arguments);
  if (!search.agrees()) return std::unexpected("An Mcp-Param header disagrees with the arguments in the body.");
  return {};
}

}  // namespace hallpass::actions::mcp
