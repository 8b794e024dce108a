#include <fmt/core.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "base/files/descriptor.hpp"
#include "base/text/lexical.hpp"
#include "cli/admin_client.hpp"
#include "cli/commands/grants/grant_flags.hpp"
#include "cli/commands/grants/grant_output.hpp"
#include "control/credentials/environment.hpp"
#include "grants/terms/json.hpp"

// This runs inside a sandbox, so it reads no configuration and no state: the proxy variables are all that it has.
namespace hallpass::cli {
namespace {

namespace json = boost::json;

constexpr timeval reply_patience{.tv_sec = 30};

struct ProxyInUse {
  Destination address;
  std::string token;  ///< Empty where the proxy knows the sandbox without one.
};

/// Nothing if it could not stand in a header field.
std::optional<std::string> decode_token(std::string_view text) {
  std::string token;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned byte = static_cast<unsigned char>(text[i]);
    if (byte == '%') {
      if (i + 2 >= text.size()) return std::nullopt;
      const char* end = text.data() + i + 3;
      if (std::from_chars(end - 2, end, byte, 16).ptr != end) return std::nullopt;
      i += 2;
    }
    if (byte <= ' ' || byte > '~') return std::nullopt;
    token += static_cast<char>(byte);
  }
  return token;
}

std::optional<ProxyInUse> parse_proxy_url(std::string_view url) {
  constexpr std::string_view scheme = "http://";
  if (lexical::lowered(url.substr(0, scheme.size())) == scheme) url.remove_prefix(scheme.size());
  if (url.ends_with('/')) url.remove_suffix(1);
  if (url.contains('/')) return std::nullopt;
  std::string_view password;
  if (const std::size_t at = url.rfind('@'); at != std::string_view::npos) {
    if (const std::size_t colon = url.find(':'); colon < at) password = url.substr(colon + 1, at - colon - 1);
    url.remove_prefix(at + 1);
  }
  auto address = Destination::parse(url, 80);
  auto token = decode_token(password);
  if (!address || !token) return std::nullopt;
  return ProxyInUse{std::move(*address), std::move(*token)};
}

Result<ProxyInUse> proxy_in_use() {
  for (const char* variable : {"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"}) {
    const char* url = std::getenv(variable);
    if (url == nullptr || *url == '\0') continue;
    if (auto proxy = parse_proxy_url(url)) return std::move(*proxy);
    // The value is not quoted, because it may hold a password.
    return std::unexpected(fmt::format("${} is not a URL of the form http://[TASK:TOKEN@]HOST:PORT", variable));
  }
  return std::unexpected("neither $HTTPS_PROXY nor $HTTP_PROXY is set; run this inside a task that has a grant");
}

Result<Descriptor> dial_proxy(const Destination& proxy) {
  const auto unreachable = [&](std::string_view why) {
    return std::unexpected(fmt::format("cannot reach the proxy at {}: {}", proxy.text(), why));
  };
  const auto& literal = proxy.host.address();
  const std::string host = literal ? literal->text() : proxy.host.text();
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(proxy.port).c_str(), &hints, &found); error != 0) {
    return unreachable(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> answers(found, freeaddrinfo);
  int error = 0;
  for (const addrinfo* answer = answers.get(); answer != nullptr; answer = answer->ai_next) {
    Descriptor connection(socket(answer->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    // The send timeout also bounds the connect.
    if (connection &&
        setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &reply_patience, sizeof reply_patience) == 0 &&
        setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &reply_patience, sizeof reply_patience) == 0 &&
        connect(connection.get(), answer->ai_addr, answer->ai_addrlen) == 0) {
      return connection;
    }
    error = errno;
  }
  return unreachable(std::generic_category().message(error));
}

std::string delegation_request(const GrantSpec& spec, const std::string& token) {
  const std::string body = json::serialize(to_json(spec));
  return fmt::format(
      "POST http://hallpass.internal/v1/delegations HTTP/1.1\r\nHost: hallpass.internal\r\nConnection: close\r\n"
      "{}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
      token.empty() ? "" : fmt::format("Proxy-Authorization: Bearer {}\r\n", token), body.size(), body);
}

/// Behind a port mapping or a forwarder, only the caller knows the address at which its sandbox reaches the proxy.
void point_at(const Destination& proxy, json::object& child) {
  const std::string url = control::proxy_url(text_of(child, "task"), text_of(child, "token"), proxy.text());
  child["proxy_url"] = url;
  json::object& env = child["env"].get_object();
  control::Outfit outfit = control::outfit_of(child);
  // The same goes for the trust folder.
  const char* own_folder = std::getenv(control::trust_dir_variable);
  if (own_folder != nullptr && *own_folder != '\0' && !outfit.trust_dir.empty()) outfit.trust_dir = own_folder;
  for (const auto& [variable, value] : control::proxy_environment(url, outfit)) env[variable] = value;
}

int delegate(const Arguments& arguments) {
  const auto is_given = [&](const char* format) { return arguments.has(format); };
  if (std::ranges::count_if(std::array{"--json", "--env", "--env-file"}, is_given) > 1) {
    return fail(exit_usage, "--json, --env and --env-file exclude each other; keep one");
  }
  const auto spec = grant_spec_from(arguments);
  if (!spec) return fail(exit_usage, spec.error());
  const auto proxy = proxy_in_use();
  if (!proxy) return fail(exit_usage, proxy.error());
  const auto connection = dial_proxy(proxy->address);
  if (!connection) return fail(exit_failed, connection.error());
  AdminAnswer child = converse(connection->get(), delegation_request(*spec, proxy->token));
  if (!child) return fail(child.error());
  // An empty --env would leave the sub-agent with its parent's token.
  if (text_of(*child, "token").empty() || export_lines(*child).empty()) {
    return fail(exit_failed, fmt::format("the proxy at {} issued no grant; is it hallpass?", proxy->address.text()));
  }

  point_at(proxy->address, *child);
  if (arguments.has("--json")) {
    fmt::print("{}\n", json::serialize(*child));
  } else if (arguments.has("--env-file")) {
    fmt::print("{}", env_file_lines(*child));
  } else {
    fmt::print("{}", arguments.has("--env") ? export_lines(*child) : grant_details(*child));
  }
  return exit_done;
}

}  // namespace

std::vector<Command> delegate_commands() {
  std::vector<Option> options = grant_options();
  for (Option& option : options) option.required = option.name == "--task";
  options.push_back({"--json", "", "Print the answer as JSON"});
  options.push_back({"--env", "", "Print only export lines for a shell to evaluate"});
  options.push_back({"--env-file", "", "Print only NAME=VALUE lines for docker run --env-file"});
  return {{"delegate", "From inside a task, issue a narrower grant for a sub-agent",
           "hallpass delegate --task reviewer --allow api.github.com --ttl 5m --env", std::move(options), delegate}};
}

}  // namespace hallpass::cli
