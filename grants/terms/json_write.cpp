
#include <boost/json/serialize.hpp>

#include "base/sha256.hpp"
#include "base/text/encodings.hpp"
#include "base/text/json_fields.hpp"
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

json::array network_texts(const std::vector<Network>& networks) {
  json::array out;
  for (const Network& network : networks) out.emplace_back(network.text());
  return out;
}

json::object labels_object(const std::map<std::string, std::string>& labels) {
  json::object out;
  for (const auto& [key, value] : labels) out[key] = value;
  return out;
}

json::object limits_object(const Limits& limits) {
  json::object out;
  out["requests_per_second"] = limits.requests_per_second;
  out["max_connections"] = limits.max_connections;
  if (limits.max_requests > 0) out["max_requests"] = limits.max_requests;
  if (limits.max_bytes_up > 0) out["max_bytes_up"] = limits.max_bytes_up;
  if (limits.max_bytes_down > 0) out["max_bytes_down"] = limits.max_bytes_down;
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

}  // namespace

json::object to_json(const Grant& grant) {
  json::object out;
  out["id"] = grant.id;
  out["task"] = grant.task;
  out["state"] = name(grant.state);
  out["created_at"] = format_instant(grant.created_at);
  out["expires_at"] = format_instant(grant.expires_at);
  if (grant.ended_at != never) out["ended_at"] = format_instant(grant.ended_at);
  out["allow"] = timed_rules(grant.allow);
  out["deny"] = rule_texts(grant.deny);
  out["labels"] = labels_object(grant.labels);
  out["sources"] = network_texts(grant.sources);
  out["limits"] = limits_object(grant.limits);
  out["parent"] = text_or_null(grant.parent);
  out["profile"] = text_or_null(grant.profile);
  out["issued_by"] = grant.issued_by;
  out["delegation_depth"] = grant.delegation_depth;
  if (grant.sandbox_address) out["sandbox_address"] = grant.sandbox_address->text();
  if (!grant.secrets.empty()) out["secrets"] = json::array(grant.secrets.begin(), grant.secrets.end());
  return out;
}

json::object to_json(const Policy& policy) {
  json::array internal;
  for (const InternalEntry& entry : policy.internal) {
    json::object item;
    if (entry.hosts) item["hosts"] = rule_texts(*entry.hosts);
    item["networks"] = network_texts(entry.networks);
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
  json::object limits;
  if (spec.requests_per_second) limits["requests_per_second"] = *spec.requests_per_second;
  if (spec.max_connections) limits["max_connections"] = *spec.max_connections;
  if (spec.max_requests) limits["max_requests"] = *spec.max_requests;
  if (spec.max_bytes_up) limits["max_bytes_up"] = *spec.max_bytes_up;
  if (spec.max_bytes_down) limits["max_bytes_down"] = *spec.max_bytes_down;

  json::object out;
  out["task"] = spec.task;
  if (!spec.profile.empty()) out["profile"] = spec.profile;
  if (spec.ttl) out["ttl"] = format_duration(*spec.ttl);
  out["allow"] = rule_specs(spec.allow);
  if (!spec.deny.empty()) out["deny"] = json::array(spec.deny.begin(), spec.deny.end());
  if (!spec.sources.empty()) out["sources"] = network_texts(spec.sources);
  if (!spec.labels.empty()) out["labels"] = labels_object(spec.labels);
  if (!limits.empty()) out["limits"] = std::move(limits);
  if (spec.delegation_depth) out["delegation_depth"] = *spec.delegation_depth;
  if (spec.sandbox_address) out["sandbox_address"] = spec.sandbox_address->text();
  if (!spec.secrets.empty()) out["secrets"] = json::array(spec.secrets.begin(), spec.secrets.end());
  return out;
}

}  // namespace hallpass
