#pragma once

#include <boost/json/object.hpp>
#include <string>

namespace hallpass::audit {

/// The `request` of an approval as "POST example.com:443/mcp", or as "CONNECT example.com:443".
std::string request_line(const boost::json::object& request);

/// The same with its first actions. It is not made safe for a terminal.
std::string request_in_brief(const boost::json::object& request);

}  // namespace hallpass::audit
