#include "audit/record/held_request.hpp"

#include <fmt/core.h>

#include "base/text/json_fields.hpp"

namespace hallpass::audit {

std::string request_line(const boost::json::object& request) {
  return fmt::format("{} {}:{}{}", text_field(request, "method"), text_field(request, "host"),
                     number_field(request, "port").value_or(0), text_field(request, "path"));
}

std::string request_in_brief(const boost::json::object& request) {
  constexpr std::size_t actions_named = 3;
  std::string text = request_line(request);
  std::size_t count = 0;
  for (const boost::json::value& action : array_field(request, "actions")) {
    if (++count <= actions_named && action.is_string()) text.append(" ").append(action.get_string());
  }
  const std::uint64_t more = count - std::min(count, actions_named) + number_field(request, "more_actions").value_or(0);
  return more > 0 ? fmt::format("{} and {} more", text, more) : text;
}

}  // namespace hallpass::audit
