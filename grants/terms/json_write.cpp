#include <boost/json/serialize.hpp>

#include "base/sha256.hpp"
#include "base/text/encodings.hpp"
#include "base/text/json_fields.hpp"
#include "grants/terms/fields.hpp"
#include "grants/terms/json.hpp"

namespace hallpass {
namespace {

namespace json = boost::json;

json::array rule_texts(const RuleSet& rules) {
  json::array out;
  for (const TimedRule& timed : rules.rules()) out.emplace_back(timed.rule.text());
  return out;
}

json::array timed_rules(const RuleSet& rules) {
  json::array out;
  for (const TimedRule& timed : rules.rules()) {
    json::object entry;
    entry["rule"] = timed.rule.text();
    if (timed.expires_at != never) entry["expires_at"] = format_instant(timed.expires_at);
    if (timed.max_uses > 0) entry["max_uses"] = timed.max_uses;
    out.emplace_back(std::move(entry));
  }
  return out;
}

json::object limits_object(const Limits& limits) {
  json::object out;
  for (const LimitField& limit : limit_fields()) {
    if (limit.stored == Stored::always || limits.*limit.held > 0) out[limit.key] = limits.*limit.held;
  }
  return out;
}

json::value level_value(const field::Level& kind, unsigned level) {
  if (kind.form == field::Level::Form::flag) return level != 0;
  if (kind.form == field::Level::Form::word) return json::value(kind.words[level]);
  return level;
}

// A member is written by its type.
json::value written(std::string_view text) { return json::value(text); }
json::value written(Instant instant) { return written(format_instant(instant)); }
json::value written(GrantState state) { return written(name(state)); }
json::value written(const std::optional<Duration>& span) { return text_or_null(span ? format_duration(*span) : ""); }
json::value written(const std::optional<Address>& address) { return text_or_null(address ? address->text() : ""); }
json::value written(const std::vector<std::string>& texts) { return json::array(texts.begin(), texts.end()); }

json::value written(const std::map<std::string, std::string>& labels) {
  json::object out;
  for (const auto& [key, value] : labels) out[key] = value;
  return out;
}

json::value written(const std::vector<Network>& networks) {
  json::array out;
  for (const Network& network : networks) out.emplace_back(network.text());
  return out;
}

json::array rule_specs(const std::vector<RuleSpec>& rules) {
  json::array out;
  for (const RuleSpec& rule : rules) {
    if (!rule.ttl && rule.max_uses == 0) {
      out.emplace_back(rule.text);
      continue;
    }
    json::object entry;
    entry["rule"] = rule.text;
    if (rule.ttl) entry["ttl"] = format_duration(*rule.ttl);
    if (rule.max_uses > 0) entry["max_uses"] = rule.max_uses;
    out.emplace_back(std::move(entry));
  }
  return out;
}

struct HeldJson {
  const Grant& grant;

  json::value operator()(const auto& kind) const { return written(grant.*kind.held); }
  json::value operator()(const field::Lifetime& /*kind*/) const { return nullptr; }
  json::value operator()(const field::Allowances& kind) const { return timed_rules(grant.*kind.held); }
  json::value operator()(const field::Restrictions& kind) const { return rule_texts(grant.*kind.held); }
  json::value operator()(const field::AllLimits& /*kind*/) const { return limits_object(grant.limits); }
  json::value operator()(const field::Level& kind) const { return level_value(kind, kind.held(grant)); }
};

/// Null for what the request leaves out.
struct AskedJson {
  const GrantSpec& spec;

  template <class T>
  json::value operator()(const field::Fact<T>& /*kind*/) const {
    return nullptr;
  }
  json::value operator()(const auto& kind) const {
    return spec.*kind.asked == std::remove_cvref_t<decltype(spec.*kind.asked)>() ? nullptr : written(spec.*kind.asked);
  }
  json::value operator()(const field::Allowances& kind) const { return rule_specs(spec.*kind.asked); }
  json::value operator()(const field::AllLimits& /*kind*/) const {
    json::object limits;
    for (const LimitField& limit : limit_fields()) {
      if (const auto& asked = spec.*limit.asked) limits[limit.key] = *asked;
    }
    return limits.empty() ? nullptr : json::value(std::move(limits));
  }
  json::value operator()(const field::Level& kind) const {
    const auto level = kind.asked(spec);
    return level ? level_value(kind, *level) : nullptr;
  }
};

}  // namespace

json::object to_json(const Grant& grant) {
  static const Grant unset{};
  json::object out(grant_fields().size());
  for (const GrantField& field : grant_fields()) {
    if (field.stored == Stored::always || !same_field(field, grant, unset)) {
      out.emplace(field.key, std::visit(HeldJson{grant}, field.kind));
    } else if (field.stored == Stored::or_null) {
      out.emplace(field.key, nullptr);
    }
  }
  return out;
}

json::object to_json(const Policy& policy) {
  json::array internal;
  for (const InternalEntry& entry : policy.internal) {
    json::object item;
    if (entry.hosts) item["hosts"] = rule_texts(*entry.hosts);
    item["networks"] = written(entry.networks);
    internal.emplace_back(std::move(item));
  }
  json::object out;
  out["max_ttl"] = format_duration(policy.max_ttl);
  out["default_limits"] = limits_object(policy.default_limits);
  if (policy.ceiling) out["ceiling"] = rule_texts(*policy.ceiling);
  out["deny"] = rule_texts(policy.deny);
  out["internal"] = std::move(internal);
  if (policy.lockdown) out["lockdown"] = true;
  if (policy.inspect) out["inspect"] = true;
  if (!policy.secret_hosts.empty()) {
    json::object& secrets = out["secret_hosts"].emplace_object();
    for (const auto& [secret, hosts] : policy.secret_hosts) secrets[secret] = rule_texts(hosts);
  }
  return out;
}

std::string policy_digest(const Policy& policy) { return "sha256:" + to_hex(sha256(json::serialize(to_json(policy)))); }

json::object to_json(const GrantSpec& spec) {
  json::object out;
  out["task"] = spec.task;
  for (const GrantField* field : asked_fields()) {
    json::value value = std::visit(AskedJson{spec}, field->kind);
    if (!value.is_null()) out[field->key] = std::move(value);
  }
  return out;
}

}  // namespace hallpass
