#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/files/text_file.hpp"
#include "base/text/words.hpp"
#include "config/sections/sections.hpp"

namespace hallpass::config {
namespace {

bool is_printable(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

/// A field that the proxy writes itself, or that would change how the request is framed.
bool is_reserved_header(std::string_view name) {
  constexpr std::array<std::string_view, 9> reserved{
      "host",    "content-length", "transfer-encoding", "connection",     "te",
      "upgrade", "expect",         "keep-alive",        "accept-encoding"};
  const std::string lower = lowered(name);
  return lower.starts_with("proxy-") || std::ranges::count(reserved, lower) > 0;
}

void read_text(const Field& field, std::string& target, std::string_view example, bool (*is_good)(std::string_view)) {
  const auto text = field.text(example);
  if (!text) return;
  if (!is_good(*text)) field.fail(fmt::format("this cannot be used here; write it like {}", example));
  target = *text;
}

bool is_variable(std::string_view text) { return lexical::is_word(text, "_") && !lexical::is_digit(text.front()); }

bool is_header(std::string_view text) { return lexical::is_word(text, "-_") && !is_reserved_header(text); }
bool is_format(std::string_view text) { return is_printable(text) && text.contains("{}"); }
bool is_user(std::string_view text) { return is_printable(text) && !text.contains(':'); }
std::string usual_format(std::string_view header) { return lowered(header) == "authorization" ? "Bearer {}" : "{}"; }

Secret read_secret(const Field& entry, const Catalog& catalog, SecretSource& source) {
  Secret secret{.name = entry.key(), .header = "Authorization"};
  entry.section({
      {"file", [&](const Field& f) { assign(source.file, f.path()); }},
      {"env", [&](const Field& f) { read_text(f, source.variable, "GITHUB_TOKEN", is_variable); }},
      {"hosts", [&](const Field& f) { secret.hosts = read_rule_set(f, catalog, ListKind::deny); }},
      {"header", [&](const Field& f) { read_text(f, secret.header, "Authorization", is_header); }},
      {"format", [&](const Field& f) { read_text(f, secret.format, "\"Bearer {}\"", is_format); }},
      {"basic_user", [&](const Field& f) { read_text(f, secret.basic_user, "x-access-token", is_user); }},
      {"variable", [&](const Field& f) { read_text(f, secret.variable, "GITHUB_TOKEN", is_variable); }},
  });
  if (entry.has("file") == entry.has("env")) entry.fail_key("say where its value is, with one of file and env");
  if (entry.has("format") && entry.has("basic_user")) entry.fail_key("it has both format and basic_user; keep one");
  if (const auto fault = fault_in_secret_hosts(secret.hosts)) entry.fail_key(*fault);
  if (secret.format.empty()) secret.format = usual_format(secret.header);
  if (secret.variable.empty()) secret.variable = source.variable;
  return secret;
}

}  // namespace

std::optional<std::string> fault_in_secret_hosts(const RuleSet& hosts) {
  if (hosts.empty()) return "name the hosts that may be sent it, like hosts: [api.example.com]";
  for (const TimedRule& timed : hosts.rules()) {
    const Rule& rule = timed.rule;
    const bool wildcard = rule.scope() == Rule::Scope::subdomains || rule.scope() == Rule::Scope::name_and_subdomains;
    if (rule.scope() == Rule::Scope::any || (wildcard && !rule.name().contains('.'))) {
      return fmt::format("{} would send it to anyone; name its own hosts", quote(rule.text()));
    }
    if (rule.is_http()) return fmt::format("{} has methods or a path; give only the host", quote(rule.text()));
  }
  return std::nullopt;
}

Result<void> settle_secret_header(Secret& secret) {
  if (secret.format.empty()) secret.format = usual_format(secret.header);
  if (!is_header(secret.header)) return std::unexpected(quote(secret.header) + " cannot be a secret's header");
  if (!is_format(secret.format)) return std::unexpected("the format needs {} for the value, as in \"Bearer {}\"");
  if (!is_user(secret.basic_user)) return std::unexpected("a Basic user's name is ASCII without a colon");
  return {};
}

void read_inspect(const Field& field, Settings& settings) {
  Inspect& inspect = settings.inspect;
  field.section({
      {"enabled", [&](const Field& f) { assign(settings.policy.inspect, f.flag()); }},
      {"ca_file", [&](const Field& f) { assign(inspect.ca_file, f.path()); }},
      {"ca_key_file", [&](const Field& f) { assign(inspect.ca_key_file, f.path()); }},
      {"upstream_ca_file", [&](const Field& f) { assign(inspect.upstream_ca_file, f.path()); }},
      {"trust_dir", [&](const Field& f) { assign(inspect.trust_dir, f.path()); }},
      {"sandbox_trust_dir",
       [&](const Field& f) {
         std::string path;
         read_text(f, path, "/etc/hallpass-trust", [](std::string_view text) { return text.starts_with('/'); });
         inspect.sandbox_trust_dir = path;
       }},
  });
  if (field.has("enabled")) inspect.on_demand = false;
  if (field.has("ca_file") != field.has("ca_key_file")) field.fail_key("give both ca_file and ca_key_file, or neither");
}

void read_secrets(const Field& field, Settings& settings) {
  for (const Field& entry : field.entries()) {
    check_name(entry);
    ConfiguredSecret configured;
    configured.secret = read_secret(entry, settings.catalog, configured.source);
    settings.policy.secret_hosts[entry.key()] = configured.secret.hosts;
    settings.secrets.push_back(std::move(configured));
  }
  if (!settings.secrets.empty() && !settings.policy.inspect) {
    field.fail_key("secrets are set inside TLS, so they need inspect: {enabled: true}");
  }
}

Result<Secret> with_value(const ConfiguredSecret& configured) {
  // Shorter values would be found, and masked, in traffic that has nothing to do with them.
  constexpr std::size_t shortest = 8;
  constexpr std::size_t longest = 8192;
  const SecretSource& source = configured.source;
  Secret secret = configured.secret;
  if (!secret.value.empty()) return secret;
  const auto fault = [&](std::string_view what) {
    return std::unexpected(fmt::format("secret {}: {}", secret.name, what));
  };
  if (!source.file.empty()) {
    const Result<std::string> content = read_text_file(source.file);
    if (!content) return fault(content.error());
    secret.value = trimmed(*content);
  } else if (const char* value = std::getenv(source.variable.c_str())) {
    secret.value = trimmed(value);
  } else {
    return fault(fmt::format("the variable {} is not set", source.variable));
  }
  if (secret.value.size() < shortest || secret.value.size() > longest || !is_printable(secret.value)) {
    return fault(fmt::format("its value must be one line of {} to {} ASCII characters", shortest, longest));
  }
  return secret;
}

}  // namespace hallpass::config
