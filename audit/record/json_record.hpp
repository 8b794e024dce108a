#pragma once

#include <boost/json/object.hpp>
#include <string_view>

#include "audit/write/log.hpp"
#include "base/text/json_fields.hpp"

// Records as JSON values, for everything but the two kinds that each request writes.
namespace hallpass::audit {

/// A record of any type. Its strings are made valid UTF-8 and cleared of tokens.
Batch make_record(std::string_view type, const boost::json::object& fields);

Result<boost::json::object> parse_record(std::string_view line);

}  // namespace hallpass::audit
