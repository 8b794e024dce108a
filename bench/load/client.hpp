#pragma once

#include <string>
#include <vector>

#include "bench/load/loop.hpp"

namespace hallpass::bench {

/// What one unit of work is.
enum class Workload : std::uint8_t {
  connect,  ///< A new tunnel, one 200-byte round trip, and a close.
  http,     ///< A GET of 1 KiB on a connection that is kept.
  bulk,     ///< A download through a tunnel that is kept.
  stream,   ///< A 200-byte round trip through a tunnel that is kept.
  deny,     ///< A new connection, whose CONNECT must get a 403.
};

/// What all clients share.
struct Job {
  Workload workload{};
  std::uint16_t proxy_port = 0;
  std::string authority;
  std::vector<std::string> credentials;  ///< For Basic, in base64. Requests take them in turn.
  bool tunnel = true;                    ///< Whether a connection starts with a CONNECT.

  double end = 0;                 ///< Clients start another unit until then.
  bool compare_downloads = true;  ///< Otherwise the kernel discards them, or the generator would be the limit.
  bool expect_cut = false;

  std::size_t busy = 0;
  std::size_t serial = 0;
  std::size_t connections = 0;
  std::size_t cut = 0;
  std::vector<double> latencies;  ///< In seconds, one for each finished unit.
};

/// Does one unit after another, and fails on any wrong status, byte or early close.
class Client final : public Watcher {
 public:
  explicit Client(Job& job) : job_(job) {}

  void start();
  void on_events(std::uint32_t events) override;

 private:
  enum class State : std::uint8_t { resting, dialling, tunnel_head, head, body, echo, download };

  void begin_unit();
  void finish_unit(bool hang_up);
  void send_request(std::string_view before_authority, std::string_view path, State next);
  void send_payload();
  void on_connected(std::uint32_t events);
  void on_head();
  void on_body();
  void on_echo();
  void on_download(std::string_view data);
  void on_closed();

  Job& job_;
  int fd_ = -1;
  State state_ = State::resting;
  double started_ = 0;
  std::size_t body_length_ = 0;
  std::size_t downloaded_ = 0;
  bool last_reply_ = false;
  std::string input_;
  std::string output_;
};

}  // namespace hallpass::bench
