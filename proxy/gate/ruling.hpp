#pragma once

#include <expected>
#include <optional>
#include <string>
#include <string_view>

#include "audit/record/records.hpp"
#include "grants/judge.hpp"
#include "grants/terms/upstream.hpp"
#include "proxy/dns/resolver.hpp"
#include "proxy/gate/registry.hpp"

namespace hallpass::inspect {
class Inspection;
struct HeldSecret;
}  // namespace hallpass::inspect

namespace hallpass {

/// The hash of the token that a client showed, or why there is none.
using Credential = std::expected<TokenHash, Reason>;

/// A request as a way in has read it. What it could not read is left empty.
struct Attempt {
  Via via = Via::http;
  Endpoint client;
  Credential credential = std::unexpected(Reason::token_missing);
  std::string method;
  std::optional<Destination> destination;
  std::string path;                         ///< Without its query. Empty for a tunnel.
  bool tls = false;                         ///< hallpass itself will speak verified TLS to the origin.
  std::optional<audit::DecisionId> tunnel;  ///< The tunnel that it came through.
  bool prepaid = false;                     ///< It is the first through that tunnel, which was counted in its place.
  std::string claimed_host;                 ///< Another host than the tunnel's, if the request named one.
  Reason objection = Reason::allowed;       ///< What its way in holds against it, if its destination is allowed.
  std::shared_ptr<const inspect::Inspection> inspection;
  std::vector<const inspect::HeldSecret*> asked_for;  ///< The secrets whose placeholders it has.
  std::shared_ptr<const Reading> reading;
  std::optional<Reason> approval;  ///< As in Evidence.
  bool model_api = false;
  std::string approval_id;  ///< Of the approval that gave that answer, if one did.

  // These point into the attempt, which must have a destination.
  Request request() const;
  Evidence evidence() const;
};

/// An attempt, what was decided, and all that the decision rests on.
struct Ruling {
  Attempt attempt;
  Authority authority;
  audit::DecisionId id;
  Instant decided_at;
  Reason reason = Reason::host_not_allowed;
  Reason would_deny = Reason::allowed;
  const Rule* rule = nullptr;  ///< Kept alive by `authority`.
  dns::SharedAnswer answer;
  std::shared_ptr<const UpstreamProxy> upstream;    ///< Set if the connection is to go through it.
  std::vector<const inspect::HeldSecret*> secrets;  ///< To be set in the request. Kept alive by the attempt.
  Machine machine;
  std::optional<Opening> opening;
  std::string_view limit;  ///< A literal.
  std::uint64_t count = 0;
};

/// A copy with the configured secrets masked in what the client wrote. Nothing if there is none to mask.
std::optional<Ruling> without_secrets(const Ruling& ruling);

/// Adds the ruling's `decision` record. Grants that it rests on and that `log` has not seen are entered there first.
void add_record(audit::Batch& batch, const Ruling& ruling, audit::Log& log);

}  // namespace hallpass
