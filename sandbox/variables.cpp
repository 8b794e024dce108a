#include "sandbox/variables.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/text/token.hpp"
#include "base/text/words.hpp"
#include "control/credentials/environment.hpp"

namespace hallpass::sandbox {
namespace {

/// Besides https_proxy and its kin: npm_config_proxy, PIP_PROXY, CARGO_HTTP_PROXY, PROXY_PASSWORD. Not GOPROXY.
bool is_proxy_setting(std::string_view name) {
  const std::string lower = lowered(name);
  return lower.ends_with("_proxy") || lower == "npm_config_noproxy" || lower.contains("proxy_pass") ||
         lower.contains("proxy_user");
}

/// "USER:PASSWORD@" of a URL, or nothing.
std::string credentials_in(std::string_view url) {
  if (const std::size_t scheme = url.find("://"); scheme != std::string_view::npos) url.remove_prefix(scheme + 3);
  const std::size_t at = url.rfind('@');
  return at == std::string_view::npos || !url.substr(0, at).contains(':') ? "" : std::string(url.substr(0, at + 1));
}

bool holds_token(const std::string& value) {
  std::string masked = value;
  mask_tokens(masked);
  return masked != value;
}

/// JAVA_TOOL_OPTIONS, MAVEN_OPTS and the like hold other options too, which stay.
std::string without_java_proxy(std::string_view options) {
  std::string kept;
  for (const std::string_view word : split(options, ' ')) {
    if (word.starts_with("-D") && lowered(word.substr(0, word.find('='))).contains("proxy") &&
        (word.starts_with("-Dhttp") || word.starts_with("-Dsocks") || word.starts_with("-Dftp"))) {
      continue;
    }
    kept.append(word).push_back(' ');
  }
  if (!kept.empty()) kept.pop_back();
  return kept;
}

}  // namespace

void remove_proxy_variables() {
  control::Variables variables;
  std::vector<std::string> credentials;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals == std::string_view::npos) continue;
    const auto& [name, value] = variables.emplace_back(text.substr(0, equals), text.substr(equals + 1));
    if (std::string found = credentials_in(value); is_proxy_setting(name) && !found.empty()) {
      credentials.push_back(std::move(found));
    }
  }
  for (const auto& variable : variables) {
    const std::string& name = variable.first;
    const std::string value = without_java_proxy(variable.second);
    const auto is_repeated = [&](const std::string& secret) { return value.contains(secret); };
    if (is_proxy_setting(name) || holds_token(value) || std::ranges::any_of(credentials, is_repeated)) {
      ::unsetenv(name.c_str());
    } else if (value != variable.second) {
      ::setenv(name.c_str(), value.c_str(), 1);
    }
  }
}

}  // namespace hallpass::sandbox
