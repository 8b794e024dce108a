#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grants/address.hpp"

namespace hallpass::control {

using Variables = std::vector<std::pair<std::string, std::string>>;

/// The one variable whose value goes after what the task already has in it, not in its place.
inline constexpr std::string_view java_options_variable = "JAVA_TOOL_OPTIONS";

/// The "host:port" at which clients reach a listener: `advertise` if it is set, else the bound address, with loopback
/// in place of an unspecified one.
std::string proxy_authority(const Endpoint& bound, std::string_view advertise);

/// The task's name is the user, because several clients drop credentials that lack one.
/// The authority of a listener with TLS has "https://" in front.
std::string proxy_url(std::string_view task, std::string_view token, std::string_view authority);
/// For a listener that is one task's own and asks for no credentials.
std::string proxy_url(std::string_view authority);

/// The variables that send unchanged programs through the proxy.
Variables proxy_environment(const std::string& url);

/// The same for a child of this process, to be set over what it inherits. Java's options are kept, and git's ssh goes
/// through `program connect` unless the user has chosen an ssh command. `program` is hallpass's absolute path.
Variables proxy_environment_for_child(const std::string& url, const std::string& program);

}  // namespace hallpass::control
