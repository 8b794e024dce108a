#include <fmt/core.h>

#include <boost/json/serialize.hpp>

#include "cli/admin_client.hpp"

namespace hallpass::cli {
namespace {

int call(const Arguments& arguments, std::string_view method) {
  const boost::json::object answer = or_fail(call_admin(arguments, method, "/v1/lockdown"));
  if (arguments.has("--json")) {
    fmt::print("{}\n", boost::json::serialize(answer));
    return exit_done;
  }
  const std::string since = text_of(answer, "since");
  fmt::print("lockdown is {}{}\n", text_of(answer, "on") == "true" ? "on" : "off",
             since.empty() ? "" : printable(fmt::format(" since {}, by {}", since, text_of(answer, "actor"))));
  return exit_done;
}

}  // namespace

std::vector<Command> lockdown_commands() {
  const std::vector<Option> options{{"--json", "", "Print the answer as JSON"}};
  return {
      {"lockdown on", "Cut every connection and refuse every request, until it is lifted", "hallpass lockdown on",
       options, [](const Arguments& arguments) { return call(arguments, "POST"); }},
      {"lockdown off", "Lift the lockdown", "hallpass lockdown off", options,
       [](const Arguments& arguments) { return call(arguments, "DELETE"); }},
      {"lockdown status", "Say whether the lockdown is on, since when and by whom", "hallpass lockdown status --json",
       options, [](const Arguments& arguments) { return call(arguments, "GET"); }},
  };
}

}  // namespace hallpass::cli
