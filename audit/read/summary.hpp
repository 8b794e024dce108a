#pragma once

#include <array>
#include <boost/json/object.hpp>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "grants/reason.hpp"

namespace hallpass::audit {

/// The ends of a request that its grant allowed, and to which the other side gave no usable answer.
inline constexpr std::array failures{Reason::connect_failed, Reason::connect_timeout, Reason::upstream_invalid,
                                     Reason::upstream_tls_failed};

/// Each list of a summary holds at most this many rows. The totals count everything.
inline constexpr std::size_t max_summary_rows = 100'000;

/// Where traffic went, what was refused and how that was answered, as docs/monitoring.md describes it.
/// With a `task`, for its grants and their descendants alone.
Result<boost::json::object> summarize(const std::filesystem::path& directory, const std::string& task);

/// Takes a record and the node that it is from, and returns whether to go on.
using NodeLineVisitor = std::function<bool(std::string_view node, std::string_view line)>;

/// The same for the records of many nodes, which `read` visits in the order of their times. It adds `nodes`,
/// or with another `unit` such as "run", `runs`.
Result<boost::json::object> summarize_nodes(const std::function<Result<void>(const NodeLineVisitor&)>& read,
                                            const std::string& task, const std::string& unit = "node");

}  // namespace hallpass::audit
