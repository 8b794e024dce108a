#include <algorithm>
#include <limits>
#include <stdexcept>

#include "base/text/lexical.hpp"
#include "grants/terms/json.hpp"

namespace hallpass {
namespace {

namespace json = boost::json;
using lexical::quote;
using Keys = std::initializer_list<std::string_view>;

/// Carries the first fault to `reading`; it never leaves this file.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A JSON value and the path to it, which every message starts with.
class Field {
 public:
  Field(const json::value& value, std::string path) : value_(&value), path_(std::move(path)) {}

  [[noreturn]] void fail(const std::string& why) const { throw Malformed(path_.empty() ? why : path_ + ": " + why); }

  template <class T>
  T unwrap(Result<T> result) const {
    if (!result) fail(result.error());
    return std::move(*result);
  }

  bool is_object() const { return value_->is_object(); }

  const json::object& object() const {
    if (!is_object()) fail("expected a JSON object");
    return value_->get_object();
  }

  std::optional<Field> find(std::string_view key) const {
    const json::value* member = object().if_contains(key);
    if (member == nullptr) return std::nullopt;
    return Field(*member, path_.empty() ? std::string(key) : path_ + "." + std::string(key));
  }

  Field at(std::string_view key) const {
    auto member = find(key);
    if (!member) fail(quote(key) + " is required");
    return std::move(*member);
  }

  void allow_only(Keys keys) const {
    for (const auto& member : object()) {
      const std::string_view key = member.key();
      if (std::ranges::find(keys, key) != keys.end()) continue;
      std::string known;
      for (const std::string_view other : keys) known.append(known.empty() ? "" : ", ").append(other);
      fail("unknown field " + quote(key) + ": the fields are " + known);
    }
  }

  template <class Read>
  auto list(const Read& read) const {
    if (!value_->is_array()) fail("expected a list");
    std::vector<decltype(read(*this))> out;
    out.reserve(value_->get_array().size());
    for (const json::value& item : value_->get_array()) {
      out.push_back(read(Field(item, path_ + "[" + std::to_string(out.size()) + "]")));
    }
    return out;
  }

  std::string string() const {
    if (!value_->is_string()) fail("expected a string");
    return {value_->get_string().data(), value_->get_string().size()};
  }

  std::string string_or_null() const { return value_->is_null() ? std::string() : string(); }

  template <class T = std::uint64_t>
  T number() const {
    const bool whole = value_->is_uint64() || (value_->is_int64() && value_->get_int64() >= 0);
    if (!whole) fail("expected a whole number, 0 or more");
    const auto number = value_->to_number<std::uint64_t>();
    if (number > std::numeric_limits<T>::max()) fail("the number is too large");
    return static_cast<T>(number);
  }

  bool flag() const {
    if (!value_->is_bool()) fail("expected true or false");
    return value_->get_bool();
  }

  std::uint64_t size() const { return value_->is_string() ? unwrap(parse_size(string())) : number(); }

  Address address() const {
    const auto parsed = Address::parse(string());
    if (!parsed) fail("expected one IP address, as in \"10.200.0.5\"");
    return *parsed;
  }

  Duration duration() const {
    if (!value_->is_string()) fail("expected a duration with a unit, as in \"15m\"");
    return unwrap(parse_duration(string()));
  }

  Instant instant() const {
    const auto parsed = parse_instant(string());
    if (!parsed) fail("expected a time in RFC 3339 form");
    return *parsed;
  }

  Rule rule(ListKind kind) const { return unwrap(Rule::parse(string(), kind)); }

 private:
  const json::value* value_;
  std::string path_;
};

template <class T>
Result<T> reading(T (*read)(const Field&), const json::value& value, std::string path = {}) {
  try {
    return read(Field(value, std::move(path)));
  } catch (const Malformed& fault) {
    return std::unexpected(fault.what());
  }
}

std::vector<Network> read_networks(const Field& field) {
  return field.list([](const Field& item) { return item.unwrap(Network::parse(item.string())); });
}

std::vector<std::string> read_strings(const Field& field) {
  return field.list([](const Field& item) { return item.string(); });
}

RuleSet read_rules(const Field& field, ListKind kind) {
  return RuleSet(field.list([kind](const Field& item) { return TimedRule{item.rule(kind)}; }));
}

std::map<std::string, std::string> read_labels(const Field& field) {
  std::map<std::string, std::string> labels;
  for (const auto& member : field.object()) {
    const std::string_view key = member.key();
    labels.emplace(key, Field(member.value(), "label " + quote(key)).string());
  }
  return labels;
}

/// `limits` is a Limits or a GrantSpec.
template <class Target>
void read_given_limits(const Field& field, Target& limits) {
  field.allow_only({"requests_per_second", "max_connections", "max_requests", "max_bytes_up", "max_bytes_down"});
  if (const auto rate = field.find("requests_per_second")) limits.requests_per_second = rate->number();
  if (const auto connections = field.find("max_connections")) limits.max_connections = connections->number();
  if (const auto requests = field.find("max_requests")) limits.max_requests = requests->number();
  if (const auto up = field.find("max_bytes_up")) limits.max_bytes_up = up->size();
  if (const auto down = field.find("max_bytes_down")) limits.max_bytes_down = down->size();
}

Limits read_limits(const Field& field) {
  Limits limits{.requests_per_second = field.at("requests_per_second").number(),
                .max_connections = field.at("max_connections").number()};
  read_given_limits(field, limits);
  return limits;
}

GrantState read_state(const Field& field) {
  using enum GrantState;
  for (const GrantState state : {active, expired, revoked, suspended}) {
    if (name(state) == field.string()) return state;
  }
  field.fail("unknown state " + quote(field.string()));
}

TimedRule read_timed_rule(const Field& field) {
  field.allow_only({"rule", "expires_at", "max_uses"});
  TimedRule timed{field.at("rule").rule(ListKind::allow)};
  if (const auto expires_at = field.find("expires_at")) timed.expires_at = expires_at->instant();
  if (const auto uses = field.find("max_uses")) timed.max_uses = uses->number();
  return timed;
}

// Other fields are passed over, so that an answer of the API, which adds some, reads as a grant too.
Grant read_grant(const Field& field) {
  Grant grant;
  grant.id = field.at("id").string();
  grant.task = field.at("task").string();
  grant.state = read_state(field.at("state"));
  grant.created_at = field.at("created_at").instant();
  grant.expires_at = field.at("expires_at").instant();
  if (const auto ended_at = field.find("ended_at")) grant.ended_at = ended_at->instant();
  grant.allow = RuleSet(field.at("allow").list(read_timed_rule));
  grant.deny = read_rules(field.at("deny"), ListKind::deny);
  grant.labels = read_labels(field.at("labels"));
  grant.sources = read_networks(field.at("sources"));
  grant.limits = read_limits(field.at("limits"));
  grant.parent = field.at("parent").string_or_null();
  grant.profile = field.at("profile").string_or_null();
  grant.issued_by = field.at("issued_by").string();
  grant.delegation_depth = field.at("delegation_depth").number<unsigned>();
  if (const auto address = field.find("sandbox_address")) grant.sandbox_address = address->address();
  if (const auto secrets = field.find("secrets")) grant.secrets = read_strings(*secrets);
  return grant;
}

InternalEntry read_internal_entry(const Field& field) {
  field.allow_only({"hosts", "networks"});
  InternalEntry entry;
  if (const auto hosts = field.find("hosts")) entry.hosts = read_rules(*hosts, ListKind::deny);
  entry.networks = read_networks(field.at("networks"));
  return entry;
}

Policy read_policy(const Field& field) {
  field.allow_only({"max_ttl", "default_limits", "ceiling", "deny", "internal", "lockdown", "inspect", "secret_hosts"});
  Policy policy;
  policy.max_ttl = field.at("max_ttl").duration();
  policy.default_limits = read_limits(field.at("default_limits"));
  if (const auto ceiling = field.find("ceiling")) policy.ceiling = read_rules(*ceiling, ListKind::allow);
  policy.deny = read_rules(field.at("deny"), ListKind::deny);
  policy.internal = field.at("internal").list(read_internal_entry);
  if (const auto lockdown = field.find("lockdown")) policy.lockdown = lockdown->flag();
  if (const auto inspect = field.find("inspect")) policy.inspect = inspect->flag();
  if (const auto secrets = field.find("secret_hosts")) {
    for (const auto& member : secrets->object()) {
      const std::string_view secret = member.key();
      policy.secret_hosts.emplace(secret, read_rules(secrets->at(secret), ListKind::deny));
    }
  }
  return policy;
}

RuleSpec read_rule_spec(const Field& field) {
  if (!field.is_object()) return {.text = field.string()};
  field.allow_only({"rule", "ttl", "max_uses"});
  RuleSpec spec{.text = field.at("rule").string()};
  if (const auto ttl = field.find("ttl")) spec.ttl = ttl->duration();
  if (const auto uses = field.find("max_uses")) spec.max_uses = uses->number();
  return spec;
}

std::vector<RuleSpec> read_rule_specs(const Field& field) { return field.list(read_rule_spec); }

GrantSpec read_spec(const Field& field) {
  field.allow_only({"task", "profile", "ttl", "allow", "deny", "sources", "labels", "limits", "delegation_depth",
                    "sandbox_address", "secrets"});
  GrantSpec spec;
  spec.task = field.at("task").string();
  if (const auto profile = field.find("profile")) spec.profile = profile->string();
  if (const auto ttl = field.find("ttl")) spec.ttl = ttl->duration();
  if (const auto allow = field.find("allow")) spec.allow = read_rule_specs(*allow);
  if (const auto deny = field.find("deny")) spec.deny = read_strings(*deny);
  if (const auto sources = field.find("sources")) spec.sources = read_networks(*sources);
  if (const auto labels = field.find("labels")) spec.labels = read_labels(*labels);
  if (const auto depth = field.find("delegation_depth")) spec.delegation_depth = depth->number<unsigned>();
  if (const auto limits = field.find("limits")) read_given_limits(*limits, spec);
  if (const auto address = field.find("sandbox_address")) spec.sandbox_address = address->address();
  if (const auto secrets = field.find("secrets")) spec.secrets = read_strings(*secrets);
  return spec;
}

}  // namespace

Result<Grant> grant_from_json(const json::value& json) { return reading(read_grant, json); }
Result<Policy> policy_from_json(const json::value& json) { return reading(read_policy, json); }
Result<GrantSpec> spec_from_json(const json::value& json) { return reading(read_spec, json); }
Result<std::vector<RuleSpec>> rule_specs_from_json(const json::value& json) {
  return reading(read_rule_specs, json, "allow");
}

}  // namespace hallpass
