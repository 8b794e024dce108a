#include "control/environment.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "config/url.hpp"

namespace hallpass::control {
namespace {

/// GIT_SSH_COMMAND outranks core.sshCommand, and an option outranks ssh's own files. So this runs the command that git
/// would have run, and adds a ProxyCommand only where ssh has none and the host is not on loopback.
constexpr const char* git_ssh_command =
    R"sh(via_proxy() { ssh=$(git config core.sshCommand || echo ssh); )sh"
    R"sh(eval "$ssh"' -G "$@"' 2>/dev/null | grep -Eq '^(proxy(command|jump) |hostname (localhost|127[.0-9]+|::1)$)' )sh"
    R"sh(|| set -- -o 'ProxyCommand="$HALLPASS_PROGRAM" connect %h %p' "$@"; eval "$ssh"' "$@"'; }; via_proxy)sh";

std::string_view inherited(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Without the token: every JVM prints this variable at start, and Java's own clients would not send it.
std::string java_options(std::string_view url) {
  const std::string_view authority = config::split_url(url).authority;
  const std::size_t colon = authority.rfind(':');
  return fmt::format("-Dhttp.proxyHost={0} -Dhttp.proxyPort={1} -Dhttps.proxyHost={0} -Dhttps.proxyPort={1}",
                     authority.substr(0, colon), authority.substr(colon + 1));
}

}  // namespace

std::string proxy_authority(const Endpoint& bound, std::string_view advertise) {
  if (!advertise.empty()) return std::string(advertise);
  if (!bound.address.is_unspecified()) return bound.text();
  return fmt::format("{}:{}", bound.address.is_v4() ? "127.0.0.1" : "[::1]", bound.port);
}

std::string proxy_url(std::string_view task, std::string_view token, std::string_view authority) {
  constexpr std::string_view secure = "https://";
  if (authority.starts_with(secure))
    return fmt::format("{}{}:{}@{}", secure, task, token, authority.substr(secure.size()));
  return fmt::format("http://{}:{}@{}", task, token, authority);
}

std::string proxy_url(std::string_view authority) { return fmt::format("http://{}", authority); }

Variables proxy_environment(const std::string& url) {
  const std::string local = "localhost,127.0.0.1,::1";
  // wget and apt read only the lower case, and curl ignores HTTP_PROXY.
  return {{"HTTPS_PROXY", url},
          {"https_proxy", url},
          {"HTTP_PROXY", url},
          {"http_proxy", url},
          // Chromium prefers this one, so a value left from another proxy must not stand.
          {"ALL_PROXY", url},
          {"all_proxy", url},
          {"NO_PROXY", local},
          {"no_proxy", local},
          // Node's fetch and Java read none of the above by themselves.
          {"NODE_USE_ENV_PROXY", "1"},
          {std::string(java_options_variable), java_options(url)}};
}

Variables proxy_environment_for_child(const std::string& url, const std::string& program) {
  Variables variables = proxy_environment(url);
  for (auto& [name, value] : variables) {
    const std::string_view before = inherited(name.c_str());
    if (name == java_options_variable && !before.empty()) value = fmt::format("{} {}", before, value);
  }
  if (!program.empty() && inherited("GIT_SSH_COMMAND").empty() && inherited("GIT_SSH").empty()) {
    variables.emplace_back("HALLPASS_PROGRAM", program);
    variables.emplace_back("GIT_SSH_COMMAND", git_ssh_command);
  }
  return variables;
}

}  // namespace hallpass::control
