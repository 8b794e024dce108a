#include <fmt/core.h>

#include <boost/json/serialize.hpp>

#include "cli/admin_client.hpp"

namespace hallpass::cli {
namespace {

int health(const Arguments& arguments) {
  const bool live = arguments.has("--live");
  const AdminAnswer answer = call_admin(arguments, "GET", live ? "/healthz" : "/readyz");
  const char* good = live ? "live" : "ready";
  if (!arguments.has("--json")) {
    or_fail(answer);
    fmt::print("{}\n", good);
    return exit_done;
  }
  boost::json::object report{{"status", answer ? good : "unavailable"}};
  if (!answer) report["detail"] = printable(answer.error().what());
  fmt::print("{}\n", boost::json::serialize(report));
  return answer ? exit_done : answer.error().status;
}

}  // namespace

std::vector<Command> health_commands() {
  return {
      {.path = "health",
       .summary = "Exit with 0 if the server is ready, for a container's probe",
       .example = "hallpass health --state-dir /var/lib/hallpass",
       .options = {{"--live", "", "Ask only whether the server answers"}, {"--json", "", "Print the result as JSON"}},
       .run = health}};
}

}  // namespace hallpass::cli
