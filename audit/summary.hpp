#pragma once

#include <boost/json/object.hpp>
#include <filesystem>
#include <string>

#include "grants/units.hpp"

namespace hallpass::audit {

/// Each list of a summary holds at most this many rows. The totals count everything.
inline constexpr std::size_t max_summary_rows = 100'000;

/// Where traffic went, what was refused and how that was answered, as docs/monitoring.md describes it.
/// With a `task`, for its grants and their descendants alone.
Result<boost::json::object> summarize(const std::filesystem::path& directory, const std::string& task);

}  // namespace hallpass::audit
