#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <utility>

#include "cli/admin_client.hpp"
#include "cli/commands/grants/grant_flags.hpp"
#include "cli/commands/grants/grant_output.hpp"
#include "grants/terms/json.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;

constexpr std::string_view one_format = "--json, --env and --env-file exclude each other; keep one";

bool has_several_formats(const Arguments& arguments) {
  const std::array formats{"--json", "--env", "--env-file"};
  return std::ranges::count_if(formats, [&](const char* format) { return arguments.has(format); }) > 1;
}

int print_grant(const Arguments& arguments, const AdminAnswer& grant) {
  if (!grant) return fail(grant.error());
  if (arguments.has("--json")) {
    fmt::print("{}\n", json::serialize(*grant));
  } else if (arguments.has("--env")) {
    fmt::print("{}", export_lines(*grant));
  } else if (arguments.has("--env-file")) {
    fmt::print("{}", env_file_lines(*grant));
  } else {
    fmt::print("{}", grant_details(*grant));
  }
  return exit_done;
}

/// Calls a route of the grant that ID names.
AdminAnswer call_grant(const Arguments& arguments, std::string_view method, std::string_view route,
                       const std::optional<json::object>& body = std::nullopt) {
  const std::string id = arguments.get("ID").value_or("");
  if (id.empty() || id.starts_with("hp_")) {
    return std::unexpected(
        AdminError{exit_usage, fmt::format("ID is {}; \"hallpass grant list\" shows the grants' IDs",
                                           id.empty() ? "empty" : "a token, not the ID of a grant")});
  }
  return call_admin(arguments, method, fmt::format("/v1/grants/{}{}", url_encode(id), route), body);
}

int create(const Arguments& arguments) {
  if (has_several_formats(arguments)) return fail(exit_usage, one_format);
  const auto spec = grant_spec_from(arguments);
  if (!spec) return fail(exit_usage, spec.error());
  return print_grant(arguments, call_admin(arguments, "POST", "/v1/grants", to_json(*spec)));
}

/// Every page of the list, of grants in any state if `state` is unset.
std::expected<json::array, AdminError> fetch_grants(const Arguments& arguments,
                                                    const std::optional<std::string>& state) {
  std::string query;
  if (const auto task = arguments.get("--task")) query += "&task=" + url_encode(*task);
  if (state) query += "&state=" + url_encode(*state);
  json::array grants;
  for (std::string after;;) {
    std::string target = "/v1/grants" + query + (after.empty() ? "" : "&after=" + url_encode(after));
    if (const auto first = target.find('&'); first != std::string::npos) target[first] = '?';
    auto page = call_admin(arguments, "GET", target);
    if (!page) return std::unexpected(page.error());
    if (json::array* items = (*page)["items"].if_array()) {
      for (json::value& item : *items) grants.push_back(std::move(item));
    }
    std::string next = text_of(*page, "next");
    if (next.empty()) return grants;
    if (next == after) return std::unexpected(AdminError{exit_failed, "the server gave the same page twice"});
    after = std::move(next);
  }
}

/// A suspended grant waits for the operator, so it must not drop out of sight.
std::expected<json::array, AdminError> fetch_live_grants(const Arguments& arguments) {
  auto live = fetch_grants(arguments, "active");
  if (!live) return live;
  auto suspended = fetch_grants(arguments, "suspended");
  if (!suspended) return suspended;
  for (json::value& grant : *suspended) live->push_back(std::move(grant));
  return live;
}

int list(const Arguments& arguments) {
  if (arguments.has("--all") && arguments.has("--state")) {
    return fail(exit_usage, "--all and --state exclude each other; keep one");
  }
  const auto state = arguments.get("--state");
  auto grants = state || arguments.has("--all") ? fetch_grants(arguments, state) : fetch_live_grants(arguments);
  if (!grants) return fail(grants.error());
  if (arguments.has("--json")) {
    fmt::print("{}\n", json::serialize(json::object{{"items", std::move(*grants)}, {"next", nullptr}}));
  } else {
    fmt::print("{}", grant_table(*grants));
  }
  return exit_done;
}

int show(const Arguments& arguments) {
  const int status = print_grant(arguments, call_grant(arguments, "GET", ""));
  if (status != exit_done || arguments.has("--json")) return status;
  auto family = call_grant(arguments, "GET", "/tree");
  if (!family) return fail(family.error());
  if (const json::array* items = (*family)["items"].if_array(); items != nullptr && items->size() > 1) {
    fmt::print("\n{}", grant_tree(*items, arguments.get("ID").value_or("")));
  }
  return exit_done;
}

int add(const Arguments& arguments) {
  const auto spec = grant_spec_from(arguments);
  if (!spec) return fail(exit_usage, spec.error());
  if (spec->allow.empty()) return fail(exit_usage, "there is no rule to add; give --allow RULE or --allow-file FILE");
  json::object body{{"allow", to_json(*spec).at("allow")}};
  if (const auto ttl = spec->ttl) body["ttl"] = format_duration(*ttl);
  return print_grant(arguments, call_grant(arguments, "POST", "/rules", body));
}

int extend(const Arguments& arguments) {
  const auto ttl = parse_duration(arguments.get("--ttl").value_or(""));
  if (!ttl) return fail(exit_usage, "--ttl: " + ttl.error());
  return print_grant(arguments, call_grant(arguments, "POST", "/extend", json::object{{"ttl", format_duration(*ttl)}}));
}

int rotate(const Arguments& arguments) {
  if (has_several_formats(arguments)) return fail(exit_usage, one_format);
  return print_grant(arguments, call_grant(arguments, "POST", "/rotate"));
}

int suspend(const Arguments& arguments) { return print_grant(arguments, call_grant(arguments, "POST", "/suspend")); }

int resume(const Arguments& arguments) { return print_grant(arguments, call_grant(arguments, "POST", "/resume")); }

int revoke(const Arguments& arguments) {
  const auto task = arguments.get("--task");
  if (task.has_value() == arguments.has("ID") || (task && task->empty())) {
    return fail(exit_usage, "name what to revoke: either a grant's ID, or --task NAME");
  }
  auto answer =
      task ? call_admin(arguments, "DELETE", "/v1/tasks/" + url_encode(*task)) : call_grant(arguments, "DELETE", "");
  if (!answer) return fail(answer.error());
  if (arguments.has("--json")) return print_grant(arguments, answer);
  const json::array* ids = (*answer)["revoked"].if_array();
  if (ids == nullptr || ids->empty()) {
    fmt::print("nothing was left to revoke\n");
    return exit_done;
  }
  for (const json::value& id : *ids) {
    if (id.is_string()) fmt::print("revoked {}\n", printable(id.get_string()));
  }
  return exit_done;
}

std::vector<Option> joined(std::vector<Option> options, std::initializer_list<Option> more) {
  options.insert(options.end(), more);
  return options;
}

}  // namespace

std::vector<Command> grant_commands() {
  const Option id{.name = "ID", .value_name = "ID", .help = "The grant's ID", .required = true};
  const Option as_json{"--json", "", "Print the answer as JSON"};
  const Option as_env{"--env", "", "Print only export lines for a shell to evaluate"};
  const Option as_env_file{"--env-file", "", "Print only NAME=VALUE lines for docker run --env-file"};
  auto create_options = joined(grant_options(), {as_json, as_env, as_env_file});
  for (Option& option : create_options) option.required = option.name == "--task";
  return {
      {"grant create", "Issue a grant and print its token, once",
       "eval \"$(hallpass grant create --task demo --allow example.com --ttl 10m --env)\"", create_options, create},
      {"grant list",
       "List the active and the suspended grants",
       "hallpass grant list --task demo --all",
       {{"--task", "NAME", "Only this task's grants"},
        {"--state", "STATE", "Only grants that are active, suspended, expired or revoked"},
        {"--all", "", "Grants in any state"},
        as_json},
       list},
      {"grant show",
       "Print one grant, without its token, and its tree of delegations",
       "hallpass grant show ID --json",
       {id, as_json},
       show},
      {"grant add", "Add allow rules to a grant; its token stays the same",
       "hallpass grant add ID --allow github.com:22 --ttl 5m",
       joined(allow_options(), {id,
                                {"--ttl", "DURATION", "How long the new rules last (default: as long as the grant)"},
                                max_uses_option(),
                                as_json}),
       add},
      {"grant extend",
       "Set a grant to end a duration from now",
       "hallpass grant extend ID --ttl 30m",
       {id, {.name = "--ttl", .value_name = "DURATION", .help = "The time left from now", .required = true}, as_json},
       extend},
      {"grant rotate",
       "Replace a grant's token and end the old one's connections",
       "eval \"$(hallpass grant rotate ID --env)\"",
       {id, as_json, as_env, as_env_file},
       rotate},
      {"grant suspend",
       "Hold a grant and its descendants, and cut the connections, until it is resumed",
       "hallpass grant suspend ID",
       {id, as_json},
       suspend},
      {"grant resume",
       "Undo a suspension, and clear the grant's counts for alerts",
       "hallpass grant resume ID",
       {id, as_json},
       resume},
      {"grant revoke",
       "End a grant, or all of a task's, and cut the connections",
       "hallpass grant revoke --task demo",
       {{"ID", "ID", "The grant's ID"}, {"--task", "NAME", "Every grant of this task"}, as_json},
       revoke},
  };
}

}  // namespace hallpass::cli
