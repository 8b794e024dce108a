#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text/words.hpp"
#include "config/sections/sections.hpp"

namespace hallpass::config {
namespace {

/// With or without methods and paths.
RuleSet read_rules(const Field& field, const Catalog& catalog, ListKind list) {
  std::vector<TimedRule> rules;
  std::set<std::string> seen;
  for (const Field& item : field.items()) {
    const auto text = read_rule_text(item);
    if (!text || !seen.insert(*text).second) continue;
    if (auto expanded = expand_rule(item, catalog, *text, list)) {
      for (Rule& rule : *expanded) rules.push_back({std::move(rule)});
    }
  }
  return RuleSet(std::move(rules));
}

void refuse_http_rules(const Field& field, const RuleSet& rules, std::string_view mend) {
  if (!rules.has_http()) return;
  const Rule& rule = std::ranges::find_if(rules.rules(), &Rule::is_http, &TimedRule::rule)->rule;
  field.fail_key(fmt::format("rule {} has {}; {}", quote(rule.text()),
                             rule.action() != nullptr ? "an action" : "methods or a path", mend));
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

}  // namespace

std::vector<Network> read_networks(const Field& field) {
  const auto items = field.items();
  if (items.empty()) field.fail("the list is empty; add a network such as 10.20.0.0/16");
  std::vector<Network> networks;
  for (const Field& item : items) {
    if (const auto network = item.parsed("10.20.0.0/16", Network::parse)) networks.push_back(*network);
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
  if (entry.key().size() > longest || !lexical::is_word(entry.key(), "._-")) {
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

std::optional<std::vector<Rule>> expand_rule(const Field& item, const Catalog& catalog, std::string_view text,
                                             ListKind list) {
  if (item.has_too_many_rules()) return std::nullopt;
  auto rules = item.accept(catalog.expand(text, list));
  if (rules) item.count_rules(rules->size());
  return rules;
}

void read_policy(const Field& field, const Catalog& catalog, Policy& policy) {
  const auto set_default = [&](const LimitField& limit, std::uint64_t amount) {
    policy.default_limits.*limit.held = amount;
  };
  const auto read_internal = [&](const Field& list) {
    for (const Field& item : list.items()) policy.internal.push_back(read_internal_entry(item, catalog));
  };
  field.section({
      {"max_ttl", [&](const Field& f) { assign(policy.max_ttl, f.duration()); }},
      {"default_limits", [&](const Field& f) { read_limits(f, set_default); }},
      {"ceiling", [&](const Field& f) { policy.ceiling = read_rules(as_bound(f), catalog, ListKind::allow); }},
      {"deny", [&](const Field& f) { policy.deny = read_rules(f, catalog, ListKind::deny); }},
      {"internal", read_internal},
  });
}

}  // namespace hallpass::config
