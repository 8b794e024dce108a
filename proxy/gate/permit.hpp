#pragma once

#include <boost/intrusive/set.hpp>
#include <memory>

#include "grants/terms/upstream.hpp"
#include "proxy/gate/journal.hpp"
#include "proxy/gate/ruling.hpp"
#include "proxy/net/outlet.hpp"
#include "proxy/settings.hpp"
#include "proxy/statistics.hpp"

namespace hallpass {

/// A connection that relies on a permit.
class PermitHolder {
 public:
  /// Resets the connection and destroys its permits before it returns.
  virtual void cut(Reason reason) = 0;
  /// A meter that had it wait has something new to say.
  virtual void go_on() = 0;
  /// Whether the client of a request that is held has hung up. The holder is woken when it does.
  virtual bool has_left() { return false; }

 protected:
  ~PermitHolder() = default;
};

/// How an open connection reaches its destination.
struct Link {
  Endpoint peer;
  std::optional<Address> address;  ///< The destination's; unset if an upstream proxy was sent the name.
  std::shared_ptr<const UpstreamProxy> upstream;
  bool forwards = false;  ///< The peer is the upstream proxy itself, and takes requests with absolute URLs.
  bool tls = false;       ///< It runs verified TLS to the origin.
  bool shared = false;    ///< It is HTTP/2, and each request has a stream of it.

  /// The destination as the upstream proxy is told it.
  std::string authority(const Destination& destination) const;
};

/// Where one worker's permits report.
struct Books {
  net::Loop& loop;
  Journal& journal;
  Statistics& statistics;
  const Services& services;
};

/// Leave to open one connection, to the addresses that passed the guard. Only the gate makes one. While it exists it
/// counts against its grants and is re-checked with them; its end is recorded.
class Permit final : Journal::Account {
 public:
  /// Counts the bytes of one direction against every grant of the chain.
  class Traffic final : public net::Meter {
   public:
    Traffic(Permit& permit, Counter counter) : permit_(permit), counter_(counter) {}
    std::uint64_t most() override;
    bool charge(std::uint64_t bytes) override;
    bool is_covered() override;
    std::uint64_t bytes() const { return bytes_; }

   private:
    void ask_for_credit(const PublishedGrant& payer, std::uint64_t limit);

    Permit& permit_;
    std::uint64_t bytes_ = 0;
    Counter counter_;
    bool overdrawn_ = false;  ///< A charge took more than there was credit for.
    bool asking_ = false;
    bool refused_ = false;  ///< The store has no more to lease.
  };

  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit();

  const audit::DecisionId& id() const { return ruling_.id; }
  const Attempt& attempt() const { return ruling_.attempt; }
  const Destination& destination() const { return *ruling_.attempt.destination; }
  const std::string& grant() const { return ruling_.authority.grants.front()->grant.id; }
  std::shared_ptr<net::Account> account() const;
  /// Empty if the upstream proxy is to be sent the name.
  const std::vector<Address>& addresses() const { return addresses_; }
  const std::shared_ptr<const UpstreamProxy>& upstream() const { return ruling_.upstream; }
  const std::optional<Link>& link() const { return link_; }
  /// What the tunnel carries is not checked.
  bool raw() const { return raw_; }
  /// The tunnel may carry only requests that are decided one by one.
  bool inspected() const { return inspected_; }
  /// Nothing may be dialled for the tunnel itself, which has no addresses.
  bool deferred() const { return deferred_; }
  const std::vector<const inspect::HeldSecret*>& secrets() const { return ruling_.secrets; }
  /// A charge has failed, so the connection must be cut.
  bool over_budget() const { return end_ == Reason::quota_exceeded; }

  void hand_to(PermitHolder& holder) { holder_ = &holder; }
  /// Narrows the permit to the address that answered.
  void connected(Link link) {
    link_ = std::move(link);
    ever_connected_ = true;
    books_.journal.moved(*this);
  }
  /// Widens it again, for another dial.
  void disconnected() { link_.reset(); }
  /// The first reason given is the one recorded.
  void end(Reason reason);
  /// Puts the request's cost in place of its reservation. A later call can only raise it.
  void settle_model_tokens(std::uint64_t cost);

  int status = 0;                      ///< The status that the client was sent.
  wire::Flaw flaw = wire::Flaw::none;  ///< Why it is `upstream_invalid`, if it is.
  Traffic up{*this, Counter::bytes_up};
  Traffic down{*this, Counter::bytes_down};

 private:
  friend class Gate;
  friend class OpenPermits;
  using Hook = boost::intrusive::set_member_hook<net::AutoUnlink, boost::intrusive::optimize_size<true>>;

  /// One use of a rule with `max_uses`.
  struct Use {
    std::size_t grant;  ///< Its place in the chain.
    std::string rule;
  };

  Permit(const Books& books, PermitHolder& holder) : books_(books), holder_(&holder) {}

  /// Counts the request against every grant of the chain. On a refusal it names the limit that was reached, and what
  /// was taken goes back when the permit is destroyed.
  /// One for lack of credit leaves in `shortfall` what to ask for.
  Reason take_limits(Shortfall& shortfall);
  Reason take_uses(Shortfall& shortfall);
  Reason take_use(std::size_t grant, const Reliance& relied_on, Shortfall& shortfall);
  bool has_used(std::size_t grant, const TimedRule& rule) const;
  std::vector<Reliance> rests_on(const Authority& authority, const Grant& grant, Instant now) const;
  Reason take_model_tokens(Shortfall& shortfall);
  Reason take_one(const PublishedGrant& payer, const Budget& budget, std::uint64_t limit, Shortfall& shortfall);
  Reason lack(Want want, Shortfall& shortfall);
  bool takes_uses() const;
  /// Until when the rules that it took uses of, or rules without `max_uses`, cover it under these grants.
  Instant covered_until(const Authority& authority, Instant now) const;
  Reason refuse_for(Reason reason, std::string_view limit);
  void give_back();
  audit::CloseRecord so_far() const override;

  const Books& books_;
  PermitHolder* holder_;
  net::Waiter* deciding_ = nullptr;  ///< Set while the gate waits for DNS.
  Ruling ruling_;
  std::vector<Address> addresses_;
  std::optional<Link> link_;
  std::unique_ptr<const Opening> opening_;  ///< Kept where a later deny rule could concern it.
  std::vector<Use> uses_;
  std::shared_ptr<Permit*> self_;  ///< Made for a lease, which may come after the permit's end.
  net::SteadyTime began_ = books_.loop.now();
  net::SteadyTime due_since_;  ///< When the change that made it due was announced, if one did.
  Instant until_ = never;
  std::size_t grant_key_ = 0;
  std::uint64_t model_tokens_ = 0;  ///< Its reservation, until it is `settled_`, and then its cost.
  Hook by_grant_;
  Hook by_time_;
  std::optional<Reason> end_;
  std::uint16_t tokens_leased_ = 0;  ///< A bit for each grant of the chain whose credit they came from.
  // From how many grants of the chain each was taken.
  std::uint8_t connections_taken_ = 0;
  std::uint8_t requests_taken_ = 0;
  std::uint8_t tokens_taken_ = 0;
  bool settled_ = false;
  bool raw_ = false;
  bool inspected_ = false;
  bool deferred_ = false;
  bool ever_connected_ = false;
  std::optional<Journal::Ticket> record_;  ///< Set once it is decided.
};

}  // namespace hallpass
