#include "audit/proof/redecide.hpp"

#include <fmt/core.h>

#include "audit/record/json_record.hpp"
#include "grants/terms/json.hpp"

namespace hallpass::audit {
namespace {

using Record = boost::json::object;

struct Recorded {
  Request request;  ///< Its method and path point into the record.
  Instant decided_at;
  Reason reason;
  std::vector<Address> addresses;
  Machine machine;
  std::optional<Opening> opening;
  bool settled_outside = false;  ///< By a counter, a header or the network, after the name was allowed.
  bool is_name_query = false;
};

template <class T>
bool parse_list(const boost::json::array& texts, std::vector<T>& into) {
  for (const boost::json::value& text : texts) {
    const auto value = text.is_string() ? T::parse(text.get_string()) : std::nullopt;
    if (!value) return false;
    into.push_back(*value);
  }
  return true;
}

bool is_true(const Record& record, std::string_view key) {
  const boost::json::value* value = record.if_contains(key);
  return value != nullptr && value->is_bool() && value->get_bool();
}

std::optional<Recorded> parse_decision(const Record& record) {
  const auto host = Host::parse(text_field(record, "host"));
  const std::uint64_t port = number_field(record, "port").value_or(0);
  const auto client = Endpoint::parse(text_field(record, "client"));
  const auto decided_at = parse_instant(text_field(record, "decided_at"));
  const auto reason = parse_reason(text_field(record, "reason"));
  const std::string_view via = text_field(record, "via");
  if (!host || (port == 0) != (via == "dns") || port > 65535 || !client || !decided_at || !reason) return std::nullopt;
  if (info(*reason).verdict != text_field(record, "verdict")) return std::nullopt;

  Recorded recorded{{{*host, static_cast<std::uint16_t>(port)}, client->address}, *decided_at, *reason};
  recorded.is_name_query = via == "dns";
  const std::string_view method = text_field(record, "method");
  const std::string_view path = text_field(record, "path");
  if ((via == "http" || via == "inspect" || !path.empty()) && !method.empty() && method != "CONNECT") {
    recorded.request.http = HttpLine{method, path};
  }
  const Record& facts = object_field(record, "facts");
  if (!parse_list(array_field(record, "addresses"), recorded.addresses) ||
      !parse_list(array_field(facts, "own_addresses"), recorded.machine.addresses) ||
      !parse_list(array_field(facts, "listeners"), recorded.machine.listeners)) {
    return std::nullopt;
  }
  if (const auto& literal = host->address()) recorded.addresses = {*literal};
  if (facts.contains("tls")) {
    const auto server_name = Host::parse(text_field(facts, "sni"));
    recorded.opening = Opening{is_true(facts, "tls"), server_name ? std::optional(*server_name) : std::nullopt,
                               is_true(facts, "sni_unreadable")};
  }
  // No fact can stand for an allow: that always has to pass the guard.
  recorded.settled_outside =
      *reason != Reason::allowed && (facts.contains("limit") || facts.contains("claimed_host") ||
                                     *reason == Reason::host_mismatch || *reason == Reason::secret_in_request ||
                                     *reason == Reason::upstream_tls_failed || info(*reason).verdict == "error");
  // A synthetic address that stands for no name is refused before the guard, whatever the policy opens.
  if (via == "gateway" && *reason == Reason::address_blocked && array_field(record, "addresses").empty()) {
    recorded.settled_outside = true;
  }
  return recorded;
}

/// Whether a tunnel to its destination is allowed only with each request inside decided.
bool is_inspected(const Policy& policy, Chain chain, const Recorded& recorded) {
  return decide(policy, chain, {recorded.request.destination, recorded.request.client}, recorded.decided_at).inspect;
}

Reason decide_recorded(const Policy& policy, Chain chain, const Recorded& recorded) {
  const Destination& destination = recorded.request.destination;
  const Decision by_name = recorded.is_name_query ? decide_name(policy, chain, destination.host,
                                                                recorded.request.client, recorded.decided_at)
                                                  : decide(policy, chain, recorded.request, recorded.decided_at);
  if (!by_name.allowed()) return by_name.reason;
  if (recorded.settled_outside) return recorded.reason;
  // The addresses that a gateway answers with stand for the name, and are never dialled.
  if (recorded.is_name_query) return Reason::allowed;
  if (recorded.reason == Reason::protocol_mismatch && is_inspected(policy, chain, recorded)) return recorded.reason;
  if (recorded.opening && recorded.reason != Reason::allowed) {
    const bool was_not_http = !recorded.opening->tls && (destination.port == 80 || by_name.inspect) &&
                              recorded.reason == Reason::protocol_mismatch;
    return was_not_http ? recorded.reason : judge_opening(policy, chain, destination, *recorded.opening).reason;
  }
  // A name that was denied at the time was never looked up.
  if (recorded.addresses.empty()) return Reason::allowed;
  return guard(policy, chain, destination, recorded.addresses, recorded.machine).reason;
}

Result<std::vector<const Grant*>> chain_of(const Record& decision, const Grounds& grounds) {
  std::vector<const Grant*> chain;
  std::string_view expected = text_field(decision, "grant");
  for (const auto& ground : std::span(grounds).subspan(1)) {
    const Grant* grant = std::get_if<Grant>(ground.get());
    if (grant == nullptr || grant->id != expected) return std::unexpected("its basis holds a record outside its chain");
    chain.push_back(grant);
    expected = grant->parent;
  }
  if (chain.empty() || !expected.empty()) return std::unexpected(fmt::format("its basis lacks grant {}", expected));
  if (chain.front()->task != text_field(decision, "task")) return std::unexpected("its grant is of another task");
  return chain;
}

}  // namespace

Result<Ground> parse_ground(const Record& record) {
  const std::string_view type = text_field(record, "type");
  if (type == "policy") {
    auto policy = policy_from_json(object_field(record, "policy"));
    if (!policy) return std::unexpected(policy.error());
    return Ground(RecordedPolicy{std::move(*policy), std::string(text_field(record, "digest"))});
  }
  if (type != "grant") return std::unexpected("it is neither a policy nor a grant");
  auto grant = grant_from_json(object_field(record, "terms"));
  if (!grant) return std::unexpected(grant.error());
  return Ground(std::move(*grant));
}

bool is_decidable(const Record& decision) {
  // An allow is always held to account, whatever its record lacks.
  if (text_field(decision, "verdict") == "allow") return true;
  if (text_field(decision, "grant").empty() || text_field(decision, "host").empty()) return false;
  switch (parse_reason(text_field(decision, "reason")).value_or(Reason::allowed)) {
    case Reason::token_missing:
    case Reason::token_invalid:
    case Reason::bad_request:
    case Reason::request_timeout:
    case Reason::head_too_large:
    case Reason::audit_unavailable:
    case Reason::store_unavailable:
      return false;
    default:
      return true;
  }
}

Result<std::optional<Reason>> decide_again(const Record& decision, const Grounds& grounds, const Policy* against) {
  const auto recorded = parse_decision(decision);
  if (!recorded) return std::unexpected("one of its fields is missing or malformed");
  const auto* policy = grounds.empty() ? nullptr : std::get_if<RecordedPolicy>(grounds.front().get());
  if (policy == nullptr || policy->digest != text_field(decision, "policy")) {
    return std::unexpected("its basis lacks the policy that it names");
  }
  const auto chain = chain_of(decision, grounds);
  if (!chain) return std::unexpected(chain.error());
  const Record& facts = object_field(decision, "facts");
  if (is_true(facts, "masked") && decide_recorded(policy->policy, *chain, *recorded) != recorded->reason) {
    return std::nullopt;
  }
  // A lockdown is the operator's act of that moment, and no part of a configuration.
  std::optional<Policy> other;
  if (against != nullptr && against->lockdown != policy->policy.lockdown) {
    against = &other.emplace(*against);
    other->lockdown = policy->policy.lockdown;
  }
  const Policy& applied = against != nullptr ? *against : policy->policy;
  const Reason reason = decide_recorded(applied, *chain, *recorded);
  if (reason != recorded->reason && recorded->request.http && is_true(facts, "line_altered") &&
      is_inspected(applied, *chain, *recorded)) {
    return std::nullopt;
  }
  return reason;
}

}  // namespace hallpass::audit
