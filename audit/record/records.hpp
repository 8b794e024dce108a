#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "audit/write/log.hpp"
#include "grants/decide.hpp"

// Every string is escaped, made valid UTF-8 and cleared of tokens on its way into a record.
namespace hallpass::audit {

/// Names a decision. It starts with the time at which it was made, so a record is found without an index.
struct DecisionId {
  std::array<char, 28> characters{};
  std::string_view text() const { return {characters.data(), characters.size()}; }
  bool operator==(const DecisionId&) const = default;
};

/// Makes ids that are unique across threads, restarts and machines. One for each thread.
class DecisionIds {
 public:
  DecisionIds();
  DecisionId next(Instant now);

 private:
  std::uint64_t counter_;
};

/// Whatever decided a request besides policy, grants and addresses.
struct Facts {
  const Machine* machine = nullptr;  ///< Guarded::relied_on
  const Opening* opening = nullptr;  ///< How a refused tunnel began.
  std::string_view limit;            ///< The name of the limit that was reached.
  std::string_view claimed_host;     ///< For `host_mismatch`: the host that the request named.
  std::string_view objection;        ///< The name of the reason that its way in, or inspection, held against it.
  std::string_view lookup;           ///< The name of the reason for which the name has no addresses.
  std::string_view secret;           ///< The names of the secrets that were set in the request, joined by commas.
  std::string_view upstream;  ///< What an upstream proxy is sent: "address", or "name", which it resolves and guards.
  std::string_view tunnel;    ///< The id of the decision that opened the tunnel which this one concerns.
  std::string_view approval;  ///< The name of the reason that came of asking an operator.
  /// Its names must have been cleared of secrets. Neither arguments nor its own `conditions` are written.
  const Reading* reading = nullptr;
  const Conditions* conditions = nullptr;
  bool model_api = false;
  bool host_masked = false;  ///< The caller has masked a secret in the host.
  bool line_masked = false;  ///< The same for the method or the path.
  bool actions_masked = false;
};

/// A field that is empty or null is not known, because the request was refused before it was read.
struct DecisionRecord {
  DecisionId id;
  Instant decided_at;
  std::string_view task;
  std::string_view root_task;
  std::string_view grant;
  Endpoint client;
  std::string_view via;
  std::string_view method;
  const Destination* destination = nullptr;
  std::string_view path;  ///< Cut at the query when it is written.
  std::span<const Address> addresses;
  Reason reason = Reason::allowed;
  std::string_view rule;
  Reason would_deny = Reason::allowed;
  std::string_view approval;             ///< Its id.
  std::string_view policy;               ///< Its digest.
  std::span<const std::uint64_t> basis;  ///< The policy record, then the grant records from the task's own upwards.
  Facts facts;
  std::uint64_t count = 0;  ///< Above 0 on a record that stands for that many denials.
};

struct CloseRecord {
  DecisionId decision;
  std::string_view task;
  std::optional<Endpoint> peer;
  int status = 0;  ///< The status that the client was sent; 0 if none.
  std::uint64_t bytes_up = 0;
  std::uint64_t bytes_down = 0;
  Duration duration{};
  Reason end = Reason::done;  ///< With `crashed`, the figures are marked as a lower bound.
  std::uint64_t model_tokens = 0;
};

// These two are written for every request, and allocate nothing once the batch has grown.
void add(Batch& batch, const DecisionRecord& record);
void add(Batch& batch, const CloseRecord& record);

struct GrantNotes {
  std::string_view made_at;  ///< The node of a fleet that made the change, if that was another.
  std::string_view asked;    ///< From `asked_for`.
  bool abridged = false;     ///< The terms are those of a Remnant.
};

/// What a request for a grant or for more rules named itself, before profile and presets were applied, as JSON.
std::string asked_for(const GrantSpec& spec);

/// `event` is "created", "amended", "extended", "rotated", "revoked", "expired", or "restored" for a stored grant
/// that is entered again before this run of the server first relies on it.
Batch grant_record(std::string_view event, const Grant& grant, std::string_view actor, const GrantNotes& notes = {});
Batch policy_record(const Policy& policy);
/// `event` is "started", "stopped", "reload_failed" and the like.
Batch server_record(std::string_view event, std::string_view detail = {});

}  // namespace hallpass::audit
