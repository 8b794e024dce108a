#include "sandbox/secrets.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "base/system.hpp"
#include "base/text/words.hpp"
#include "control/credentials/environment.hpp"

namespace hallpass::sandbox {
namespace {

/// GitHub and GitLab take a token as the password of any user.
constexpr std::string_view default_basic_user = "x-access-token";

/// For the services that do not take "Authorization: Bearer".
constexpr std::array<std::pair<std::string_view, std::string_view>, 5> usual_manners{{
    {"ANTHROPIC_API_KEY", "x-api-key"},
    {"AZURE_OPENAI_API_KEY", "api-key"},
    {"CARGO_REGISTRY_TOKEN", "Authorization:{}"},
    {"GEMINI_API_KEY", "x-goog-api-key"},
    {"GOOGLE_API_KEY", "x-goog-api-key"},
}};

std::pair<std::string_view, std::string_view> cut_at_colon(std::string_view text) {
  const std::size_t colon = text.find(':');
  return {text.substr(0, colon), colon == std::string_view::npos ? "" : text.substr(colon + 1)};
}

std::string_view usual_manner(std::string_view variable) {
  const auto* known = std::ranges::find_if(usual_manners, [&](const auto& row) { return row.first == variable; });
  return known == usual_manners.end() ? "Authorization" : known->second;
}

/// `manner` is HEADER[:FORMAT] or basic[:USER].
Result<void> choose_header(std::string_view manner, Secret& secret) {
  const auto [header, detail] = cut_at_colon(manner);
  if (lowered(header) == "basic") {
    secret.header = "Authorization";
    secret.basic_user = detail.empty() ? default_basic_user : detail;
  } else {
    secret.header = header;
    secret.format = detail;
  }
  return config::settle_secret_header(secret);
}

/// A comma also parts the ports of one host, as in "a.example:443,8443,b.example".
Result<RuleSet> read_hosts(std::string_view list, const Catalog& catalog) {
  std::vector<std::string> hosts;
  for (const std::string_view piece : split(list, ',')) {
    if (piece.empty()) continue;
    if (!hosts.empty() && piece.find_first_not_of("0123456789-") == std::string_view::npos) {
      hosts.back().append(",").append(piece);
    } else {
      hosts.emplace_back(piece);
    }
  }
  std::vector<TimedRule> rules;
  for (const std::string& host : hosts) {
    auto expanded = catalog.expand(host, ListKind::deny);
    if (!expanded) return std::unexpected(expanded.error());
    for (Rule& rule : *expanded) rules.push_back({std::move(rule)});
  }
  RuleSet set(std::move(rules));
  if (const auto fault = config::fault_in_secret_hosts(set)) return std::unexpected(*fault);
  return set;
}

/// No message repeats the text before it is known not to hold the value, which a stray $ would put there.
Result<config::ConfiguredSecret> read_definition(std::string_view text, const Catalog& catalog) {
  const std::size_t equals = text.rfind('=');
  const auto [variable, manner] = cut_at_colon(text.substr(0, equals));
  config::ConfiguredSecret defined{.secret = {.variable = std::string(variable)},
                                   .source = {.variable = std::string(variable)}};
  const std::string value = environment_variable(defined.source.variable.c_str());
  if (value.empty()) {
    return std::unexpected("what stands before = is not a variable that is set and exported; write its name without $");
  }
  defined.secret.name = variable;
  const Result<Secret> valued = config::with_value(defined);
  if (!valued) return std::unexpected(valued.error());
  if (text.contains(valued->value)) {
    return std::unexpected(fmt::format("name hosts, not the value, as in {}=api.example.com", variable));
  }
  const Result<void> chosen = choose_header(manner.empty() ? usual_manner(variable) : manner, defined.secret);
  if (!chosen) return std::unexpected(chosen.error());
  Result<RuleSet> hosts = read_hosts(text.substr(equals + 1), catalog);
  if (!hosts) return std::unexpected(hosts.error());
  defined.secret.hosts = std::move(*hosts);
  return defined;
}

/// One variable may go to several hosts in different ways.
std::string free_name(const std::string& variable, const Policy& policy) {
  std::string name = variable;
  for (unsigned n = 2; policy.secret_hosts.contains(name); ++n) name = fmt::format("{}-{}", variable, n);
  return name;
}

/// /proc/PID/environ shows the bytes that the process started with, whatever has been unset since.
void wipe(const std::string& name) {
  if (char* value = std::getenv(name.c_str())) ::explicit_bzero(value, std::strlen(value));
  ::unsetenv(name.c_str());
}

void replace_in_environment(const std::string& secret) {
  std::vector<std::string> holders;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).contains(secret)) holders.emplace_back(*entry);
  }
  for (const std::string& entry : holders) {
    const std::size_t equals = entry.find('=');
    const std::string name = entry.substr(0, equals);
    wipe(name);
    if (equals == std::string::npos || name.contains(secret)) continue;
    std::string value = entry.substr(equals + 1);
    for (std::size_t at = 0; (at = value.find(secret, at)) != std::string::npos; at += control::placeholder.size()) {
      value.replace(at, secret.size(), control::placeholder);
    }
    ::setenv(name.c_str(), value.c_str(), 1);
  }
}

}  // namespace

Result<void> define_secrets(GrantSpec& spec, config::Settings& settings) {
  for (std::string& text : spec.secrets) {
    if (!text.contains('=')) continue;
    Result<config::ConfiguredSecret> defined = read_definition(text, settings.catalog);
    if (!defined) return std::unexpected("--secret: " + defined.error());
    text = defined->secret.name = free_name(defined->source.variable, settings.policy);
    settings.policy.secret_hosts[text] = defined->secret.hosts;
    settings.secrets.push_back(std::move(*defined));
  }
  return {};
}

Result<void> take_secrets(config::Settings& settings, const std::vector<std::string>& needed,
                          const std::vector<std::string>& command) {
  for (config::ConfiguredSecret& configured : settings.secrets) {
    Result<Secret> valued = config::with_value(configured);
    if (!valued && std::ranges::count(needed, configured.secret.name) > 0) return std::unexpected(valued.error());
    if (!valued) continue;
    if (std::ranges::any_of(command, [&](const std::string& word) { return word.contains(valued->value); })) {
      return std::unexpected(
          fmt::format("the command's arguments hold the value of the secret {}; leave it out, since the proxy sets it",
                      valued->name));
    }
    configured.secret = std::move(*valued);
  }
  for (const config::ConfiguredSecret& configured : settings.secrets) {
    if (!configured.source.variable.empty()) wipe(configured.source.variable);
    if (!configured.secret.value.empty()) replace_in_environment(configured.secret.value);
  }
  return {};
}

}  // namespace hallpass::sandbox
