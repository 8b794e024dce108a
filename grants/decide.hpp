#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "grants/reason.hpp"
#include "grants/rules/action.hpp"
#include "grants/terms/policy.hpp"

// The steps of a decision that read rules, as pure functions. `judge` puts them in order.
namespace hallpass {

/// The grant that a token names, then its ancestors. Never empty.
using Chain = std::span<const Grant* const>;

struct Request {
  Destination destination;
  Address client;
  std::optional<HttpLine> http;  ///< Unset for a tunnel.
  const Reading* reading = nullptr;
  bool model_api = false;
  bool any_arguments = false;  ///< Its actions are taken to have whatever arguments the rules want.
};

struct Decision {
  Reason reason = Reason::host_not_allowed;
  const Rule* rule = nullptr;  ///< The grant's rule that allowed, or the rule that denied, asks or has expired.
  bool raw = false;            ///< Every grant of the chain, and the ceiling, allows the tunnel by a tcp:// rule.
  Instant until = never;       ///< For an allow: the first moment at which time alone can change this decision.
  bool inspect = false;  ///< The tunnel may go on only if each request inside is decided. Never together with `raw`.
  /// An inspected tunnel that only an operator could allow: nothing is looked up or dialled for it, and its requests
  /// are asked about.
  bool deferred = false;
  /// If any, these should read the request, which is then decided again. Until then it counts as unreadable by them.
  Protocols to_read;
  bool asks = false;                    ///< It stands only if an operator approves.
  Reason would_deny = Reason::allowed;  ///< What `unlisted: report` or `ask` has passed over.

  bool allowed() const { return reason == Reason::allowed; }
};

/// Whether every grant of the chain is live and may be used from `client`.
Reason check_standing(Chain chain, const Address& client, Instant now);

/// Everything that is decided before DNS: standing, lockdown, metadata, deny, allow and ask rules, the ceiling.
Decision decide(const Policy& policy, Chain chain, const Request& request, Instant now);

/// Whether a gateway may answer a query for `host`: each grant allows, asks about or reports it on some port, the
/// ceiling allows it on one, and no list denies it on all.
Decision decide_name(const Policy& policy, Chain chain, const Host& host, const Address& client, Instant now);

/// What an allowed request rests on in one grant of its chain: an entry for each of its actions, or for the whole, that
/// an allow rule covers. Unless a rule is `free`, each takes a use of one that is `counted`, but a rule without an
/// action is used only once. An inspected tunnel takes none: each request inside does.
/// Pass `Decision::raw` as `raw`, or a free rule beside a counted tcp:// one would open unchecked tunnels without end.
std::vector<Reliance> reliances(const Policy& policy, Chain chain, const Grant& grant, const Request& request,
                                Instant now, bool raw = false);

/// What the arguments of the request's actions make of the conditions that bear on them. A Reading that keeps these is
/// decided alike without its arguments.
Conditions conditions_met(const Policy& policy, Chain chain, const Request& request);

/// The machine that the proxy runs on.
struct Machine {
  std::vector<Address> addresses;
  std::vector<Endpoint> listeners;  ///< An unspecified address stands for loopback and all of `addresses`.
};

struct Guarded {
  Reason reason = Reason::address_blocked;  ///< `allowed` if any address passed.
  const Rule* rule = nullptr;               ///< The deny rule, for `denied_by_rule`.
  std::vector<Address> passed;              ///< In the order of the answers.
  Machine relied_on;  ///< The part of the machine that bore on the result: guarding with it alone gives the same.
};

/// The address guard. `answers` is the DNS answer, or the literal itself.
Guarded guard(const Policy& policy, Chain chain, const Destination& destination, std::span<const Address> answers,
              const Machine& machine);

/// How a client began its tunnel.
struct Opening {
  bool tls = false;
  std::optional<Host> server_name;  ///< A name or an address. Unset if the ClientHello has none, or is `unreadable`.
  /// The ClientHello is malformed, ambiguous or cut short, or its server name is no valid host. An origin may still
  /// find a name in it.
  bool unreadable = false;
  bool not_http = false;  ///< It was read as HTTP, and is neither that nor TLS.
};

/// What a tunnel may carry: `allowed`, `sni_mismatch`, `protocol_mismatch`, or for the SNI of a tunnel to a literal,
/// `denied_by_rule` or `metadata_blocked`.
Decision judge_opening(const Policy& policy, Chain chain, const Destination& destination, const Opening& opening);

}  // namespace hallpass
