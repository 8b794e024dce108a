#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "proxy/entry/connection.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/net/task.hpp"

namespace hallpass {

/// What becomes of a client's connection after one request.
enum class Next : std::uint8_t {
  request,  ///< It stays open for another.
  close,
  linger,  ///< It is closed, but the client may still be sending, and must first get to read the reply.
};

/// A client's connection until it ends or becomes a tunnel. The ways in are coroutines that run on it.
class Session final : public Connection, public net::Fiber {
 public:
  static void start(Site& site, net::Descriptor accepted, const Endpoint& client);

  void wake() override;
  void cut(Reason reason) override;
  void drain() override { loop().wake(*this); }

  /// Appends one read to `input`.
  net::Status receive();
  /// Sends all of a short reply. False if the client is gone or does not read it in time.
  net::Task<bool> send(std::string_view bytes);
  /// Ends the permit, if there is one, and closes its connection.
  void release(Reason end);

  Site& site;
  const Endpoint address;
  std::unique_ptr<Permit> tunnel_permit;  ///< Of a tunnel whose content is read as HTTP requests.
  std::unique_ptr<Permit> permit;         ///< Of the request under way.
  net::Socket client;
  net::Socket upstream;
  std::string input;  ///< Read from the client and not yet used.

 private:
  Session(Site& lent, const Endpoint& peer);
  net::Task<bool> run();
  net::Task<bool> linger();

  std::optional<net::Task<bool>> task_;
};

}  // namespace hallpass
