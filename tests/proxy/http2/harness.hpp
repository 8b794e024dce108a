#pragma once

#include <gtest/gtest.h>
#include <nghttp2/nghttp2.h>

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proxy/http2/connection.hpp"

namespace hallpass::http2::testing {

using Fields = std::vector<std::pair<std::string, std::string>>;

/// The user of one stream. Like the proxy, it acts only when woken, so a lost wake-up fails a test.
struct User final : net::Waiter {
  void wake() override;
  void send(std::string_view bytes);

  net::Socket socket;
  std::string received;
  std::string unsent;
  net::Status status = net::Status::blocked;  ///< Of the last read.
  bool reads = true;
  bool saw_failure = false;
};

/// A plain nghttp2 session that sends whatever it is told to, and notes what it gets.
class Peer final : public net::Waiter {
 public:
  struct Seen {
    std::vector<Fields> lists;
    std::string content;
    std::string frames;  ///< H, D and R for each frame, with "." after one that ends the stream.
    std::optional<std::uint32_t> reset;
  };

  Peer(net::Socket socket, bool is_server, const std::vector<nghttp2_settings_entry>& settings);
  ~Peer() override;

  void wake() override;
  /// Opens a stream if `id` is -1. Returns the stream's id.
  std::int32_t headers(std::int32_t id, const Fields& fields, bool end);
  void data(std::int32_t id, std::string_view content, bool end);
  void reset(std::int32_t id, std::uint32_t error);
  /// Sends bytes that the session knows nothing of.
  void raw(std::string_view bytes);
  void close() { socket_.close(); }

  nghttp2_session* session = nullptr;
  std::map<std::int32_t, Seen> streams;
  std::optional<std::uint32_t> goaway;
  bool closed = false;

 private:
  void flush();
  void note(const nghttp2_frame& frame);

  net::Socket socket_;
  std::string unsent_;
  Fields arriving_;
};

std::string frame(std::uint8_t type, std::uint8_t flags, std::int32_t id, std::string_view payload);
Fields request(const std::string& method, const std::string& path, const Fields& more = {});

class Http2 : public ::testing::Test {
 protected:
  struct Owner final : net::Waiter {
    void wake() override { ++wakes; }
    int wakes = 0;
  };

  /// Each joins two ends over loopback.
  void join_client_and_server();
  void join_peer_and_server(const std::vector<nghttp2_settings_entry>& settings = {});
  void join_client_and_peer(const std::vector<nghttp2_settings_entry>& settings = {});

  /// Opens a stream of `client` and writes to it.
  User& ask(std::string_view text);
  /// Runs the loop until the condition holds. False if that takes very long.
  [[nodiscard]] bool until(const std::function<bool()>& condition);
  /// Runs the loop long enough for all that is under way to arrive.
  void settle();

  std::unique_ptr<net::Loop> loop = *net::Loop::create();
  Owner owner;
  std::deque<User> asked;
  std::deque<User> served;
  bool served_read = true;
  std::shared_ptr<Connection> server;
  std::shared_ptr<Connection> client;
  std::optional<Peer> peer;

 private:
  std::pair<net::Socket, net::Socket> connect();
  void serve(net::Socket socket);
};

}  // namespace hallpass::http2::testing
