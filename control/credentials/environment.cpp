#include "control/credentials/environment.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/value.hpp>

#include "base/system.hpp"
#include "base/text/terminal.hpp"
#include "base/text/url.hpp"
#include "config/credentials/recognition.hpp"
#include "control/credentials/trust.hpp"

namespace hallpass::control {
namespace {

/// GIT_SSH_COMMAND outranks core.sshCommand, and an option outranks ssh's own files. So this runs the command that git
/// would have run, and adds a ProxyCommand only where ssh has none and the host is not on loopback.
constexpr const char* git_ssh_command =
    R"sh(via_proxy() { ssh=$(git config core.sshCommand || echo ssh); )sh"
    R"sh(eval "$ssh"' -G "$@"' 2>/dev/null | grep -Eq '^(proxy(command|jump) |hostname (localhost|127[.0-9]+|::1)$)' )sh"
    R"sh(|| set -- -o 'ProxyCommand="$HALLPASS_PROGRAM" connect %h %p' "$@"; eval "$ssh"' "$@"'; }; via_proxy)sh";

/// Without the token: every JVM prints this variable at start, and Java's own clients would not send it.
/// Maven 3.9 heeds the properties only when it is told to.
std::string java_options(std::string_view url) {
  const std::string_view authority = split_url(url).authority;
  const std::size_t colon = authority.rfind(':');
  return fmt::format(
      "-Dhttp.proxyHost={0} -Dhttp.proxyPort={1} -Dhttps.proxyHost={0} -Dhttps.proxyPort={1} "
      "-Daether.connector.http.useSystemProperties=true",
      authority.substr(0, colon), authority.substr(colon + 1));
}

/// Most of these replace a client's roots, so the bundle has the system's too.
constexpr std::array bundle_variables{"SSL_CERT_FILE",     "REQUESTS_CA_BUNDLE",  "CURL_CA_BUNDLE",
                                      "GIT_SSL_CAINFO",    "NODE_EXTRA_CA_CERTS", "PIP_CERT",
                                      "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",       "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
                                      "HTTPLIB2_CA_CERTS"};

void add_trust(const std::filesystem::path& folder, Variables& variables) {
  const std::string keystore = folder / keystore_file_name;
  const std::string_view quote = keystore.find_first_of(" '") == std::string::npos ? "" : "\"";
  for (auto& [name, value] : variables) {
    if (name != java_options_variable) continue;
    // A type or password that the task has set belongs to another store.
    value += fmt::format(" {0}={1}{2}{1} {0}Type=JKS {0}Password={3}", "-Djavax.net.ssl.trustStore", quote, keystore,
                         keystore_password);
  }
  for (const char* name : bundle_variables) variables.emplace_back(name, folder / bundle_file_name);
  variables.emplace_back("WGETRC", folder / wget_file_name);
  variables.emplace_back("APT_CONFIG", folder / apt_file_name);
}

void add_outfit(const Outfit& outfit, Variables& variables) {
  if (outfit.trust_dir.empty()) return;
  variables.emplace_back(trust_dir_variable, outfit.trust_dir);
  if (outfit.inspected) add_trust(outfit.trust_dir, variables);
  for (const auto& [name, placeholder] : outfit.placeholders) {
    if (std::ranges::count(variables, name, &Variables::value_type::first) == 0)
      variables.emplace_back(name, placeholder);
  }
}

}  // namespace

Outfit Outfitter::outfit(std::span<const Grant* const> lineage) const {
  if (trust_dir.empty() || lineage.empty()) return {};
  const auto inspects = [](const Grant* grant) { return needs_inspection(*grant); };
  const std::vector<std::string>& secrets = lineage.front()->secrets;
  Outfit outfit{.trust_dir = trust_dir,
                .inspected = policy_inspects || !secrets.empty() || std::ranges::any_of(lineage, inspects)};
  for (const std::string& secret : secrets) {
    if (const auto found = placeholders.find(secret); found != placeholders.end())
      outfit.placeholders.push_back(found->second);
  }
  return outfit;
}

Outfit outfit_of(const boost::json::object& grant) {
  Outfit outfit;
  const boost::json::value* env = grant.if_contains("env");
  if (env == nullptr || !env->is_object()) return outfit;
  for (const auto& entry : env->get_object()) {
    if (!entry.value().is_string()) continue;
    const std::string_view name = entry.key();
    const std::string_view value = entry.value().get_string();
    if (name == trust_dir_variable) outfit.trust_dir = value;
    if (name == bundle_variables.front()) outfit.inspected = true;
    if (config::is_placeholder(name, value)) outfit.placeholders.emplace_back(name, value);
  }
  return outfit;
}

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

Variables proxy_environment(const std::string& url, const Outfit& outfit) {
  const std::string local = "localhost,127.0.0.1,::1,0.0.0.0";
  // wget and apt read only the lower case, and curl ignores HTTP_PROXY.
  Variables variables{{"HTTPS_PROXY", url},
                      {"https_proxy", url},
                      {"HTTP_PROXY", url},
                      {"http_proxy", url},
                      // Chromium prefers this one, so a value left from another proxy must not stand.
                      {"ALL_PROXY", url},
                      {"all_proxy", url},
                      {"NO_PROXY", local},
                      {"no_proxy", local},
                      // Yarn 2 and later, Node's fetch and Java read none of the above by themselves.
                      {"YARN_HTTPS_PROXY", url},
                      {"YARN_HTTP_PROXY", url},
                      {"NODE_USE_ENV_PROXY", "1"},
                      {std::string(java_options_variable), java_options(url)}};
  add_outfit(outfit, variables);
  return variables;
}

Variables proxy_environment_for_child(const std::string& url, const std::string& program, const Outfit& outfit) {
  Variables variables = proxy_environment(url, outfit);
  std::erase_if(variables, [](const auto& variable) {
    return (variable.first == "WGETRC" || variable.first == "APT_CONFIG") &&
           !environment_variable(variable.first.c_str()).empty();
  });
  for (auto& [name, value] : variables) {
    const std::string before = environment_variable(name.c_str());
    if (name == java_options_variable && !before.empty()) value = fmt::format("{} {}", before, value);
  }
  if (!program.empty() && environment_variable("GIT_SSH_COMMAND").empty() && environment_variable("GIT_SSH").empty()) {
    variables.emplace_back("HALLPASS_PROGRAM", program);
    variables.emplace_back("GIT_SSH_COMMAND", git_ssh_command);
  }
  return variables;
}

std::string shell_exports(const Variables& variables) {
  std::string out;
  for (const auto& [name, value] : variables) {
    const std::string before = name == java_options_variable ? fmt::format("\"${{{0}:+${0} }}\"", name) : "";
    out += fmt::format("export {}={}{}\n", name, before, shell_quote(value));
  }
  return out;
}

}  // namespace hallpass::control
