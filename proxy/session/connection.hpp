#pragma once

#include <boost/intrusive/list.hpp>
#include <functional>
#include <memory>

#include "proxy/gate/gate.hpp"
#include "proxy/gate/upstream_pool.hpp"
#include "proxy/net/outlet.hpp"
#include "proxy/net/reaper.hpp"
#include "proxy/session/lobby.hpp"

namespace hallpass {

class Connections;

/// A client's connection, which owns itself: it is made with `new`, and deletes itself when it ends.
class Connection : public PermitHolder {
 public:
  explicit Connection(Connections& all);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection();

  /// The proxy is stopping: end now if nothing is under way.
  virtual void drain() = 0;

  /// An idle connection is between two requests, and is closed if descriptors run short.
  void set_idle(bool idle);

 private:
  friend class Connections;
  Connections& all_;
  boost::intrusive::list_member_hook<> hook_;
  boost::intrusive::list_member_hook<net::AutoUnlink> idle_hook_;
};

/// All connections of one worker.
class Connections {
 public:
  explicit Connections(Figure& open) : open_(open) {}

  bool draining() const { return draining_; }
  /// Calls `drained` once none is left.
  void drain(std::function<void()> drained);
  void cut_all(Reason reason);
  /// Closes some of those that have been idle longest.
  void close_idle();

 private:
  friend class Connection;
  void report_if_drained();

  boost::intrusive::list<
      Connection, boost::intrusive::member_hook<Connection, boost::intrusive::list_member_hook<>, &Connection::hook_>>
      list_;
  boost::intrusive::list<
      Connection, boost::intrusive::member_hook<Connection, decltype(Connection::idle_hook_), &Connection::idle_hook_>,
      boost::intrusive::constant_time_size<false>>
      idle_;
  Figure& open_;
  bool draining_ = false;
  std::function<void()> drained_;
};

/// What a worker lends to its connections.
struct Site {
  net::Loop& loop;
  net::Buffers& buffers;
  net::Reaper& reaper;
  Gate& gate;
  UpstreamPool& pool;
  Connections& connections;
  Lobby& lobby;
  const ProxySettings& settings;
  const Services& services;
};

}  // namespace hallpass
