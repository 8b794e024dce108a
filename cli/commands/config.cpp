#include <fmt/format.h>

#include <boost/json/object.hpp>
#include <boost/json/serialize.hpp>

#include "base/text/words.hpp"
#include "cli/command.hpp"
#include "control/api/http/access.hpp"
#include "grants/terms/json.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;

template <class Map>
std::vector<std::string> names(const Map& map) {
  std::vector<std::string> out;
  out.reserve(map.size());
  for (const auto& entry : map) out.push_back(entry.first);
  return out;
}

std::vector<std::string> listen_addresses(const config::Settings& settings) {
  std::vector<std::string> out;
  out.reserve(settings.listen.size());
  for (const auto& listener : settings.listen) out.push_back(listener.address.text());
  return out;
}

json::value array_of(const std::vector<std::string>& texts) { return json::array(texts.begin(), texts.end()); }

json::object summary(const config::Settings& settings) {
  json::object out{{"valid", true}, {"file", nullptr}, {"state_dir", settings.state_dir.string()}};
  if (!settings.file.empty()) out["file"] = settings.file.string();
  out["listen"] = array_of(listen_addresses(settings));
  out["upstream_proxy"] = nullptr;
  if (settings.upstream) out["upstream_proxy"] = settings.upstream->proxy.text();
  out["policy"] = to_json(settings.policy);
  out["presets"] = array_of(names(settings.catalog.presets));
  out["profiles"] = array_of(names(settings.catalog.profiles));
  return out;
}

json::object faults(std::string message) {
  mask_tokens(message);
  json::array errors;
  for (const auto line : split(message, '\n')) errors.emplace_back(printable(line));
  return {{"valid", false}, {"errors", errors}};
}

void print_summary(const config::Settings& settings) {
  const Policy& policy = settings.policy;
  if (settings.file.empty()) {
    fmt::print("ok: no configuration file, so the defaults apply\n");
  } else {
    fmt::print("ok: {}\n", printable(settings.file.string()));
  }
  fmt::print("  listen:    {}\n", fmt::join(listen_addresses(settings), ", "));
  fmt::print("  state_dir: {}\n", printable(settings.state_dir.string()));
  fmt::print("  policy:    max_ttl {}, ceiling rules {}, deny rules {}, internal entries {}\n",
             format_duration(policy.max_ttl), policy.ceiling ? std::to_string(policy.ceiling->rules().size()) : "unset",
             policy.deny.rules().size(), policy.internal.size());
  if (const auto& upstream = settings.upstream) {
    fmt::print("  upstream:  {} {} credentials, is sent the {}, exceptions {}\n", upstream->proxy.text(),
               upstream->authorization.empty() ? "without" : "with", upstream->send_name ? "name" : "address",
               upstream->except.rules().size());
  }
  const Catalog& catalog = settings.catalog;
  if (!catalog.presets.empty()) fmt::print("  presets:   {}\n", fmt::join(names(catalog.presets), ", "));
  if (!catalog.profiles.empty()) fmt::print("  profiles:  {}\n", fmt::join(names(catalog.profiles), ", "));
}

int check_config(const Arguments& arguments) {
  config::Sources sources = config_sources(arguments);
  if (const auto file = arguments.get("FILE")) {
    if (sources.file) return fail(exit_usage, "name the file once: as FILE, or with --config");
    sources.file = *file;
  }
  auto settings = config::load(sources);
  if (settings) {
    const auto credentials = control::AdminCredentials::load(settings->admin_listener);
    if (!credentials) settings = std::unexpected(credentials.error());
  }
  if (arguments.has("--json")) {
    fmt::print("{}\n", json::serialize(settings ? summary(*settings) : faults(settings.error())));
  } else if (settings) {
    print_summary(*settings);
  }
  return settings ? exit_done : fail(exit_usage, settings.error());
}

}  // namespace

std::vector<Command> config_commands() {
  return {{"config check",
           "Validate the configuration",
           "hallpass config check --config hallpass.yaml",
           {{"FILE", "FILE", "The same as --config FILE"}, {"--json", "", "Print the result as JSON"}},
           check_config}};
}

}  // namespace hallpass::cli
