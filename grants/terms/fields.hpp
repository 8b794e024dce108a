#pragma once

#include "grants/terms/grant.hpp"

namespace hallpass {

/// Whether two versions of a grant agree in every field, in their state and in their token. `ended_at` does not count.
bool same_terms(const Grant& one, const Grant& other);

}  // namespace hallpass
