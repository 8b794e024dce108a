#include "cli/admin_client.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/un.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cerrno>
#include <chrono>
#include <utility>

#include "base/text/json_fields.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;
namespace fs = std::filesystem;

constexpr std::chrono::seconds patience{30};
constexpr std::size_t max_reply = std::size_t{256} << 20;
constexpr std::string_view socket_name = "admin.sock";

std::unexpected<Failure> failure(const std::string& message, int exit_status = exit_failed) {
  return std::unexpected(Failure(exit_status, message));
}

}  // namespace

http::Request json_request(std::string_view method, std::string url, const std::optional<json::object>& body) {
  http::Request request{
      .method = std::string(method), .url = std::move(url), .patience = patience, .max_body = max_reply};
  if (!body) return request;
  request.fields.emplace_back("Content-Type: application/json");
  request.body = json::serialize(*body);
  return request;
}

AdminAnswer answer_in(const http::Reply& reply) {
  const int status = reply.status;
  json::error_code error;
  json::value body = json::parse(reply.body, error);
  if (error || !body.is_object())
    return failure(fmt::format("the server's answer ({}) is cut short or not JSON", status));
  json::object& object = body.get_object();
  if (status / 100 == 2) return std::move(object);

  std::string message = text_of(object, "detail");
  if (message.empty()) message = fmt::format("the server answered {}", status);
  if (const auto reason = text_of(object, "reason"); !reason.empty()) message += fmt::format(" ({})", reason);
  return failure(message, status == 400 ? exit_usage : exit_failed);
}

AdminSocket::AdminSocket(const fs::path& state_dir) : path_(state_dir / socket_name), address_(path_) {
  if (address_.size() < sizeof(sockaddr_un::sun_path)) return;
  // A socket's address holds 107 bytes; the directory's descriptor gives it a shorter name.
  directory_ = Descriptor(open(state_dir.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  address_ = fmt::format("/proc/self/fd/{}/{}", directory_.get(), socket_name);
}

http::Request AdminSocket::request(std::string_view method, std::string_view target,
                                   const std::optional<json::object>& body) const {
  http::Request call = json_request(method, fmt::format("http://localhost{}", target), body);
  call.unix_socket = address_;
  return call;
}

std::string AdminSocket::explain(const http::Fault& fault) const {
  using enum http::Fault::Kind;
  if (fault.kind == unreachable) {
    const std::string_view mend =
        fault.error == EACCES ? "run this as the server's user or as a member of admin.group"
                              : "is the server running? Start it with \"hallpass serve\", or name its --state-dir";
    return fmt::format("cannot reach {}: {}; {}", path_, fault.text, mend);
  }
  if (fault.kind == no_answer) return "the server closed the connection without an answer; see its messages";
  if (fault.kind != timed_out) return "the call to the server failed: " + fault.text;
  return fmt::format(
      "the server did not answer within {}s; it may still carry out the request, so check with \"hallpass grant list\"",
      patience.count());
}

AdminAnswer call_admin(const fs::path& state_dir, std::string_view method, std::string_view target,
                       const std::optional<json::object>& body, std::span<const int> descriptors) {
  const AdminSocket socket(state_dir);
  http::Request request = socket.request(method, target, body);
  request.descriptors.assign(descriptors.begin(), descriptors.end());
  const auto reply = http::fetch(std::move(request));
  return reply ? answer_in(*reply) : failure(socket.explain(reply.error()));
}

AdminAnswer call_admin(const Arguments& arguments, std::string_view method, std::string_view target,
                       const std::optional<json::object>& body) {
  const auto state_dir = config::locate_state_dir(config_sources(arguments));
  if (!state_dir) return failure(state_dir.error(), exit_usage);
  return call_admin(*state_dir, method, target, body);
}

json::array fetch_list(const Arguments& arguments, std::string_view route, const std::string& query) {
  json::array items;
  for (std::string after;;) {
    std::string conditions = query + (after.empty() ? "" : "&after=" + url_encode(after));
    if (!conditions.empty()) conditions.front() = '?';
    const json::object page = or_fail(call_admin(arguments, "GET", std::string(route) + conditions));
    for (const json::value& item : array_field(page, "items")) items.push_back(item);
    std::string next = text_of(page, "next");
    if (next.empty()) return items;
    if (next == after) throw Failure(exit_failed, "the server gave the same page twice");
    after = std::move(next);
  }
}

std::string text_of(const json::object& object, std::string_view key) {
  const json::value* value = object.if_contains(key);
  if (value == nullptr || value->is_null()) return {};
  return value->is_string() ? std::string(value->get_string()) : json::serialize(*value);
}

}  // namespace hallpass::cli
