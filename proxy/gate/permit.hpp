#pragma once

#include <boost/intrusive/set.hpp>
#include <memory>

#include "grants/upstream.hpp"
#include "proxy/gate/journal.hpp"
#include "proxy/gate/ruling.hpp"

namespace hallpass {

/// A connection that relies on a permit.
class PermitHolder {
 public:
  /// Resets the connection and destroys its permits before it returns.
  virtual void cut(Reason reason) = 0;

 protected:
  ~PermitHolder() = default;
};

/// How an open connection reaches its destination.
struct Link {
  Endpoint peer;
  std::optional<Address> address;  ///< The destination's; unset if an upstream proxy was sent the name.
  std::shared_ptr<const UpstreamProxy> upstream;
  bool forwards = false;  ///< The peer is the upstream proxy itself, and takes requests with absolute URLs.

  /// The destination as the upstream proxy is told it.
  std::string authority(const Destination& destination) const;
};

/// Leave to open one connection, to the addresses that passed the guard. Only the gate makes one. While it exists it
/// counts against its grants and is re-checked with them; its end is recorded.
class Permit {
 public:
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit();

  const audit::DecisionId& id() const { return ruling_.id; }
  const Attempt& attempt() const { return ruling_.attempt; }
  const Destination& destination() const { return *ruling_.attempt.destination; }
  const std::string& grant() const { return ruling_.authority.grants.front()->grant.id; }
  /// Empty if the upstream proxy is to be sent the name.
  const std::vector<Address>& addresses() const { return addresses_; }
  const std::shared_ptr<const UpstreamProxy>& upstream() const { return ruling_.upstream; }
  const std::optional<Link>& link() const { return link_; }
  /// What the tunnel carries is not checked.
  bool raw() const { return raw_; }

  void hand_to(PermitHolder& holder) { holder_ = &holder; }
  /// Narrows the permit to the address that answered.
  void connected(Link link) { link_ = std::move(link); }
  /// The first reason given is the one recorded.
  void end(Reason reason);

  int status = 0;  ///< The status that the client was sent.
  std::uint64_t bytes_up = 0;
  std::uint64_t bytes_down = 0;

 private:
  friend class Gate;
  friend class OpenPermits;
  using Hook = boost::intrusive::set_member_hook<net::AutoUnlink, boost::intrusive::optimize_size<true>>;

  Permit(Journal& journal, net::Loop& loop, PermitHolder& holder) : journal_(journal), loop_(loop), holder_(&holder) {}

  /// Counts the request against every grant of the chain, or against none and names the limit that was reached.
  bool take_limits();
  void return_connections(std::size_t grants);

  Journal& journal_;
  net::Loop& loop_;
  PermitHolder* holder_;
  net::Waiter* deciding_ = nullptr;  ///< Set while the gate waits for DNS.
  Ruling ruling_;
  std::vector<Address> addresses_;
  std::optional<Link> link_;
  std::optional<Opening> opening_;  ///< Kept where a later deny rule could concern it.
  net::SteadyTime began_ = loop_.now();
  Instant until_ = never;
  std::size_t grant_key_ = 0;
  Hook by_grant_;
  Hook by_time_;
  std::optional<Reason> end_;
  bool raw_ = false;
  bool holds_connection_ = false;
  bool recorded_ = false;
};

}  // namespace hallpass
