#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text/words.hpp"
#include "config/sections/sections.hpp"
#include "grants/issue.hpp"

namespace hallpass::config {
namespace {

constexpr std::uint64_t most_counted = 1'000'000'000'000;

std::optional<std::vector<Rule>> expand(const Field& item, const Catalog& catalog, std::string_view text,
                                        ListKind list) {
  if (item.has_too_many_rules()) return std::nullopt;
  auto rules = item.accept(catalog.expand(text, list));
  if (rules) item.count_rules(rules->size());
  return rules;
}

/// With or without methods and paths.
RuleSet read_rules(const Field& field, const Catalog& catalog, ListKind list) {
  std::vector<TimedRule> rules;
  std::set<std::string> seen;
  for (const Field& item : field.items()) {
    const auto text = read_rule_text(item);
    if (!text || !seen.insert(*text).second) continue;
    if (auto expanded = expand(item, catalog, *text, list)) {
      for (Rule& rule : *expanded) rules.push_back({std::move(rule)});
    }
  }
  return RuleSet(std::move(rules));
}

void refuse_http_rules(const Field& field, const RuleSet& rules, std::string_view mend) {
  if (!rules.has_http()) return;
  const Rule& rule = std::ranges::find_if(rules.rules(), &Rule::is_http, &TimedRule::rule)->rule;
  field.fail_key(fmt::format("rule {} has methods or a path; {}", quote(rule.text()), mend));
}

/// For a list whose absence means "all". A key with nothing after it could be meant either way.
Field as_bound(const Field& field) {
  if (field.is_empty()) field.fail("the list is missing; write [] for no host at all, or remove the key for any host");
  return field;
}

InternalEntry read_internal_entry(const Field& field, const Catalog& catalog) {
  InternalEntry entry;
  field.section({
      {"networks", [&](const Field& f) { entry.networks = read_networks(f); }},
      {"hosts", [&](const Field& f) { entry.hosts = read_rule_set(as_bound(f), catalog, ListKind::deny); }},
  });
  if (field.is_map() && !field.has("networks")) {
    field.fail("this entry opens no network; add \"networks: [10.20.0.0/16]\" to it, without a \"-\" of its own");
  }
  return entry;
}

/// `limits` is a Limits or a GrantSpec.
template <class Target>
void read_limits(const Field& field, Target& limits) {
  field.section({
      {"requests_per_second", [&](const Field& f) { assign(limits.requests_per_second, f.number()); }},
      {"max_connections", [&](const Field& f) { assign(limits.max_connections, f.number()); }},
      {"max_requests", [&](const Field& f) { assign(limits.max_requests, f.number(most_counted)); }},
      {"max_bytes_up", [&](const Field& f) { assign(limits.max_bytes_up, f.size(0)); }},
      {"max_bytes_down", [&](const Field& f) { assign(limits.max_bytes_down, f.size(0)); }},
  });
}

/// The rule as written, if it is valid: a profile's presets are expanded when a grant is made from it.
std::optional<std::string> read_valid_rule(const Field& item, const Catalog& catalog, ListKind list) {
  auto text = read_rule_text(item);
  if (text && !expand(item, catalog, *text, list)) text.reset();
  return text;
}

void read_allow_item(const Field& item, const Catalog& catalog, std::vector<RuleSpec>& allow) {
  RuleSpec spec;
  const auto read_text = [&](const Field& f) { assign(spec.text, read_valid_rule(f, catalog, ListKind::allow)); };
  if (item.has("rule") || item.has("ttl") || item.has("max_uses")) {
    item.section({
        {"rule", read_text},
        {"ttl", [&](const Field& f) { spec.ttl = f.duration(); }},
        {"max_uses", [&](const Field& f) { assign(spec.max_uses, f.number(most_counted)); }},
    });
    if (!item.has("rule")) item.fail("this item has no rule; write {rule: example.com, ttl: 5m}");
  } else {
    read_text(item);
  }
  if (!spec.text.empty()) allow.push_back(std::move(spec));
}

void read_deny_item(const Field& item, const Catalog& catalog, std::vector<std::string>& deny) {
  if (auto text = read_valid_rule(item, catalog, ListKind::deny)) deny.push_back(std::move(*text));
}

void read_labels(const Field& field, std::map<std::string, std::string>& labels) {
  for (const Field& entry : field.entries()) {
    if (auto value = entry.text("builder")) labels[entry.key()] = std::move(*value);
  }
}

std::vector<std::string> read_names(const Field& field) {
  std::vector<std::string> names;
  for (const Field& item : field.items()) {
    if (auto text = item.text("github")) names.push_back(std::move(*text));
  }
  return names;
}

/// The keys that a profile and a grant share, and `more`.
template <class... Keys>
void read_terms(const Field& field, const Catalog& catalog, GrantSpec& spec, const Keys&... more) {
  field.section({
      {"allow",
       [&](const Field& f) {
         for (const Field& item : f.items()) read_allow_item(item, catalog, spec.allow);
       }},
      {"deny",
       [&](const Field& f) {
         for (const Field& item : f.items()) read_deny_item(item, catalog, spec.deny);
       }},
      {"ttl", [&](const Field& f) { spec.ttl = f.duration(); }},
      {"labels", [&](const Field& f) { read_labels(f, spec.labels); }},
      {"sources", [&](const Field& f) { spec.sources = read_networks(f); }},
      {"limits", [&](const Field& f) { read_limits(f, spec); }},
      {"delegation_depth",
       [&](const Field& f) {
         if (const auto depth = f.number(max_delegation_depth)) spec.delegation_depth = static_cast<unsigned>(*depth);
       }},
      {"secrets", [&](const Field& f) { spec.secrets = read_names(f); }},
      more...,
  });
}

/// Finds what would make every grant of these terms malformed. The policy is left out of it: a reload that tightens
/// the policy must not fail, and leave the looser one running, because some profile or grant now exceeds it.
void try_terms(const Field& field, const GrantSpec& spec, const Catalog& catalog) {
  if (field.has_too_many_rules()) return;
  Policy lenient{.inspect = true};
  for (const std::string& secret : spec.secrets) lenient.secret_hosts.try_emplace(secret);
  if (const auto profile = catalog.profiles.find(spec.profile); profile != catalog.profiles.end()) {
    for (const std::string& secret : profile->second.secrets) lenient.secret_hosts.try_emplace(secret);
  }
  const auto grant = draft_grant(spec, lenient, catalog, Instant());
  if (!grant && grant.error().reason == Reason::bad_request) field.fail_key(grant.error().detail);
  if (grant && !spec.profile.empty()) field.count_rules(grant->allow.rules().size() + grant->deny.rules().size());
}

std::optional<Address> read_address(const Field& field) {
  const auto text = field.text("10.200.0.5");
  const auto address = text ? Address::parse(*text) : std::nullopt;
  if (text && !address) field.fail(fmt::format("{} is not an IP address; write one such as 10.200.0.5", quote(*text)));
  return address ? std::optional(address->unmapped()) : std::nullopt;
}

ConfiguredGrant read_grant(const Field& field, const Catalog& catalog) {
  ConfiguredGrant grant;
  GrantSpec& spec = grant.spec;
  read_terms(field, catalog, spec, Key{"task", [&](const Field& f) { assign(spec.task, f.text("agent")); }},
             Key{"profile", [&](const Field& f) { assign(spec.profile, f.text("python-build")); }},
             Key{"sandbox_address", [&](const Field& f) { spec.sandbox_address = read_address(f); }},
             Key{"env_file", [&](const Field& f) { assign(grant.env_file, f.path()); }});
  if (!field.is_map() && !field.is_empty()) return grant;
  try_terms(field, spec, catalog);
  if (!field.has("env_file") && !field.has("sandbox_address")) {
    field.fail("nobody could use this grant; add env_file, sandbox_address or both");
  }
  return grant;
}

/// What no two grants may share.
class Taken {
 public:
  /// The key in which the grant repeats an earlier one, if there is one.
  std::string_view add(const ConfiguredGrant& grant) {
    const GrantSpec& spec = grant.spec;
    std::string_view key;
    if (spec.sandbox_address && !addresses_.insert(*spec.sandbox_address).second) key = "sandbox_address";
    if (!grant.env_file.empty() && !files_.insert(grant.env_file.lexically_normal()).second) key = "env_file";
    if (!spec.task.empty() && !tasks_.insert(spec.task).second) key = "task";
    return key;
  }

 private:
  std::set<Address> addresses_;
  std::set<std::filesystem::path> files_;
  std::set<std::string> tasks_;
};

}  // namespace

std::vector<Network> read_networks(const Field& field) {
  const auto items = field.items();
  if (items.empty()) field.fail("the list is empty; add a network such as 10.20.0.0/16");
  std::vector<Network> networks;
  for (const Field& item : items) {
    const auto text = item.text("10.20.0.0/16");
    if (const auto network = text ? item.accept(Network::parse(*text)) : std::nullopt) networks.push_back(*network);
  }
  return networks;
}

RuleSet read_rule_set(const Field& field, const Catalog& catalog, ListKind list) {
  RuleSet rules = read_rules(field, catalog, list);
  refuse_http_rules(field, rules, "this list takes only hosts and ports");
  return rules;
}

void check_inspection(const Field& root, const Policy& policy) {
  if (policy.inspect || !root.has("policy")) return;
  constexpr std::string_view mend = "set inspect.enabled, or name only the host and its ports";
  for (const Field& section : root.entries()) {
    if (section.key() != "policy" || !section.is_map()) continue;
    for (const Field& list : section.entries()) {
      if (list.key() == "deny") refuse_http_rules(list, policy.deny, mend);
      if (list.key() == "ceiling" && policy.ceiling) refuse_http_rules(list, *policy.ceiling, mend);
    }
  }
}

void check_name(const Field& entry) {
  constexpr std::size_t longest = 64;
  const std::string name = lowered(entry.key());
  if (name.empty() || name.size() > longest ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") != std::string::npos) {
    entry.fail_key(fmt::format("this is not a name; use up to {} letters, digits, \".\", \"_\" and \"-\"", longest));
  }
}

std::optional<std::string> read_rule_text(const Field& item) {
  auto text = item.text("example.com:443 or preset:NAME");
  // [db.example.com:5432,6000-6010] is two items to YAML, and the second would pass for a host name.
  if (text && text->find_first_not_of("0123456789-") == std::string::npos) {
    item.fail(fmt::format(
        "{} is a port without a host; put a rule with several ports in quotes: \"example.com:22,443\"", quote(*text)));
    text.reset();
  }
  return text;
}

void read_profiles(const Field& field, Catalog& catalog) {
  for (const Field& entry : field.entries()) {
    check_name(entry);
    GrantSpec spec{.task = "profile"};
    read_terms(entry, catalog, spec);
    try_terms(entry, spec, catalog);
    spec.task.clear();
    catalog.profiles.insert_or_assign(entry.key(), std::move(spec));
  }
}

void read_grants(const Field& field, Settings& settings) {
  Taken taken;
  for (const Field& item : field.items()) {
    ConfiguredGrant grant = read_grant(item, settings.catalog);
    if (const std::string_view key = taken.add(grant); !key.empty()) {
      item.fail(fmt::format("an earlier item has the same {}; give each its own", key));
    }
    settings.grants.push_back(std::move(grant));
  }
  // Each node would find its own file without the token, and take the grant from the others by making a new one.
  if (settings.fleet.enabled() && !settings.grants.empty()) {
    field.fail_key("the nodes of a fleet share their grants; issue these through the admin API");
  }
}

void read_policy(const Field& field, const Catalog& catalog, Policy& policy) {
  const auto read_internal = [&](const Field& list) {
    for (const Field& item : list.items()) policy.internal.push_back(read_internal_entry(item, catalog));
  };
  field.section({
      {"max_ttl", [&](const Field& f) { assign(policy.max_ttl, f.duration()); }},
      {"default_limits", [&](const Field& f) { read_limits(f, policy.default_limits); }},
      {"ceiling", [&](const Field& f) { policy.ceiling = read_rules(as_bound(f), catalog, ListKind::allow); }},
      {"deny", [&](const Field& f) { policy.deny = read_rules(f, catalog, ListKind::deny); }},
      {"internal", read_internal},
  });
}

}  // namespace hallpass::config
