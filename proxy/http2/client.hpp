#pragma once

#include <memory>

#include "proxy/net/socket.hpp"

namespace hallpass::http2 {

class Connection;

/// The origin's side of an HTTP/2 connection. It is kept alive by its streams and by whoever wants to use it again.
class Client : public std::enable_shared_from_this<Client> {
  struct Key {};

 public:
  static std::shared_ptr<Client> start(net::Loop& loop, net::Socket origin);

  Client(Key, std::shared_ptr<Connection> connection);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  /// Not failed, not told to go away, and below the origin's and our limit of streams.
  bool usable() const;
  /// The connection is closed.
  bool ended() const;
  std::size_t open_streams() const;

  /// A socket for one request, which cannot be used for a second. What is written is HTTP/1.1 in origin form, and goes
  /// out with the scheme https; an upgrade or a CONNECT fails. Reading gives an HTTP/1.1 keep-alive reply.
  ///
  /// A stream that the origin refused unprocessed reads as `closed` with no bytes; other resets read as `failed`.
  /// `finish_sending` cancels the stream, unless the request is whole and the reply has begun.
  net::Socket open_stream(net::Waiter& waiter);

 private:
  std::shared_ptr<Connection> connection_;
};

}  // namespace hallpass::http2
