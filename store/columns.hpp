#pragma once

#include <string>
#include <string_view>

#include "grants/terms/grant.hpp"
#include "grants/terms/spending.hpp"

// The columns in which both databases keep JSON.
namespace hallpass::store {

/// All of a grant but its token hash.
Result<Grant> read_terms(std::string_view column);

/// An object with a count for each rule.
std::string uses_as_json(const Spending& spending);
Result<void> add_uses(std::string_view column, std::string_view grant, Spending& sum);

}  // namespace hallpass::store
