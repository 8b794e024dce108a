#pragma once

#include <expected>
#include <memory>

#include "proxy/dns/operator_name.hpp"
#include "proxy/gate/denial_tally.hpp"
#include "proxy/gate/examiner.hpp"
#include "proxy/gate/lookup_shares.hpp"
#include "proxy/gate/machine_view.hpp"
#include "proxy/gate/open_permits.hpp"
#include "proxy/net/turnstile.hpp"
#include "proxy/settings.hpp"

namespace hallpass {

struct Refusal {
  Reason reason;
  std::optional<audit::DecisionId> decision;  ///< Unset if nothing could be recorded.
  wire::Flaw flaw = wire::Flaw::none;
};

using Admission = std::expected<std::unique_ptr<Permit>, Refusal>;

/// The one way out of a worker: decide, resolve, guard, record. It belongs to that worker's thread.
class Gate final : net::Waiter {
 public:
  /// `settings` is read at each use.
  Gate(net::Loop& loop, const Services& services, const ProxySettings& settings, DenialTally& tally,
       MachineView machine, std::unique_ptr<dns::Resolver> resolver);
  ~Gate() override;

  /// Finds out what `judge` asks about an attempt with a destination, until it has decided. Either result is on record.
  /// `request` is null for a tunnel.
  net::Task<Admission> admit(net::Fiber& fiber, PermitHolder& holder, Attempt& attempt, Examiner* request = nullptr);

  /// What `admit` would decide before limits and DNS. Nothing is recorded, and nothing may be done on its word.
  /// It names no rule.
  Decision foresee(const Attempt& attempt) const;
  /// Whether the attempt's grants are still live, and no lockdown holds.
  bool stands(const Attempt& attempt) const;
  // As in grants/judge.hpp, under the grants of this moment.
  bool may_use(const Attempt& attempt, Verb verb, std::string_view name) const;
  Explanation explain(const Attempt& attempt) const;
  /// Decides a gateway's DNS query, whose destination has port 0. Gives the grant's id; only a denial is recorded.
  std::expected<std::string, Reason> admit_query(Attempt attempt);

  /// Records the refusal of an attempt that its way in could not accept.
  net::Task<Refusal> refuse(net::Fiber& fiber, Attempt& attempt, Reason reason);
  /// The same for a caller that cannot wait.
  Refusal refuse_now(Attempt attempt, Reason reason);

  /// The id of the grant whose affairs the attempt may see in the task API. The grant may have ended.
  net::Task<std::expected<std::string, Refusal>> identify(net::Fiber& fiber, Attempt& attempt);

  /// Without grants if the token names none, or if their sources leave this client out.
  Authority authority_for(const TokenHash& token, const Address& client) const;

  /// Whether a tunnel that began this way may go on. If not, that is recorded and the permit is ended.
  bool admit_opening(Permit& permit, const Opening& opening);
  /// Records that a request which was allowed has been stopped for what came later in it.
  void refuse_midway(const Permit& permit, Reason reason);

  void recheck(const std::string& grant, net::SteadyTime announced) { open_.make_due(grant, announced); }
  void recheck_all(net::SteadyTime announced) { open_.make_all_due(announced); }
  /// Takes up changed settings. `resolver` is null to keep the present one.
  void reconfigure(std::unique_ptr<dns::Resolver> resolver);
  const ProxySettings& settings() const { return settings_; }
  Statistics& statistics() { return statistics_; }

  /// The operator named it, so its addresses are not guarded.
  net::Task<dns::SharedAnswer> resolve_upstream(net::Fiber& fiber, const Permit& permit);
  /// Comes before minting a certificate and shaking hands, of which one family could else ask hundreds in one turn.
  net::Task<bool> await_turn(net::Fiber& fiber, const Permit& permit);

 private:
  void wake() override;

  bool may_be_new(const Attempt& attempt) const;
  net::Task<bool> catch_up(net::Fiber& fiber);
  Freshness freshness(bool heard) const;

  template <class Ask>
  auto consult(const Attempt& attempt, const Ask& ask) const;
  void look_up_authority(Ruling& ruling) const;
  Verdict judge_afresh(Ruling& ruling, Evidence& evidence) const;
  std::unique_ptr<Permit> draft(PermitHolder& holder, const Attempt& attempt);
  net::Task<bool> learn_more(net::Fiber& fiber, PermitHolder& holder, Attempt& attempt, const Verdict& verdict,
                             std::unique_ptr<Permit>& drafted, Examiner* request);
  /// Sets the attempt's `approval`.
  net::Task<bool> await_approval(net::Fiber& fiber, PermitHolder& holder, Attempt& attempt, const Ruling& ruling,
                                 const Examiner* request);
  bool take_limits(Permit& permit, const Decision& so_far, Shortfall& shortfall, Evidence& evidence);
  net::Task<Reason> await_lease(net::Fiber& fiber, const Attempt& attempt, const Want& want);
  void follow(Permit& permit, const Decision& decision);
  bool find_addresses(Permit& permit, Evidence& evidence);
  void choose_route(Ruling& ruling);
  net::Task<dns::SharedAnswer> resolve(net::Fiber& fiber, Permit& permit);

  net::Task<Refusal> record_denial(net::Fiber& fiber, Ruling& ruling);
  Refusal record_denial_now(Ruling& ruling);
  bool is_counted(Ruling& ruling);
  void announce(const Ruling& ruling);
  Refusal unrecorded();

  void recheck(Permit& permit);
  Decision decide_again(const Permit& permit);

  net::Loop& loop_;
  const Services& services_;
  const ProxySettings& settings_;
  DenialTally& tally_;
  MachineView machine_;
  net::Turnstile handshakes_{loop_};
  LookupShares lookups_;
  std::shared_ptr<dns::Resolver> resolver_;
  std::shared_ptr<const UpstreamProxy> upstream_;
  std::shared_ptr<dns::OperatorName> upstream_name_;
  audit::DecisionIds ids_;
  Journal journal_;
  Statistics statistics_;
  const Books books_{loop_, journal_, statistics_, services_};
  OpenPermits open_;
  net::Timer tally_timer_{*this};
};

}  // namespace hallpass
