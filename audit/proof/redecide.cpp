#include "audit/proof/redecide.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "audit/record/deferred.hpp"
#include "audit/record/json_record.hpp"
#include "grants/advice.hpp"
#include "grants/judge.hpp"
#include "grants/terms/json.hpp"

namespace hallpass::audit {
namespace {

using Record = boost::json::object;

/// What a decision's record says. Its method and path point into the record.
struct Recorded {
  Destination destination;
  Via via;
  Address client;
  Instant decided_at;
  Reason reason;
  std::optional<HttpLine> http;
  Reason objection = Reason::allowed;
  Reason limits = Reason::allowed;
  Reason lookup = Reason::allowed;
  std::vector<Address> addresses;
  Machine machine;
  std::optional<Opening> opening;
  Reading reading{.has_arguments = false};
  std::optional<Reason> approval;
  bool model_api = false;

  Evidence evidence() const {
    return {.destination = destination,
            .via = via,
            .client = client,
            .http = http,
            .now = decided_at,
            .objection = objection,
            .model_api = model_api,
            .reading = &reading,
            .approval = approval,
            .limits = limits,
            .lookup = Lookup{lookup, addresses, &machine},
            .opening = opening ? &*opening : nullptr};
  }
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

bool parse_finding(const Record& facts, std::string_view key, Reason& into) {
  const auto reason = facts.contains(key) ? parse_reason(text_field(facts, key)) : Reason::allowed;
  into = reason.value_or(into);
  return reason.has_value();
}

bool parse_protocols(const boost::json::array& names, Protocols& into) {
  for (const boost::json::value& name : names) {
    if (!name.is_string()) return false;
    const auto* found = std::ranges::find(protocol_names, std::string_view(name.get_string()));
    if (found == protocol_names.end()) return false;
    into.set(static_cast<std::size_t>(found - protocol_names.begin()));
  }
  return true;
}

bool parse_reading(const Record& record, const Record& facts, Reading& into) {
  for (const boost::json::value& item : array_field(record, "actions")) {
    std::optional<Action> action = item.is_string() ? action_of(item.get_string()) : std::nullopt;
    if (!action) return false;
    into.actions.push_back(std::move(*action));
  }
  const Record& conditions = object_field(facts, "conditions");
  for (const auto& entry : conditions) into.conditions.emplace(entry.key(), text_field(conditions, entry.key()));
  return parse_protocols(array_field(facts, "read"), into.tried) &&
         parse_protocols(array_field(facts, "unreadable"), into.unreadable);
}

/// Version 0.1.0 wrote neither `objection` nor `lookup`, so such a finding shows only in the record's reason.
/// Later records have the fact, and this list never grows.
bool implies_objection(const Recorded& recorded, const Record& record) {
  const Reason reason = recorded.reason;
  const bool stood_for_no_name =
      recorded.via == Via::gateway && reason == Reason::address_blocked && array_field(record, "addresses").empty();
  return stood_for_no_name || object_field(record, "facts").contains("claimed_host") ||
         reason == Reason::host_mismatch || reason == Reason::secret_in_request || info(reason).verdict == "error";
}

std::optional<Recorded> parse_decision(const Record& record) {
  const auto host = Host::parse(text_field(record, "host"));
  const std::uint64_t port = number_field(record, "port").value_or(0);
  const auto client = Endpoint::parse(text_field(record, "client"));
  const auto decided_at = parse_instant(text_field(record, "decided_at"));
  const auto reason = parse_reason(text_field(record, "reason"));
  const auto via = parse_via(text_field(record, "via"));
  if (!host || !via || !client || !decided_at || !reason) return std::nullopt;
  if ((port == 0) != (via == Via::dns) || port > 65535) return std::nullopt;
  if (info(*reason).verdict != text_field(record, "verdict")) return std::nullopt;

  Recorded recorded{{*host, static_cast<std::uint16_t>(port)}, *via, client->address, *decided_at, *reason};
  const std::string_view method = text_field(record, "method");
  const std::string_view path = text_field(record, "path");
  if ((via == Via::http || via == Via::inspect || !path.empty()) && !method.empty() && method != "CONNECT") {
    recorded.http = HttpLine{method, path};
  }
  const Record& facts = object_field(record, "facts");
  if (!parse_list(array_field(record, "addresses"), recorded.addresses) ||
      !parse_list(array_field(facts, "own_addresses"), recorded.machine.addresses) ||
      !parse_list(array_field(facts, "listeners"), recorded.machine.listeners) ||
      !parse_finding(facts, "objection", recorded.objection) ||
      (!is_deferred(record) && !parse_finding(facts, "lookup", recorded.lookup))) {
    return std::nullopt;
  }
  if (!parse_reading(record, facts, recorded.reading)) return std::nullopt;
  if (facts.contains("approval") && !parse_finding(facts, "approval", recorded.approval.emplace())) return std::nullopt;
  recorded.model_api = is_true(facts, "model_api");
  if (facts.contains("limit")) recorded.limits = *reason;
  if (!facts.contains("objection") && !facts.contains("lookup") && implies_objection(recorded, record)) {
    recorded.objection = *reason;
  }
  if (const auto& literal = host->address()) recorded.addresses = {*literal};
  // An opening is recorded only if it is refused. An allow always has to pass the guard.
  if (facts.contains("tls") && *reason != Reason::allowed) {
    const auto server_name = Host::parse(text_field(facts, "sni"));
    recorded.opening = Opening{.tls = is_true(facts, "tls"),
                               .server_name = server_name ? std::optional(*server_name) : std::nullopt,
                               .unreadable = is_true(facts, "sni_unreadable"),
                               .not_http = !is_true(facts, "tls")};
    recorded.addresses.clear();  // They are the tunnel's, whose own decision guarded them.
  }
  return recorded;
}

/// Whether a tunnel to its destination is allowed only with each request inside decided.
bool is_inspected(const Policy& policy, Chain chain, const Recorded& recorded) {
  const Evidence tunnel{.destination = recorded.destination, .client = recorded.client, .now = recorded.decided_at};
  return judge(policy, chain, tunnel).decision.inspect;
}

struct Redecided {
  std::optional<Reason> reason;  ///< Unset if it needs an approval that the record lacks.
  bool lacks_reading = false;    ///< The reason may be owed to a reader or a condition that was not tried.
};

Redecided decide_recorded(const Policy& policy, Chain chain, const Recorded& recorded) {
  Evidence evidence = recorded.evidence();
  Verdict verdict = judge(policy, chain, evidence);
  Redecided result;
  if (verdict.needs == Need::reading) {
    Reading unread = recorded.reading;
    unread.unreadable |= ~unread.tried;
    unread.tried.set();
    evidence.reading = &unread;
    verdict = judge(policy, chain, evidence);
    evidence.reading = &recorded.reading;
    result.lacks_reading = verdict.decision.reason == Reason::action_unreadable;
  }
  if (verdict.needs != Need::approval) result.reason = verdict.decision.reason;
  for (const auto& [text, letters] : conditions_met(policy, chain, evidence.request())) {
    result.lacks_reading = result.lacks_reading || !recorded.reading.conditions.contains(text);
  }
  return result;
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
  return !text_field(decision, "grant").empty() && !text_field(decision, "host").empty() &&
         text_field(decision, "reason") != name(Reason::store_unavailable);
}

Result<std::optional<Reason>> decide_again(const Record& decision, const Grounds& grounds, const Policy* against,
                                           Chain reissued) {
  const auto recorded = parse_decision(decision);
  if (!recorded) return std::unexpected("one of its fields is missing or malformed");
  const auto* policy = grounds.empty() ? nullptr : std::get_if<RecordedPolicy>(grounds.front().get());
  if (policy == nullptr || policy->digest != text_field(decision, "policy")) {
    return std::unexpected("its basis lacks the policy that it names");
  }
  const auto chain = chain_of(decision, grounds);
  if (!chain) return std::unexpected(chain.error());
  const Record& facts = object_field(decision, "facts");
  if (is_true(facts, "masked") && decide_recorded(policy->policy, *chain, *recorded).reason != recorded->reason) {
    return std::nullopt;
  }
  // A lockdown is the operator's act of that moment, and no part of a configuration.
  std::optional<Policy> other;
  if (against != nullptr && against->lockdown != policy->policy.lockdown) {
    against = &other.emplace(*against);
    other->lockdown = policy->policy.lockdown;
  }
  const Policy& applied = against != nullptr ? *against : policy->policy;
  const Chain holders = reissued.empty() ? Chain(*chain) : reissued;
  const auto [reason, lacks_reading] = decide_recorded(applied, holders, *recorded);
  if (reason == recorded->reason) return reason;
  if (is_true(facts, "actions_altered")) return std::nullopt;
  if (recorded->http && is_true(facts, "line_altered") && is_inspected(applied, holders, *recorded))
    return std::nullopt;
  // Under the rules of its own time, a record has all that they need.
  if ((against != nullptr || !reissued.empty()) && (!reason || lacks_reading)) return std::nullopt;
  if (!reason) return std::unexpected("its rules ask for an approval, and it has none");
  return reason;
}

}  // namespace hallpass::audit
