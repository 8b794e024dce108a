#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>

#include "base/system.hpp"
#include "cli/admin_client.hpp"
#include "cli/commands/grants/grant_flags.hpp"
#include "cli/commands/grants/grant_output.hpp"
#include "cli/proxy_in_use.hpp"
#include "control/credentials/environment.hpp"
#include "grants/terms/json.hpp"

// This runs inside a sandbox, so it reads no configuration and no state: the proxy variables are all that it has.
namespace hallpass::cli {
namespace {

namespace json = boost::json;

/// Behind a port mapping or a forwarder, only the caller knows the address at which its sandbox reaches the proxy.
void point_at(const ProxyInUse& proxy, json::object& child) {
  const std::string authority = (proxy.tls ? "https://" : "") + proxy.address.text();
  const std::string url = control::proxy_url(text_of(child, "task"), text_of(child, "token"), authority);
  child["proxy_url"] = url;
  json::object& env = child["env"].get_object();
  control::Outfit outfit = control::outfit_of(child);
  // The same goes for the trust folder.
  const std::string own_folder = environment_variable(control::trust_dir_variable);
  if (!own_folder.empty() && !outfit.trust_dir.empty()) outfit.trust_dir = own_folder;
  for (const auto& [variable, value] : control::proxy_environment(url, outfit)) env[variable] = value;
}

int delegate(const Arguments& arguments) {
  const auto is_given = [&](const char* format) { return arguments.has(format); };
  if (std::ranges::count_if(std::array{"--json", "--env", "--env-file"}, is_given) > 1) {
    return fail(exit_usage, "--json, --env and --env-file exclude each other; keep one");
  }
  const auto spec = grant_spec_from(arguments);
  if (!spec) return fail(exit_usage, spec.error());
  const Result<ProxyInUse> proxy =
      ProxyInUse::from({"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"})
          .value_or(
              std::unexpected("neither $HTTPS_PROXY nor $HTTP_PROXY is set; run this inside a task that has a grant"));
  if (!proxy) return fail(exit_usage, proxy.error());
  const auto reply =
      http::fetch(proxy->route(json_request("POST", "http://hallpass.internal/v1/delegations", to_json(*spec))));
  if (!reply) return fail(exit_failed, proxy->explain(reply.error()));
  AdminAnswer child = answer_in(*reply);
  if (!child) return fail(child.error());
  // An empty --env would leave the sub-agent with its parent's token.
  if (text_of(*child, "token").empty() || export_lines(*child).empty()) {
    return fail(exit_failed, fmt::format("the proxy at {} issued no grant; is it hallpass?", proxy->address.text()));
  }

  point_at(*proxy, *child);
  if (arguments.has("--json")) {
    fmt::print("{}\n", json::serialize(*child));
  } else if (arguments.has("--env-file")) {
    fmt::print("{}", env_file_lines(*child));
  } else {
    fmt::print("{}", arguments.has("--env") ? export_lines(*child) : grant_details(*child));
  }
  return exit_done;
}

}  // namespace

std::vector<Command> delegate_commands() {
  std::vector<Option> options = grant_options();
  for (Option& option : options) option.required = option.name == "--task";
  options.push_back({"--json", "", "Print the answer as JSON"});
  options.push_back({"--env", "", "Print only export lines for a shell to evaluate"});
  options.push_back({"--env-file", "", "Print only NAME=VALUE lines for docker run --env-file"});
  return {{"delegate", "From inside a task, issue a narrower grant for a sub-agent",
           "hallpass delegate --task reviewer --allow api.github.com --ttl 5m --env", std::move(options), delegate}};
}

}  // namespace hallpass::cli
