#include "sandbox/service_secrets.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/system.hpp"
#include "base/text/url.hpp"
#include "base/text/words.hpp"
#include "config/credentials/delivery.hpp"
#include "config/credentials/recognition.hpp"
#include "config/lists/built_in_presets.hpp"
#include "grants/issue.hpp"

namespace hallpass::sandbox {
namespace {

std::optional<Destination> secure_destination(std::string_view url) {
  const UrlParts parts = split_url(url);
  if (!parts.scheme.empty() && parts.scheme != "https") return std::nullopt;
  const auto destination = Destination::parse(parts.authority, https_port);
  return destination ? std::optional(*destination) : std::nullopt;
}

/// Of a rule for one host.
std::optional<Destination> destination_of(const Rule& rule) {
  const std::string_view text = rule.text();
  return secure_destination(text.substr(text.rfind(' ') + 1));
}

Result<RuleSet> only(const Destination& destination) {
  const Result<Rule> rule = Rule::parse(destination.text(), ListKind::deny);
  if (!rule) return std::unexpected(rule.error());
  return RuleSet(std::vector<TimedRule>{{*rule}});
}

/// Asking a client takes long, so it is done only for a preset that the grant has anyway.
Result<RuleSet> registry_of(const config::Service& service, const GrantSpec& spec, const Catalog& catalog) {
  const std::set<std::string> used = config::presets_behind(spec, catalog, true);
  for (const std::string_view preset : service.presets) {
    if (!used.contains(std::string(preset))) continue;
    const auto rules = catalog.expand(fmt::format("preset:{}", preset), ListKind::allow);
    if (!rules) return std::unexpected(rules.error());
    if (rules->size() > 1) return std::unexpected(fmt::format("preset:{} has several registries", preset));
    const auto registry = rules->empty() ? std::nullopt : destination_of(rules->front());
    if (!registry) return std::unexpected(fmt::format("preset:{} has no registry with HTTPS", preset));
    return only(*registry);
  }
  return std::unexpected(fmt::format("the grant lacks preset:{}", service.presets.front()));
}

/// Decides which variables become secrets, and for which hosts.
class Adoption {
 public:
  Adoption(Grant grant, const config::Settings& settings) : grant_(std::move(grant)), policy_(settings.policy) {
    grant_.sources.clear();
    for (const config::ConfiguredSecret& configured : settings.secrets) {
      if (const Result<Secret> valued = config::with_value(configured)) defined_values_.push_back(valued->value);
      if (std::ranges::count(grant_.secrets, configured.secret.name) > 0) chosen_.push_back(configured.secret);
    }
  }

  /// Empty if the secret is not to be made.
  RuleSet hosts_for(const Secret& secret, const RuleSet& wanted) const {
    // Whoever has defined a secret has said where it goes, and which credential its hosts get.
    if (std::ranges::count(defined_values_, secret.value) > 0) return {};
    if (std::ranges::count(chosen_, secret.variable, &Secret::variable) > 0) return {};
    std::vector<TimedRule> allowed;
    for (const TimedRule& timed : wanted.rules()) {
      const std::optional<Destination> destination = destination_of(timed.rule);
      if (!destination) continue;
      if (has_chosen_secret(*destination)) return {};
      const std::array chain{&grant_};
      const Decision decision = decide(policy_, chain, {.destination = *destination}, grant_.created_at);
      // A tcp:// rule asks for a tunnel that is left alone.
      if (decision.allowed() && !decision.raw) allowed.push_back(timed);
    }
    return RuleSet(std::move(allowed));
  }

 private:
  bool has_chosen_secret(const Destination& destination) const {
    return std::ranges::any_of(chosen_, [&](const Secret& secret) {
      return secret.hosts.find(destination.host, destination.port).rule != nullptr;
    });
  }

  Grant grant_;
  const Policy& policy_;
  Names defined_values_;
  std::vector<Secret> chosen_;
};

/// Those that are set, to something that can be a secret and that the command is not handed anyway.
std::vector<config::ConfiguredSecret> candidates(const Names& kept, const Names& command) {
  std::vector<config::ConfiguredSecret> found;
  for (const config::Service& service : config::services()) {
    for (const config::Sent<std::string_view>& variable : service.variables) {
      const std::string name(variable.what);
      if (environment_variable(name.c_str()).empty() || std::ranges::count(kept, name) > 0) continue;
      config::ConfiguredSecret candidate{.secret = {.variable = name}, .source = {.variable = name}};
      const Result<Secret> valued = config::with_value(candidate);
      // A placeholder belongs to a proxy further out.
      if (!valued || config::is_placeholder(name, valued->value)) continue;
      if (std::ranges::any_of(command, [&](const std::string& word) { return word.contains(valued->value); })) continue;
      candidate.secret.value = valued->value;
      found.push_back(std::move(candidate));
    }
  }
  return found;
}

}  // namespace

std::string foreign_base_url(const config::Service& service) {
  for (const std::string_view variable : service.base_urls) {
    std::string url(trimmed(environment_variable(std::string(variable).c_str())));
    if (url.empty()) continue;
    const std::optional<Destination> named = secure_destination(url);
    if (!named || config::usual_hosts(service).find(named->host, named->port).rule == nullptr) return url;
  }
  return {};
}

Result<RuleSet> caller_hosts(const config::Service& service, const GrantSpec& spec, const Catalog& catalog) {
  if (!service.presets.empty()) return registry_of(service, spec, catalog);
  // The credential is then that host's, and the vendor must not be sent it.
  if (const std::string url = foreign_base_url(service); !url.empty()) {
    const std::optional<Destination> named = secure_destination(url);
    return named ? only(*named) : std::unexpected("its base URL is not one with HTTPS");
  }
  if (service.hosts.empty()) return std::unexpected(fmt::format("{} is not set", service.base_urls.front()));
  return config::usual_hosts(service);
}

std::string add_secret(config::ConfiguredSecret secret, config::Settings& settings) {
  // One variable may go to several hosts in different ways.
  std::string name = secret.source.variable;
  for (unsigned n = 2; settings.policy.secret_hosts.contains(name); ++n) {
    name = fmt::format("{}-{}", secret.source.variable, n);
  }
  secret.secret.name = name;
  settings.policy.secret_hosts[name] = secret.secret.hosts;
  settings.secrets.push_back(std::move(secret));
  return name;
}

Names adopt_variables(GrantSpec& spec, config::Settings& settings, const Names& kept, const Names& command) {
  if (!settings.policy.inspect) return {};
  std::vector<config::ConfiguredSecret> found = candidates(kept, command);
  if (found.empty()) return {};
  const auto now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
  auto draft = draft_grant(spec, settings.policy, settings.catalog, now);
  if (!draft) return {};
  const Adoption adoption(std::move(*draft), settings);
  Names adopted;
  for (config::ConfiguredSecret& candidate : found) {
    Secret& secret = candidate.secret;
    const auto wanted = caller_hosts(*config::find_variable(secret.variable)->service, spec, settings.catalog);
    if (wanted) secret.hosts = adoption.hosts_for(secret, *wanted);
    if (secret.hosts.empty()) continue;
    // It is read again as any other is, now that its hosts are known.
    secret.value.clear();
    adopted.push_back(secret.variable);
    spec.secrets.push_back(add_secret(std::move(candidate), settings));
  }
  return adopted;
}

std::map<std::string, std::string> hosts_that_adopt(const GrantSpec& spec, const config::Settings& settings,
                                                    const Names& kept, const Names& command) {
  std::map<std::string, std::string> hosts;
  GrantSpec wider = spec;
  for (const config::ConfiguredSecret& candidate : candidates(kept, command)) {
    const std::string& variable = candidate.secret.variable;
    if (std::ranges::count(spec.secrets, variable) > 0) continue;
    const auto wanted = caller_hosts(*config::find_variable(variable)->service, spec, settings.catalog);
    const auto first = wanted && !wanted->empty() ? destination_of(wanted->rules().front().rule) : std::nullopt;
    if (!first) continue;
    wider.allow.push_back({hosts[variable] = first->port == https_port ? first->host.text() : first->text()});
  }
  if (hosts.empty()) return hosts;
  config::Settings tried = settings;
  const Names adopted = adopt_variables(wider, tried, kept, command);
  std::erase_if(hosts, [&](const auto& entry) { return std::ranges::count(adopted, entry.first) == 0; });
  return hosts;
}

}  // namespace hallpass::sandbox
