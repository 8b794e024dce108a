#pragma once

#include <span>
#include <vector>

#include "audit/read/search.hpp"

namespace hallpass::audit {

/// Takes a record and the position of its log among the directories, and returns whether to go on.
using MergedVisitor = std::function<bool(std::size_t log, std::string_view line)>;

/// Searches many logs as one, in the order of their records' times. Only logs whose times overlap are open at once.
/// Gives for each log what is wrong with it, or an empty text; what can be read of it is visited all the same.
std::vector<std::string> search_merged(std::span<const std::filesystem::path> directories, const Query& query,
                                       const MergedVisitor& visit);

}  // namespace hallpass::audit
