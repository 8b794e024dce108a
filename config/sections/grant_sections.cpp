#include <fmt/core.h>

#include <set>

#include "base/text/words.hpp"
#include "config/sections/sections.hpp"
#include "grants/issue.hpp"

namespace hallpass::config {
namespace {

constexpr std::uint64_t most_uses = 1'000'000'000'000;

/// The rule as written, if it is valid: a profile's presets are expanded when a grant is made from it.
std::optional<std::string> read_valid_rule(const Field& item, const Catalog& catalog, ListKind list) {
  auto text = read_rule_text(item);
  if (text && !expand_rule(item, catalog, *text, list)) text.reset();
  return text;
}

void read_allow_item(const Field& item, const Catalog& catalog, std::vector<RuleSpec>& allow) {
  RuleSpec spec;
  const auto read_text = [&](const Field& f) { assign(spec.text, read_valid_rule(f, catalog, ListKind::allow)); };
  if (item.has("rule") || item.has("ttl") || item.has("max_uses")) {
    item.section({
        {"rule", read_text},
        {"ttl", [&](const Field& f) { spec.ttl = f.duration(); }},
        {"max_uses", [&](const Field& f) { assign(spec.max_uses, f.number(most_uses)); }},
    });
    if (!item.has("rule")) item.fail("this item has no rule; write {rule: example.com, ttl: 5m}");
  } else {
    read_text(item);
  }
  if (!spec.text.empty()) allow.push_back(std::move(spec));
}

std::optional<Address> read_address(const Field& field) {
  const auto text = field.text("10.200.0.5");
  const auto address = text ? Address::parse(*text) : std::nullopt;
  if (text && !address) field.fail(fmt::format("{} is not an IP address; write one such as 10.200.0.5", quote(*text)));
  return address ? std::optional(address->unmapped()) : std::nullopt;
}

std::optional<unsigned> read_level(const Field& value, const field::Level& kind, unsigned most) {
  if (kind.form == field::Level::Form::word) {
    return value.parsed(kind.words.front(), [&](std::string_view word) { return kind.parse_word(lowered(word)); });
  }
  return kind.form == field::Level::Form::flag ? std::optional<unsigned>(value.flag())
                                               : std::optional<unsigned>(value.number(most));
}

/// Reads the value of one of a grant's fields.
struct TermReader {
  const GrantField& row;
  const Field& value;
  const Catalog& catalog;
  GrantSpec& spec;

  template <class T>
  void operator()(const field::Fact<T>& /*kind*/) const {}
  void operator()(const field::Text& kind) const { assign(spec.*kind.asked, value.text(row.example)); }
  void operator()(const field::Lifetime& kind) const { spec.*kind.asked = value.duration(); }
  void operator()(const field::Networks& kind) const { spec.*kind.asked = read_networks(value); }
  void operator()(const field::Sandbox& kind) const { spec.*kind.asked = read_address(value); }
  void operator()(const field::Allowances& kind) const {
    for (const Field& item : value.items()) read_allow_item(item, catalog, spec.*kind.asked);
  }
  void operator()(const field::Restrictions& kind) const {
    for (const Field& item : value.items()) {
      if (auto text = read_valid_rule(item, catalog, ListKind::deny)) (spec.*kind.asked).push_back(std::move(*text));
    }
  }
  void operator()(const field::Labels& kind) const {
    for (const Field& entry : value.entries()) {
      if (auto text = entry.text(row.example)) (spec.*kind.asked)[entry.key()] = std::move(*text);
    }
  }
  void operator()(const field::Names& kind) const {
    for (const Field& item : value.items()) {
      if (auto text = item.text(row.example)) (spec.*kind.asked).push_back(std::move(*text));
    }
  }
  void operator()(const field::AllLimits& /*kind*/) const {
    read_limits(value, [&](const LimitField& limit, std::uint64_t amount) { spec.*limit.asked = amount; });
  }
  void operator()(const field::Level& kind) const {
    if (const auto level = read_level(value, kind, row.most)) kind.ask(spec, *level);
  }
};

std::vector<Key> term_keys(const Catalog& catalog, GrantSpec& spec, bool of_profile) {
  std::vector<Key> keys;
  for (const GrantField* row : asked_fields()) {
    if (of_profile && !row->in_profiles) continue;
    keys.push_back({row->key, [&, row](const Field& f) { std::visit(TermReader{*row, f, catalog, spec}, row->kind); }});
  }
  return keys;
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
  if (grant && !spec.profile.empty()) field.count_rules(rule_count(*grant));
}

ConfiguredGrant read_grant(const Field& field, const Catalog& catalog) {
  ConfiguredGrant grant;
  std::vector<Key> keys = term_keys(catalog, grant.spec, false);
  keys.push_back({"env_file", [&](const Field& f) { assign(grant.env_file, f.path()); }});
  field.section(keys);
  if (!field.is_map() && !field.is_empty()) return grant;
  try_terms(field, grant.spec, catalog);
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

void read_limits(const Field& field, const std::function<void(const LimitField&, std::uint64_t)>& take) {
  std::vector<Key> keys;
  for (const LimitField& limit : limit_fields()) {
    const auto read = [&](const Field& f) {
      if (const auto amount = limit.is_size ? f.size(0) : f.number(limit.most)) take(limit, *amount);
    };
    keys.push_back({limit.key, read});
  }
  field.section(keys);
}

void read_profiles(const Field& field, Catalog& catalog) {
  for (const Field& entry : field.entries()) {
    check_name(entry);
    GrantSpec spec{.task = "profile"};
    entry.section(term_keys(catalog, spec, true));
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

}  // namespace hallpass::config
