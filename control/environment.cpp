#include "control/environment.hpp"

#include <fmt/core.h>

namespace hallpass::control {

std::string proxy_authority(const Endpoint& bound, std::string_view advertise) {
  if (!advertise.empty()) return std::string(advertise);
  if (!bound.address.is_unspecified()) return bound.text();
  return fmt::format("{}:{}", bound.address.is_v4() ? "127.0.0.1" : "[::1]", bound.port);
}

std::string proxy_url(std::string_view task, std::string_view token, std::string_view authority) {
  return fmt::format("http://{}:{}@{}", task, token, authority);
}

std::vector<std::pair<std::string, std::string>> proxy_environment(const std::string& url) {
  const std::string local = "localhost,127.0.0.1,::1";
  // wget and apt read only the lower case, and curl ignores HTTP_PROXY. Node's fetch reads none unless told to.
  return {{"HTTPS_PROXY", url}, {"https_proxy", url}, {"HTTP_PROXY", url},        {"http_proxy", url},
          {"NO_PROXY", local},  {"no_proxy", local},  {"NODE_USE_ENV_PROXY", "1"}};
}

}  // namespace hallpass::control
