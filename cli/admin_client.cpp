#include "cli/admin_client.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <system_error>
#include <utility>

#include "base/files/descriptor_passing.hpp"
#include "base/text/lexical.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;
namespace fs = std::filesystem;

constexpr std::chrono::seconds patience{30};
constexpr std::size_t max_reply = std::size_t{256} << 20;
constexpr std::string_view socket_name = "admin.sock";

std::string describe(int error) { return std::error_code(error, std::generic_category()).message(); }

/// 0, or the errno.
int connect_to(int socket, const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  // The send timeout also bounds the wait for a server whose backlog is full.
  const timeval timeout{.tv_sec = patience.count()};
  const bool connected = setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
                         setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
                         connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  return connected ? 0 : errno;
}

int connect_in(int socket, const fs::path& state_dir) {
  const std::string path = state_dir / socket_name;
  if (path.size() < sizeof(sockaddr_un::sun_path)) return connect_to(socket, path);
  // A socket's address holds 107 bytes; the directory's descriptor gives it a shorter name.
  const Descriptor directory(open(state_dir.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (directory.get() < 0) return errno;
  return connect_to(socket, fmt::format("/proc/self/fd/{}/{}", directory.get(), socket_name));
}

std::string explain_connect(int error, const fs::path& state_dir) {
  const std::string_view mend =
      error == EACCES ? "run this as the server's user or as a member of admin.group"
                      : "is the server running? Start it with \"hallpass serve\", or name its --state-dir";
  return fmt::format("cannot reach {}: {}; {}", (state_dir / socket_name).string(), describe(error), mend);
}

/// Stops at an error without reporting it: a server that refuses a request early has still sent its reason.
void send_request(int socket, std::string_view request, std::span<const int> descriptors) {
  while (!request.empty()) {
    const auto sent = send_with_descriptors(socket, request, std::exchange(descriptors, {}));
    if (sent < 0) return;
    request.remove_prefix(static_cast<std::size_t>(sent));
  }
}

/// Everything up to the close that the request asked for.
Result<std::string> receive_reply(int socket) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::string reply;
  std::array<char, 65536> block{};
  while (std::chrono::steady_clock::now() < deadline) {
    const auto count = recv(socket, block.data(), block.size(), 0);
    if (count == 0 || (count < 0 && errno == ECONNRESET)) return reply;
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count < 0) return std::unexpected("the server's answer could not be read: " + describe(errno));
    reply.append(block.data(), static_cast<std::size_t>(count));
    if (reply.size() > max_reply) return std::unexpected("the server's answer is too large");
  }
  return std::unexpected(fmt::format(
      "the server did not answer within {}s; it may still carry out the request, so check with \"hallpass grant list\"",
      patience.count()));
}

std::unexpected<AdminError> failure(std::string message, int exit_status = exit_failed) {
  return std::unexpected(AdminError{exit_status, std::move(message)});
}

AdminAnswer interpret(std::string_view reply) {
  constexpr std::size_t status_at = std::string_view("HTTP/1.1 ").size();
  const auto head_end = reply.find("\r\n\r\n");
  if (!reply.starts_with("HTTP/1.") || head_end == std::string_view::npos || head_end < status_at + 3) {
    return failure("the server closed the connection without an answer; see its messages");
  }
  int status = 0;
  std::from_chars(reply.data() + status_at, reply.data() + status_at + 3, status);
  // An object that was cut short does not parse, so there is no need to compare lengths.
  json::error_code error;
  json::value body = json::parse(reply.substr(head_end + 4), error);
  if (error || !body.is_object())
    return failure(fmt::format("the server's answer ({}) is cut short or not JSON", status));
  json::object& object = body.get_object();
  if (status / 100 == 2) return std::move(object);

  std::string message = text_of(object, "detail");
  if (message.empty()) message = fmt::format("the server answered {}", status);
  if (const auto reason = text_of(object, "reason"); !reason.empty()) message += fmt::format(" ({})", reason);
  return failure(std::move(message), status == 400 ? exit_usage : exit_failed);
}

}  // namespace

AdminAnswer converse(int socket, std::string_view request, std::span<const int> descriptors) {
  send_request(socket, request, descriptors);
  const auto reply = receive_reply(socket);
  if (!reply) return failure(reply.error());
  return interpret(*reply);
}

Result<Descriptor> connect_admin(const fs::path& state_dir) {
  Descriptor connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!connection) return std::unexpected("cannot open a socket: " + describe(errno));
  if (const int error = connect_in(connection.get(), state_dir); error != 0) {
    return std::unexpected(explain_connect(error, state_dir));
  }
  return connection;
}

AdminAnswer call_admin(const fs::path& state_dir, std::string_view method, std::string_view target,
                       const std::optional<json::object>& body, std::span<const int> descriptors) {
  const Result<Descriptor> connection = connect_admin(state_dir);
  if (!connection) return failure(connection.error());
  const std::string content = body ? json::serialize(*body) : "";
  return converse(
      connection->get(),
      fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{}Content-Length: {}\r\n\r\n{}", method,
                  target, body ? "Content-Type: application/json\r\n" : "", content.size(), content),
      descriptors);
}

AdminAnswer call_admin(const Arguments& arguments, std::string_view method, std::string_view target,
                       const std::optional<json::object>& body) {
  const auto state_dir = config::locate_state_dir(config_sources(arguments));
  if (!state_dir) return failure(state_dir.error(), exit_usage);
  return call_admin(*state_dir, method, target, body);
}

std::string url_encode(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (lexical::is_alphanumeric(c) || std::string_view("-._~").contains(c)) {
      out += c;
    } else {
      out += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return out;
}

std::string text_of(const json::object& object, std::string_view key) {
  const json::value* value = object.if_contains(key);
  if (value == nullptr || value->is_null()) return {};
  return value->is_string() ? std::string(value->get_string()) : json::serialize(*value);
}

}  // namespace hallpass::cli
