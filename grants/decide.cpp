#include "grants/decide.hpp"

#include <algorithm>

#include "grants/hearing.hpp"
#include "grants/rules/address_class.hpp"

namespace hallpass {
namespace {

/// Asks the policy's deny list, then each grant's.
template <class Target>
const Rule* find_denial(const Policy& policy, Chain chain, const Target& target, std::uint16_t port) {
  const TimedRule* found = policy.deny.find(target, port).rule;
  for (const Grant* grant : chain) {
    if (found == nullptr) found = grant->deny.find(target, port).rule;
  }
  return found == nullptr ? nullptr : &found->rule;
}

/// A NAT64 address is denied as itself and as the IPv4 address that it leads to.
const Rule* denial_of(const Policy& policy, Chain chain, const Address& address, std::uint16_t port) {
  if (const Rule* rule = find_denial(policy, chain, address, port)) return rule;
  const Address effective = effective_address(address);
  return effective == address.unmapped() ? nullptr : find_denial(policy, chain, effective, port);
}

/// What no allow rule overrides: metadata and the deny rules.
Decision screen(const Policy& policy, Chain chain, const Host& host, std::uint16_t port) {
  if (is_metadata(host)) return {.reason = Reason::metadata_blocked};
  const auto& address = host.address();
  const Rule* rule = address ? denial_of(policy, chain, *address, port) : find_denial(policy, chain, host, port);
  return {.reason = rule == nullptr ? Reason::allowed : Reason::denied_by_rule, .rule = rule};
}

/// Whether `test` holds for the policy's deny list or a grant's.
template <class Test>
bool any_deny_list(const Policy& policy, Chain chain, const Test& test) {
  return test(policy.deny) || std::ranges::any_of(chain, [&](const Grant* grant) { return test(grant->deny); });
}

bool has_http_denials(const Policy& policy, Chain chain) {
  return any_deny_list(policy, chain, [](const RuleSet& deny) { return deny.has_http(); });
}

/// The deny rules with methods or a path. An allow has `inspect` set if one of them concerns a tunnel.
Decision screen_http(const Policy& policy, Chain chain, const Request& request) {
  Decision decision{.reason = Reason::allowed};
  const std::uint16_t port = request.destination.port;
  const auto denies = [&](const RuleSet& deny, const Host& host) {
    const TimedRule* found = deny.find_http(host, port).rule;
    if (found == nullptr) return false;
    if (policy.inspect && !request.http) {
      decision.inspect = true;
      return false;
    }
    if (policy.inspect && request.http) {
      const HttpMatch match = deny.find_http(host, port, *request.http);
      found = match.rule;
      if (match.unsafe_path) decision = {.reason = Reason::path_not_allowed};
    }
    if (found != nullptr) decision = {.reason = Reason::denied_by_rule, .rule = &found->rule};
    return !decision.allowed();
  };
  const std::optional<Host> behind = translated(request.destination.host);
  any_deny_list(policy, chain, [&](const RuleSet& deny) {
    return denies(deny, request.destination.host) || (behind && denies(deny, *behind));
  });
  return decision;
}

/// A deny rule with methods or a path for `host`, which the request reaches under another name or address. Its requests
/// were not held against that rule, so it denies them all. A rule for `*` has met the request's own host already.
const Rule* denial_of_alias(const Policy& policy, Chain chain, const Host& host, std::uint16_t port) {
  const std::optional<Host> behind = translated(host);
  const TimedRule* found = nullptr;
  any_deny_list(policy, chain, [&](const RuleSet& deny) {
    found = deny.find_http_specific(host, port);
    if (found == nullptr && behind) found = deny.find_http_specific(*behind, port);
    return found != nullptr;
  });
  return found == nullptr ? nullptr : &found->rule;
}

const Rule* denial_of_answer(const Policy& policy, Chain chain, const Destination& destination, const Address& answer) {
  const Rule* rule = denial_of(policy, chain, answer, destination.port);
  if (rule != nullptr || destination.host.address() || !has_http_denials(policy, chain)) return rule;
  return denial_of_alias(policy, chain, Host::of(answer), destination.port);
}

bool is_host_of_secret(const Policy& policy, const Grant& grant, const Destination& destination) {
  return policy.inspect && std::ranges::any_of(grant.secrets, [&](const std::string& secret) {
           const auto hosts = policy.secret_hosts.find(secret);
           return hosts != policy.secret_hosts.end() &&
                  hosts->second.find(destination.host, destination.port).rule != nullptr;
         });
}

/// The longest-lived rule of a list for `host`, on whatever port.
const TimedRule* rule_for_name(const Policy& policy, const RuleSet& allow, const Host& host) {
  const TimedRule* whole = allow.find(host, 0).host;
  const TimedRule* http = policy.inspect ? allow.find_http(host, 0).host : nullptr;
  return end_of(http) > end_of(whole) ? http : whole;
}

/// Until when a grant has a way for a request to `host` to go on.
Instant may_pass_until(const Policy& policy, const Grant& grant, const Host& host) {
  if (grant.unlisted != Unlisted::deny || rule_for_name(policy, grant.ask, host) != nullptr) return never;
  return end_of(rule_for_name(policy, grant.allow, host));
}

/// An ask rule for the server name of a tunnel to an address, whose requests nobody would be asked about.
const TimedRule* ask_of_alias(Chain chain, const Destination& destination, const Host& alias) {
  for (const Grant* grant : chain) {
    if (grant->ask.find(destination.host, destination.port).rule != nullptr) continue;
    if (const TimedRule* rule = grant->ask.find(alias, destination.port).rule) return rule;
    if (const TimedRule* rule = grant->ask.find_http_specific(alias, destination.port)) return rule;
  }
  return nullptr;
}

bool any_holds(const std::vector<Network>& networks, const Address& address) {
  return std::ranges::any_of(networks, [&](const Network& network) { return network.contains(address); });
}

template <class T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

bool is_opened(const Policy& policy, const Destination& destination, const Address& effective) {
  return std::ranges::any_of(policy.internal, [&](const InternalEntry& entry) {
    return any_holds(entry.networks, effective) &&
           (!entry.hosts || entry.hosts->find(destination.host, destination.port).rule != nullptr);
  });
}

/// Whether the address is closed for being what it is. Notes in `relied_on` whatever of the machine closed it.
bool is_blocked(const Policy& policy, const Destination& destination, const Address& effective, AddressClass kind,
                const Machine& machine, Machine& relied_on) {
  const bool is_public = kind == AddressClass::public_unicast;
  if (!is_public && (!can_be_opened(kind) || !is_opened(policy, destination, effective))) return true;

  const auto own = std::ranges::find(machine.addresses, effective, effective_address);
  const bool is_own = own != machine.addresses.end();
  if (is_public && is_own && !is_opened(policy, destination, effective)) {
    add_once(relied_on.addresses, *own);
    return true;
  }
  for (const Endpoint& listener : machine.listeners) {
    if (listener.port != destination.port) continue;
    const Address bound = effective_address(listener.address);
    const bool by_wildcard = bound.is_unspecified() && (is_own || kind == AddressClass::loopback);
    if (!by_wildcard && bound != effective) continue;
    add_once(relied_on.listeners, listener);
    if (by_wildcard && is_own) add_once(relied_on.addresses, *own);
    return true;
  }
  return false;
}

}  // namespace

Reason check_standing(Chain chain, const Address& client, Instant now) {
  for (const Grant* grant : chain) {
    switch (grant->state_at(now)) {
      case GrantState::active:
        break;
      case GrantState::expired:
        return Reason::grant_expired;
      case GrantState::revoked:
        return Reason::grant_revoked;
      case GrantState::suspended:
        return Reason::grant_suspended;
    }
  }
  for (const Grant* grant : chain) {
    if (!grant->sources.empty() && !any_holds(grant->sources, client.unmapped())) return Reason::source_not_allowed;
  }
  return Reason::allowed;
}

Decision decide(const Policy& policy, Chain chain, const Request& request, Instant now) {
  const auto& [host, port] = request.destination;
  if (const Reason standing = check_standing(chain, request.client, now); standing != Reason::allowed) {
    return {.reason = standing};
  }
  if (policy.lockdown) return {.reason = Reason::lockdown};
  if (const Decision screened = screen(policy, chain, host, port); !screened.allowed()) return screened;

  bool inspect = !request.http && is_host_of_secret(policy, *chain.front(), request.destination);
  if (has_http_denials(policy, chain)) {
    const Decision screened = screen_http(policy, chain, request);
    if (!screened.allowed()) return screened;
    inspect = inspect || screened.inspect;
  }
  Decision decision = Hearing(policy, chain, request, now, inspect).decision();
  if (!decision.allowed()) return decision;
  for (const Grant* grant : chain) decision.until = std::min(decision.until, grant->expires_at);
  return decision;
}

Decision decide_name(const Policy& policy, Chain chain, const Host& host, const Address& client, Instant now) {
  if (const Reason standing = check_standing(chain, client, now); standing != Reason::allowed) {
    return {.reason = standing};
  }
  if (policy.lockdown) return {.reason = Reason::lockdown};
  if (is_metadata(host)) return {.reason = Reason::metadata_blocked};
  const TimedRule* denial = nullptr;
  any_deny_list(policy, chain, [&](const RuleSet& deny) {
    denial = deny.find_on_every_port(host, !policy.inspect);
    return denial != nullptr;
  });
  if (denial != nullptr) return {.reason = Reason::denied_by_rule, .rule = &denial->rule};

  const TimedRule* own = rule_for_name(policy, chain.front()->allow, host);
  Instant until = std::min(may_pass_until(policy, *chain.front(), host), chain.front()->expires_at);
  if (until <= now && own == nullptr) return {.reason = Reason::host_not_allowed};
  if (until <= now) return {.reason = Reason::rule_expired, .rule = &own->rule};
  for (const Grant* ancestor : chain.subspan(1)) {
    until = std::min({until, ancestor->expires_at, may_pass_until(policy, *ancestor, host)});
  }
  if (until <= now) return {.reason = Reason::exceeds_parent};
  if (policy.ceiling) until = std::min(until, end_of(rule_for_name(policy, *policy.ceiling, host)));
  if (until <= now) return {.reason = Reason::exceeds_policy};
  return {.reason = Reason::allowed, .rule = is_live(own, now) ? &own->rule : nullptr, .until = until};
}

Guarded guard(const Policy& policy, Chain chain, const Destination& destination, std::span<const Address> answers,
              const Machine& machine) {
  Guarded guarded;
  bool saw_metadata = false;
  const Rule* first_denial = nullptr;
  for (const Address& answer : answers) {
    const Address effective = effective_address(answer);
    const AddressClass kind = classify(effective);
    if (kind == AddressClass::metadata) {
      saw_metadata = true;
    } else if (const Rule* denial = denial_of_answer(policy, chain, destination, answer)) {
      if (first_denial == nullptr) first_denial = denial;
    } else if (!is_blocked(policy, destination, effective, kind, machine, guarded.relied_on)) {
      add_once(guarded.passed, answer.unmapped());
    }
  }
  if (!guarded.passed.empty()) {
    guarded.reason = Reason::allowed;
  } else if (saw_metadata) {
    guarded.reason = Reason::metadata_blocked;
  } else if (first_denial != nullptr) {
    guarded.reason = Reason::denied_by_rule;
    guarded.rule = first_denial;
  }
  return guarded;
}

Decision judge_opening(const Policy& policy, Chain chain, const Destination& destination, const Opening& opening) {
  if (!opening.tls) return {.reason = destination.port == https_port ? Reason::protocol_mismatch : Reason::allowed};
  if (opening.unreadable) return {.reason = Reason::sni_mismatch};
  const auto& literal = destination.host.address();
  if (!literal) {
    // Another name would reach another tenant of the same CDN.
    return {.reason = opening.server_name == destination.host ? Reason::allowed : Reason::sni_mismatch};
  }
  if (!opening.server_name) return {.reason = Reason::allowed};
  if (const auto& named = opening.server_name->address()) {
    // RFC 6066 section 3 forbids an address here, but some clients send the one that they dial.
    return {.reason = named->unmapped() == literal->unmapped() ? Reason::allowed : Reason::sni_mismatch};
  }
  if (const Rule* rule = denial_of_alias(policy, chain, *opening.server_name, destination.port)) {
    return {.reason = Reason::denied_by_rule, .rule = rule};
  }
  if (const TimedRule* asking = ask_of_alias(chain, destination, *opening.server_name)) {
    return {.reason = Reason::denied_by_rule, .rule = &asking->rule};
  }
  return screen(policy, chain, *opening.server_name, destination.port);
}

}  // namespace hallpass
