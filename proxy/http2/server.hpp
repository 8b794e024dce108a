#pragma once

#include <functional>
#include <memory>

#include "grants/reason.hpp"
#include "proxy/net/socket.hpp"

namespace hallpass::http2 {

class Connection;

/// The client's side of an HTTP/2 connection. Each stream is a socket that speaks HTTP/1.1 for one request.
///
/// Reading gives "METHOD path HTTP/1.1", Host from :authority, the fields and the body. Then it blocks until the reply
/// has been written, and then it is `closed`. What is written is an HTTP/1.1 reply. A whole reply still goes out after
/// its socket is closed; any other resets the stream.
class Server {
 public:
  /// `on_request` is called from the loop, once for each request whose head is whole. Its socket has no waiter until
  /// `hand_to`. `owner` is woken when `ended` or `open_streams` changes, and sets the deadline for an idle connection.
  Server(net::Loop& loop, net::Socket client, net::Waiter& owner, std::function<void(net::Socket)> on_request);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  /// Sends what the socket takes at once, and closes. Open streams then fail; they may outlive the server.
  ~Server();

  /// The connection is closed.
  bool ended() const;
  /// Those whose socket exists or whose reply is still going out.
  std::size_t open_streams() const;

  /// `listener` is called from the loop for each request that is reset unread, and for frames that end the connection.
  void on_malformed(std::function<void(Reason)> listener);

  /// Takes no more requests. The connection ends after the open ones, if the client reads their replies.
  void go_away();
  /// Ends the connection at once, and sends nothing more.
  void reset();

 private:
  std::shared_ptr<Connection> connection_;
};

}  // namespace hallpass::http2
