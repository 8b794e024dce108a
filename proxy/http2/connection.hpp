#pragma once

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "grants/reason.hpp"
#include "proxy/http2/channel.hpp"
#include "proxy/http2/flood_guard.hpp"
#include "proxy/net/socket.hpp"

namespace hallpass::http2 {

inline constexpr std::uint32_t max_streams = 100;

/// Moves frames between a socket and nghttp2, for either side. Its streams share it, so it outlives them.
class Connection final : public net::Waiter, public std::enable_shared_from_this<Connection> {
 public:
  Connection(net::Loop& loop, net::Socket socket, Role role, net::Waiter* owner,
             std::function<void(net::Socket)> on_request);
  ~Connection() override;

  bool ended() const { return !socket_; }
  std::size_t open_streams() const { return channels_.size(); }
  bool takes_requests() const;

  /// The stream holds on to `keeper`.
  net::Socket open_stream(std::shared_ptr<void> keeper);
  void on_malformed(std::function<void(Reason)> listener) { on_malformed_ = std::move(listener); }
  void go_away();
  void reset();
  /// Sends what can be sent at once, and closes. The owner hears no more.
  void disown();

  void wake() override;

 private:
  class Handle;
  struct Callbacks;  ///< In session.cpp.

  /// Makes the nghttp2 session and queues our settings.
  bool start_session();
  bool receive();
  void take_in(std::string_view bytes);
  void dispatch();
  void send();
  bool gather();
  void settle();
  void finish();
  void linger();
  void terminate(std::uint32_t error);
  void end_session();
  void close();
  void remove(const Channel& channel);
  void wake_owner();

  Trunk trunk_;
  net::Socket socket_;
  net::Waiter* owner_;
  std::function<void(net::Socket)> on_request_;
  std::function<void(Reason)> on_malformed_;
  std::list<Channel> channels_;
  std::vector<Channel*> arrived_;  ///< Requests that wait for `on_request_`.
  std::vector<Reason> faults_;     ///< These wait for `on_malformed_`.
  FieldList fields_;               ///< The list that is arriving. Lists never interleave (RFC 9113 section 4.3).
  ByteQueue output_;
  FloodGuard guard_;
  net::Timer linger_;
  net::SteadyTime turn_;
  std::size_t read_in_turn_ = 0;
  std::size_t written_in_turn_ = 0;
  bool unwritable_ = false;
  bool going_away_ = false;
};

}  // namespace hallpass::http2
