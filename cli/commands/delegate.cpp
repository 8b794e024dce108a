#include <fmt/core.h>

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
  check_one_format(arguments);
  const GrantSpec spec = grant_spec_from(arguments);
  const auto proxy =
      ProxyInUse::from({"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"},
                       "neither $HTTPS_PROXY nor $HTTP_PROXY is set; run this inside a task that has a grant");
  const auto reply =
      http::fetch(proxy.route(json_request("POST", "http://hallpass.internal/v1/delegations", to_json(spec))));
  if (!reply) return fail(exit_failed, proxy.explain(reply.error()));
  json::object child = or_fail(answer_in(*reply));
  // An empty --env would leave the sub-agent with its parent's token.
  if (text_of(child, "token").empty() || export_lines(child).empty()) {
    return fail(exit_failed, fmt::format("the proxy at {} issued no grant; is it hallpass?", proxy.address.text()));
  }
  point_at(proxy, child);
  return print_grant(arguments, child);
}

}  // namespace

std::vector<Command> delegate_commands() {
  return {{"delegate", "From inside a task, issue a narrower grant for a sub-agent",
           "hallpass delegate --task reviewer --allow api.github.com --ttl 5m --env", issuing_options(), delegate}};
}

}  // namespace hallpass::cli
