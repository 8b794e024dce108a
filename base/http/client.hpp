#pragma once

#include <cstdint>
#include <expected>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/units.hpp"

// The calls that hallpass makes for itself, over libcurl. A call goes where it says and nowhere else: no proxy
// variable, redirect or .netrc counts. TLS is 1.2 or later, and the chain and the name are always verified.
namespace hallpass::http {

struct Request {
  std::string method = "GET";  ///< CONNECT opens a tunnel through `proxy` to the host and port of `url`.
  std::string url;
  std::vector<std::string> fields;  ///< Each as "Name: value".
  std::optional<std::string> body;

  std::string proxy;  ///< An http or https URL, without credentials.
  std::string proxy_authorization;
  std::string unix_socket;       ///< A path to dial in place of the URL's host.
  std::vector<int> descriptors;  ///< Passed over that socket.
  /// "HOST:PORT:ADDRESS[,ADDRESS...]", in place of asking the system's resolver.
  std::string resolved;
  /// In place of the system's roots, which SSL_CERT_FILE and SSL_CERT_DIR may move.
  std::filesystem::path ca_file;

  Duration patience{};       ///< For the whole call, or the opening of a tunnel. Zero is no limit.
  std::size_t max_body = 0;  ///< Of the reply. With 0, the call ends at the reply's head.
};

struct Reply {
  int status = 0;  ///< 0 until the head is whole.
  std::string status_line;
  std::string body;
};

struct Fault {
  enum class Kind : std::uint8_t { unreachable, timed_out, no_answer, not_http, other };
  Kind kind = Kind::other;
  std::string text;  ///< It holds no part of the request but the host.
  int error = 0;     ///< The errno of a dial that failed.
};

/// One call, which moves only inside `advance`. One thread at a time may use it.
class Exchange {
 public:
  explicit Exchange(Request request);
  ~Exchange();

  /// Does what can be done within `wait`. False once the call has ended.
  bool advance(Duration wait);
  /// What has come so far. A caller that reads a stream takes the body away.
  Reply& reply();
  const std::optional<Fault>& fault() const;

  // For a tunnel that is open. These never wait, and give nothing if `socket` has to be polled first.
  int socket() const;
  /// 0 at the end.
  Result<std::optional<std::size_t>> receive(std::span<char> into);
  Result<std::optional<std::size_t>> send(std::string_view bytes);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Waits for the whole reply. `must_stop` is asked at least every 50 ms, and ends the call as `timed_out`.
std::expected<Reply, Fault> fetch(Request request, const std::function<bool()>& must_stop = {});

}  // namespace hallpass::http
