#pragma once

#include "grants/decide.hpp"
#include "grants/via.hpp"

// The whole order of a decision, without I/O. The gate, the re-check of open connections, `check` and replay all call
// `judge`, so they cannot disagree.
namespace hallpass {

/// How far the grants at hand can be trusted.
enum class Freshness : std::uint8_t {
  current,
  behind,  ///< A token that was issued a moment ago may be missing.
  stale,   ///< Any of them may have been revoked or widened since.
};

/// What became of the look-up of a destination.
struct Lookup {
  Reason reason = Reason::allowed;
  /// The DNS answer, or the literal. Empty if there is nothing to guard, as when an upstream proxy is sent the name.
  std::span<const Address> addresses;
  const Machine* machine = nullptr;  ///< Null if nothing is known of it.
};

/// The terms on which an open connection was let out. It may go on only while they still hold.
struct Held {
  bool raw = false;
  bool inspected = false;
  bool same_policy = true;     ///< The policy is still the one that let it out.
  bool past_grace = false;     ///< The grants have been stale for longer than an open connection may outlast that.
  Instant paid_until = never;  ///< Until when it is covered without another use of a rule with `max_uses`.
};

/// What is known of a request besides the policy and the grants. It owns nothing.
struct Evidence {
  const Destination& destination;  ///< Its port is 0 for `Via::dns`.
  Via via = Via::connect;
  Address client;
  std::optional<HttpLine> http;  ///< Unset for a tunnel.
  Instant now;
  Reason credential = Reason::allowed;  ///< Or why the client has shown no token.
  Freshness freshness = Freshness::current;
  Reason objection = Reason::allowed;  ///< What its way in, or inspection, holds against it.
  bool model_api = false;              ///< The table of services has its host as a model API.

  // Finding these out has effects, so `judge` asks for each only when all before it has passed.
  const Reading* reading = nullptr;  ///< It must have tried the protocols that a verdict has named in `to_read`.
  /// The operator's answer for this one request: `allowed`, `approval_rejected`, `approval_timeout`, or why nobody
  /// could be asked.
  std::optional<Reason> approval;
  std::optional<Reason> limits;  ///< What came of counting it against the limits of its grants.
  std::optional<Lookup> lookup;

  const Opening* opening = nullptr;  ///< Set once the client has begun its tunnel.
  std::optional<Held> held;          ///< Set for a connection that is open already, which never needs anything.

  Request request() const { return {destination, client, http, reading, model_api}; }
};

/// What `judge` must be told before it can go on.
enum class Need : std::uint8_t { nothing, reading, approval, limits, lookup };

struct Verdict {
  Need needs = Need::nothing;
  Decision decision;            ///< While something is needed, it says only that nothing has refused so far.
  std::vector<Address> passed;  ///< The addresses that may be dialled.
  Machine relied_on;            ///< The part of the machine that bore on the address guard.

  bool allows() const { return needs == Need::nothing && decision.allowed(); }
  bool refuses() const { return !decision.allowed(); }
};

/// Decides as far as the evidence reaches. `chain` is empty if the token names no grant.
Verdict judge(const Policy& policy, Chain chain, const Evidence& evidence);

/// The same once more is known, without matching the rules again. `so_far` is what the last verdict said.
Verdict judge(const Policy& policy, Chain chain, const Evidence& evidence, const Decision& so_far);

/// Whether some arguments would let the request in `evidence` have this action, at once or after asking.
bool may_use(const Policy& policy, Chain chain, const Evidence& evidence, Verb verb, std::string_view name);

/// For the sender of a request that was refused for its actions.
struct Explanation {
  std::vector<std::string> refused;  ///< As `Action::text`.
  std::string sentence;  ///< One line of bounded length: what was refused, and what is allowed there. May be empty.
};
Explanation explain_actions(const Policy& policy, Chain chain, const Evidence& evidence);

/// Why a request has no grant.
Reason judge_stranger(Reason credential, Freshness freshness);

}  // namespace hallpass
