#pragma once

#include <boost/json/fwd.hpp>
#include <string_view>

namespace hallpass::audit {

/// The `facts.lookup` of a tunnel that was opened only so that its requests can be asked about.
inline constexpr std::string_view deferred_lookup = "deferred";

/// Whether a decision is for such a tunnel, which has itself reached nothing.
bool is_deferred(const boost::json::object& decision);

}  // namespace hallpass::audit
