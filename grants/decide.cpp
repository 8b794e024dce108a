#include "grants/decide.hpp"

#include <algorithm>

#include "grants/address_class.hpp"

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

bool is_live(const TimedRule* rule, Instant now) { return rule != nullptr && now < rule->expires_at; }

Decision refusal_for(const RuleMatch& match, Instant now) {
  if (match.rule != nullptr) return {.reason = Reason::rule_expired, .rule = &match.rule->rule};
  return {.reason = is_live(match.host, now) ? Reason::port_not_allowed : Reason::host_not_allowed};
}

/// Until when every list seen so far allows a destination, and until when all do so by tcp:// rules.
struct Allowance {
  Instant until = never;
  Instant raw_until = never;

  void narrow(const RuleMatch& match) {
    until = std::min(until, match.rule == nullptr ? Instant::min() : match.rule->expires_at);
    raw_until = std::min(raw_until, match.raw == nullptr ? Instant::min() : match.raw->expires_at);
  }
};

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

  const RuleMatch own = chain.front()->allow.find(host, port);
  if (!is_live(own.rule, now)) return refusal_for(own, now);
  Allowance allowance;
  allowance.narrow(own);
  for (const Grant* ancestor : chain.subspan(1)) allowance.narrow(ancestor->allow.find(host, port));
  if (allowance.until <= now) return {.reason = Reason::exceeds_parent};
  if (policy.ceiling) allowance.narrow(policy.ceiling->find(host, port));
  if (allowance.until <= now) return {.reason = Reason::exceeds_policy};

  const bool raw = now < allowance.raw_until;
  Instant until = raw ? allowance.raw_until : allowance.until;
  for (const Grant* grant : chain) until = std::min(until, grant->expires_at);
  return {.reason = Reason::allowed, .rule = &(raw ? own.raw : own.rule)->rule, .raw = raw, .until = until};
}

Decision decide_name(const Policy& policy, Chain chain, const Host& host, const Address& client, Instant now) {
  const TimedRule* own = chain.front()->allow.find(host, 0).host;
  return decide(policy, chain, {{host, own == nullptr ? std::uint16_t{443} : own->rule.ports().front().first}, client},
                now);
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
    } else if (const Rule* denial = denial_of(policy, chain, answer, destination.port)) {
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
  return screen(policy, chain, *opening.server_name, destination.port);
}

}  // namespace hallpass
