#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <boost/json/value.hpp>
#include <cstdint>
#include <optional>
#include <string_view>

namespace hallpass {

/// Empty if the field is absent, null or of another type.
std::string_view text_field(const boost::json::object& object, std::string_view key);
std::optional<std::uint64_t> number_field(const boost::json::object& object, std::string_view key);
const boost::json::object& object_field(const boost::json::object& object, std::string_view key);
const boost::json::array& array_field(const boost::json::object& object, std::string_view key);

/// Null in place of an empty text.
boost::json::value text_or_null(std::string_view text);

}  // namespace hallpass
