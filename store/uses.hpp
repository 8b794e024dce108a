#pragma once

#include <string>
#include <string_view>

#include "base/units.hpp"
#include "grants/terms/spending.hpp"

// The column `uses` of both databases: a JSON object with a count for each rule.
namespace hallpass::store {

std::string uses_as_json(const Spending& spending);
Result<void> add_uses(std::string_view column, std::string_view grant, Spending& sum);

}  // namespace hallpass::store
