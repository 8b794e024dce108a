#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grants/address.hpp"

namespace hallpass::control {

/// The "host:port" at which clients reach a listener: `advertise` if it is set, else the bound address, with loopback
/// in place of an unspecified one.
std::string proxy_authority(const Endpoint& bound, std::string_view advertise);

/// The task's name is the user, because several clients drop credentials that lack one.
std::string proxy_url(std::string_view task, std::string_view token, std::string_view authority);

/// The variables that send unchanged programs through the proxy.
std::vector<std::pair<std::string, std::string>> proxy_environment(const std::string& url);

}  // namespace hallpass::control
