#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

struct ssl_st;
struct ssl_ctx_st;

namespace hallpass::test {

/// How long a test waits for what must happen. Generous, for a loaded machine under sanitizers.
inline constexpr std::chrono::milliseconds patience = std::chrono::seconds(20);

/// Polls until the condition holds; false if it never did.
bool eventually(const std::function<bool()>& condition);

/// Raises this process's limit on descriptors as far as it may.
void allow_many_descriptors();

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

/// A TCP socket bound to a loopback address of either family. Port 0 picks a free one.
Descriptor bound_socket(const std::string& address, std::uint16_t port);
std::uint16_t local_port(const Descriptor& socket);

/// An HTTP/1 request or reply, read without the product's parser.
struct HttpMessage {
  std::string head;  ///< With its blank line.
  std::string body;  ///< Without chunk framing.

  std::string line() const { return head.substr(0, head.find('\r')); }
  std::string method() const { return head.substr(0, head.find(' ')); }
  std::string target() const;
  int status() const;  ///< 0 for a request.
  /// The values of the fields of that name, in any letter case, joined by ", ".
  std::optional<std::string> field(std::string_view name) const;
};

/// The peer closed, reset or kept silent where the test needed more of it.
struct ConnectionError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One end of a stream, with blocking calls that give up after `patience`.
/// Without TLS, one thread may send while another reads.
class Connection {
 public:
  /// Once `cancel` is readable, every wait throws.
  explicit Connection(Descriptor socket, int cancel = -1);
  /// From the address `from`, if it is given.
  static Connection dial(const std::string& address, std::uint16_t port, const std::string& from = {});
  static Connection dial_unix(const std::filesystem::path& path);

  void accept_tls(ssl_ctx_st* context);
  /// The first read or send throws unless the peer is `name` by a strict check against the roots in that PEM file.
  void connect_tls(const std::string& name, const std::filesystem::path& roots);

  Connection& send(std::string_view bytes);
  /// False if the peer went away first.
  bool try_send(std::string_view bytes);
  /// Sends until the peer has taken nothing for a while. Not for TLS.
  void send_until_full();
  /// Sends FIN and goes on reading.
  void finish_sending();
  void close();
  void reset();

  /// Whatever has arrived; empty at the end of the stream.
  std::string read_some();
  std::string read(std::size_t count);
  /// Up to and with the mark.
  std::string read_until(std::string_view mark);
  /// Up to a close or a reset.
  std::string read_to_end();
  /// Reads to the end, and tells whether that was a reset rather than a close.
  bool ends_in_reset();
  /// Whether the stream stays open for that long with nothing to read.
  bool stays_quiet(std::chrono::milliseconds time);

  HttpMessage read_head();
  /// Throws if the body is cut short, or if a reset ends it.
  HttpMessage read_body(HttpMessage message);
  HttpMessage read_message() { return read_body(read_head()); }

 private:
  bool ready(short events, std::chrono::milliseconds time) const;
  void await(short events) const;
  bool fill();
  void need_more();
  std::string take(std::size_t count);
  std::string read_chunks();

  Descriptor socket_;
  int cancel_;
  std::shared_ptr<ssl_st> tls_;
  std::string buffer_;
  bool ended_ = false;
  bool was_reset_ = false;
};

/// One chunk of a chunked body; the last one if `data` is empty.
std::string chunk(std::string_view data);

}  // namespace hallpass::test
