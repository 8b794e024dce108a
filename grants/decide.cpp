#include "grants/decide.hpp"

#include <algorithm>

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

/// The IPv4 address behind a NAT64 one.
std::optional<Host> translated(const Host& host) {
  const auto& address = host.address();
  if (!address || effective_address(*address) == address->unmapped()) return std::nullopt;
  return Host::of(effective_address(*address));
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

bool is_live(const TimedRule* rule, Instant now) { return rule != nullptr && now < rule->expires_at; }
Instant end_of(const TimedRule* rule) { return rule == nullptr ? Instant::min() : rule->expires_at; }

/// What one allow list has for a request.
struct Cover {
  RuleMatch whole;  ///< Among the rules without methods and paths.
  RuleMatch http;   ///< Among the others, by host and port alone.
  HttpMatch line;   ///< Among those, for the method and path. A tunnel is covered by any.

  Cover(const Policy& policy, const RuleSet& allow, const Request& request)
      : whole(allow.find(request.destination.host, request.destination.port)) {
    if (!policy.inspect || !allow.has_http()) return;
    const auto& [host, port] = request.destination;
    http = allow.find_http(host, port);
    line = request.http ? allow.find_http(host, port, *request.http) : HttpMatch{.rule = http.rule};
  }

  const TimedRule* rule() const { return end_of(line.rule) > end_of(whole.rule) ? line.rule : whole.rule; }
};

Decision refusal_for(const Cover& cover, Instant now) {
  if (const TimedRule* expired = cover.rule()) return {.reason = Reason::rule_expired, .rule = &expired->rule};
  if (is_live(cover.http.rule, now)) {
    const bool by_path = is_live(cover.line.method, now) && !is_live(cover.line.path, now);
    return {.reason = by_path ? Reason::path_not_allowed : Reason::method_not_allowed};
  }
  const bool knows_host = is_live(cover.whole.host, now) || is_live(cover.http.host, now);
  return {.reason = knows_host ? Reason::port_not_allowed : Reason::host_not_allowed};
}

/// Until when every list seen so far allows a request: at all, without methods and paths, and by tcp:// rules.
struct Allowance {
  Instant until = never;
  Instant whole_until = never;
  Instant raw_until = never;

  /// `beyond` is the reason if this list does not allow it.
  Reason narrow(const Cover& cover, Instant now, Reason beyond) {
    until = std::min(until, end_of(cover.rule()));
    whole_until = std::min(whole_until, end_of(cover.whole.rule));
    raw_until = std::min(raw_until, end_of(cover.whole.raw));
    if (now < until) return Reason::allowed;
    return cover.line.unsafe_path ? Reason::path_not_allowed : beyond;
  }
};

bool is_host_of_secret(const Policy& policy, const Grant& grant, const Destination& destination) {
  return policy.inspect && std::ranges::any_of(grant.secrets, [&](const std::string& secret) {
           const auto hosts = policy.secret_hosts.find(secret);
           return hosts != policy.secret_hosts.end() &&
                  hosts->second.find(destination.host, destination.port).rule != nullptr;
         });
}

/// The allow lists and the ceiling. `inspect`: a tunnel needs inspection whatever they say.
Decision apply_allow_lists(const Policy& policy, Chain chain, const Request& request, bool inspect, Instant now) {
  const Cover own(policy, chain.front()->allow, request);
  Allowance allowance;
  if (allowance.narrow(own, now, Reason::host_not_allowed) != Reason::allowed) return refusal_for(own, now);
  for (const Grant* ancestor : chain.subspan(1)) {
    const Reason reason = allowance.narrow({policy, ancestor->allow, request}, now, Reason::exceeds_parent);
    if (reason != Reason::allowed) return {.reason = reason};
  }
  if (policy.ceiling) {
    const Reason reason = allowance.narrow({policy, *policy.ceiling, request}, now, Reason::exceeds_policy);
    if (reason != Reason::allowed) return {.reason = reason};
  }
  if (request.http || inspect || allowance.whole_until <= now) {
    return {.reason = Reason::allowed, .rule = &own.rule()->rule, .until = allowance.until, .inspect = !request.http};
  }
  if (now < allowance.raw_until) {
    return {.reason = Reason::allowed, .rule = &own.whole.raw->rule, .raw = true, .until = allowance.raw_until};
  }
  return {.reason = Reason::allowed, .rule = &own.whole.rule->rule, .until = allowance.whole_until};
}

/// The longest-lived rule of an allow list for `host`, on whatever port.
const TimedRule* rule_for_name(const Policy& policy, const RuleSet& allow, const Host& host) {
  const TimedRule* whole = allow.find(host, 0).host;
  const TimedRule* http = policy.inspect ? allow.find_http(host, 0).host : nullptr;
  return end_of(http) > end_of(whole) ? http : whole;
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
  Decision decision = apply_allow_lists(policy, chain, request, inspect, now);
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
  if (own == nullptr) return {.reason = Reason::host_not_allowed};
  if (!is_live(own, now)) return {.reason = Reason::rule_expired, .rule = &own->rule};
  Instant until = std::min(own->expires_at, chain.front()->expires_at);
  for (const Grant* ancestor : chain.subspan(1)) {
    until = std::min({until, ancestor->expires_at, end_of(rule_for_name(policy, ancestor->allow, host))});
  }
  if (until <= now) return {.reason = Reason::exceeds_parent};
  if (policy.ceiling) until = std::min(until, end_of(rule_for_name(policy, *policy.ceiling, host)));
  if (until <= now) return {.reason = Reason::exceeds_policy};
  return {.reason = Reason::allowed, .rule = &own->rule, .until = until};
}

Reliance reliance(const Grant& grant, const Request& request, Instant now, bool raw) {
  return grant.allow.reliance(request.destination, request.http, now, raw);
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
  if (!opening.tls) return {.reason = destination.port == 443 ? Reason::protocol_mismatch : Reason::allowed};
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
  return screen(policy, chain, *opening.server_name, destination.port);
}

}  // namespace hallpass
