#include "control/server_settings.hpp"

#include <algorithm>

#include "config/credentials/services.hpp"
#include "control/credentials/inspection.hpp"
#include "control/grants/configured_grants.hpp"
#include "proxy/gateway/ruleset.hpp"
#include "proxy/tls/contexts.hpp"

namespace hallpass::control {

audit::LogOptions log_options(const config::Settings& settings) {
  return {.sync = settings.audit.sync,
          .file_size = settings.audit.file_size,
          .to_stdout = settings.audit.to_stdout,
          .key_file = settings.audit.key_file,
          .compress = settings.audit.compress,
          .keep = settings.audit.keep,
          .max_size = settings.audit.max_size,
          .keep_ended_grants = settings.keep_ended_grants,
          .is_shipped = settings.fleet.enabled()};
}

Result<ProxySettings> proxy_settings(const config::Settings& settings, const std::vector<config::Listener>& listeners,
                                     Instant now) {
  std::vector<Frontage> frontages;
  for (const config::Listener& listener : listeners) {
    frontages.push_back({.proxy_protocol_from = listener.proxy_protocol_from});
    if (listener.cert_file.empty()) continue;
    auto identity = tls::Identity::load(listener.cert_file, listener.key_file);
    if (!identity) return std::unexpected(identity.error());
    frontages.back().identity = std::move(*identity);
  }
  auto origins = std::make_shared<const tls::OriginTrust>(settings.inspect.upstream_ca_file);
  // Inspection is sure to need the roots, so a fault in them is best shown now.
  if (const Result<void> loaded = settings.policy.inspect ? origins->load() : Result<void>(); !loaded) {
    return std::unexpected(loaded.error());
  }
  auto inspection = load_inspection(settings, now);
  if (!inspection) return std::unexpected(inspection.error());
  return ProxySettings{
      .dns = {.servers = settings.dns_servers, .timeout = settings.timeouts.dns, .dials_directly = !settings.upstream},
      .request_timeout = settings.timeouts.request,
      .connect_timeout = settings.timeouts.connect,
      .idle_timeout = settings.timeouts.idle,
      .denials_per_second = settings.audit.denials_per_second,
      .upstream = settings.upstream,
      .origins = std::move(origins),
      .inspection = std::move(*inspection),
      .frontages = std::move(frontages),
      .is_model_api = config::is_model_api};
}

std::vector<Endpoint> listeners_of(const config::Settings& settings) {
  std::vector<Endpoint> all;
  all.reserve(settings.listen.size());
  for (const auto& listener : settings.listen) all.push_back(listener.address);
  for (const auto& other : {settings.admin_listener.address, settings.metrics_listen}) {
    if (other) all.push_back(*other);
  }
  if (const auto& gateway = settings.gateway) {
    all.insert(all.end(), gateway->listen.begin(), gateway->listen.end());
    all.insert(all.end(), gateway->dns.begin(), gateway->dns.end());
  }
  return all;
}

std::vector<std::string> keys_needing_restart(const config::Settings& running, const config::Settings& wanted) {
  std::vector<std::string> keys;
  if (running.listen != wanted.listen) keys.emplace_back("listen");
  if (running.threads != wanted.threads) keys.emplace_back("threads");
  if (running.state_dir != wanted.state_dir) keys.emplace_back("state_dir");
  if (running.admin_group != wanted.admin_group) keys.emplace_back("admin.group");
  if (running.admin_listener.address != wanted.admin_listener.address) keys.emplace_back("admin.listen");
  if (running.admin_listener.cert_file.empty() != wanted.admin_listener.cert_file.empty()) {
    keys.emplace_back("admin.tls");
  }
  if (running.metrics_listen != wanted.metrics_listen) keys.emplace_back("metrics.listen");
  if (!same_grants(running.grants, wanted.grants)) keys.emplace_back("grants");
  if (running.fleet != wanted.fleet) keys.emplace_back("store");
  if (running.gateway != wanted.gateway) keys.emplace_back("gateway");
  return keys;
}

std::string proxy_authority_at(const config::Settings& settings, const std::vector<Endpoint>& bound,
                               const std::optional<Endpoint>& local) {
  if (const auto& gateway = settings.gateway; gateway && local && std::ranges::count(gateway->listen, *local) > 0) {
    // The gateway's own port takes no tokens.
    for (const Endpoint& own : bound) {
      if (const auto seen = gateway::seen_by_sandboxes(*gateway, own)) return proxy_authority_at(settings, bound, seen);
    }
    return proxy_authority_at(settings, bound);
  }
  for (std::size_t i = 0; i < bound.size(); ++i) {
    const Endpoint& own = bound[i];
    if (local && own != *local && !(own.port == local->port && own.address.is_unspecified())) continue;
    const config::Listener& listener = settings.listen[i];
    return (listener.cert_file.empty() ? "" : "https://") + proxy_authority(local.value_or(own), listener.advertise);
  }
  return local.value_or(Endpoint()).text();
}

}  // namespace hallpass::control
