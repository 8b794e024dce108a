#pragma once

#include <boost/json/object.hpp>
#include <string_view>

#include "audit/log.hpp"

// Records as JSON values, for everything but the two kinds that each request writes.
namespace hallpass::audit {

/// A record of any type. Its strings are made valid UTF-8 and cleared of tokens.
Batch make_record(std::string_view type, const boost::json::object& fields);

Result<boost::json::object> parse_record(std::string_view line);

/// Empty if the field is absent, null or of another type.
std::string_view text_field(const boost::json::object& record, std::string_view key);
std::optional<std::uint64_t> number_field(const boost::json::object& record, std::string_view key);
const boost::json::object& object_field(const boost::json::object& record, std::string_view key);
const boost::json::array& array_field(const boost::json::object& record, std::string_view key);

}  // namespace hallpass::audit
