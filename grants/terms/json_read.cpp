#include <algorithm>
#include <functional>
#include <limits>
#include <stdexcept>

#include "base/text/lexical.hpp"
#include "grants/terms/fields.hpp"
#include "grants/terms/json.hpp"

namespace hallpass {
namespace {

namespace json = boost::json;
using lexical::quote;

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

  bool is_null() const { return value_->is_null(); }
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

  /// The member, unless `stored` lets it be absent and it is.
  std::optional<Field> stored_at(std::string_view key, Stored stored) const {
    if (stored == Stored::when_set) return find(key);
    if (stored == Stored::no) return std::nullopt;
    Field member = at(key);
    if (stored == Stored::or_null && member.is_null()) return std::nullopt;
    return member;
  }

  void allow_only(std::initializer_list<std::string_view> keys) const { allow_only(keys, std::identity()); }

  void allow_only(const auto& rows, auto key_of) const {
    for (const auto& member : object()) {
      const std::string_view key = member.key();
      if (std::ranges::find(rows, key, key_of) != rows.end()) continue;
      std::string known;
      for (const auto& row : rows) known.append(known.empty() ? "" : ", ").append(std::invoke(key_of, row));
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

RuleSet read_rules(const Field& field, ListKind kind) {
  return RuleSet(field.list([kind](const Field& item) { return TimedRule{item.rule(kind)}; }));
}

std::uint64_t read_limit(const Field& field, const LimitField& limit) {
  return limit.is_size ? field.size() : field.number();
}

Limits read_limits(const Field& field) {
  field.allow_only(limit_fields(), &LimitField::key);
  Limits limits;
  for (const LimitField& limit : limit_fields()) {
    if (const auto value = field.stored_at(limit.key, limit.stored)) limits.*limit.held = read_limit(*value, limit);
  }
  return limits;
}

unsigned read_level(const Field& field, const field::Level& kind) {
  if (kind.form == field::Level::Form::flag) return field.flag() ? 1 : 0;
  if (kind.form == field::Level::Form::word) return field.unwrap(kind.parse_word(field.string()));
  return field.number<unsigned>();
}

TimedRule read_timed_rule(const Field& field) {
  field.allow_only({"rule", "expires_at", "max_uses"});
  TimedRule timed{field.at("rule").rule(ListKind::allow)};
  if (const auto expires_at = field.find("expires_at")) timed.expires_at = expires_at->instant();
  if (const auto uses = field.find("max_uses")) timed.max_uses = uses->number();
  return timed;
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

// A member is read by its type.
void read_into(const Field& field, std::string& text) { text = field.string(); }
void read_into(const Field& field, Instant& instant) { instant = field.instant(); }
void read_into(const Field& field, std::optional<Duration>& span) { span = field.duration(); }
void read_into(const Field& field, std::vector<RuleSpec>& rules) { rules = read_rule_specs(field); }
void read_into(const Field& field, std::vector<std::string>& texts) { texts = field.list(std::mem_fn(&Field::string)); }

void read_into(const Field& field, std::vector<Network>& networks) {
  networks = field.list([](const Field& item) { return item.unwrap(Network::parse(item.string())); });
}

void read_into(const Field& field, std::optional<Address>& address) {
  address = Address::parse(field.string());
  if (!address) field.fail("expected one IP address, as in \"10.200.0.5\"");
}

void read_into(const Field& field, std::map<std::string, std::string>& labels) {
  for (const auto& member : field.object()) {
    const std::string_view key = member.key();
    labels.emplace(key, Field(member.value(), "label " + quote(key)).string());
  }
}

void read_into(const Field& field, GrantState& state) {
  const auto parsed = parse_grant_state(field.string());
  if (!parsed) field.fail("unknown state " + quote(field.string()));
  state = *parsed;
}

struct HeldReader {
  const Field& value;
  Grant& grant;

  void operator()(const auto& kind) const { read_into(value, grant.*kind.held); }
  void operator()(const field::Lifetime& /*kind*/) const {}
  void operator()(const field::Allowances& kind) const { grant.*kind.held = RuleSet(value.list(read_timed_rule)); }
  void operator()(const field::Restrictions& kind) const { grant.*kind.held = read_rules(value, ListKind::deny); }
  void operator()(const field::AllLimits& /*kind*/) const { grant.limits = read_limits(value); }
  void operator()(const field::Level& kind) const { kind.hold(grant, read_level(value, kind)); }
};

// Other fields are passed over, so that an answer of the API, which adds some, reads as a grant too.
Grant read_grant(const Field& object) {
  Grant grant;
  for (const GrantField& field : grant_fields()) {
    if (const auto value = object.stored_at(field.key, field.stored)) std::visit(HeldReader{*value, grant}, field.kind);
  }
  return grant;
}

InternalEntry read_internal_entry(const Field& field) {
  field.allow_only({"hosts", "networks"});
  InternalEntry entry;
  if (const auto hosts = field.find("hosts")) entry.hosts = read_rules(*hosts, ListKind::deny);
  read_into(field.at("networks"), entry.networks);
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

struct AskedReader {
  const Field& value;
  GrantSpec& spec;

  template <class T>
  void operator()(const field::Fact<T>& /*kind*/) const {}
  void operator()(const auto& kind) const { read_into(value, spec.*kind.asked); }
  void operator()(const field::AllLimits& /*kind*/) const {
    value.allow_only(limit_fields(), &LimitField::key);
    for (const LimitField& limit : limit_fields()) {
      if (const auto given = value.find(limit.key)) spec.*limit.asked = read_limit(*given, limit);
    }
  }
  void operator()(const field::Level& kind) const { kind.ask(spec, read_level(value, kind)); }
};

GrantSpec read_spec(const Field& object) {
  object.allow_only(asked_fields(), &GrantField::key);
  GrantSpec spec{.task = object.at("task").string()};
  for (const GrantField* field : asked_fields()) {
    if (const auto value = object.find(field->key)) std::visit(AskedReader{*value, spec}, field->kind);
  }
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
