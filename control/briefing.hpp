#pragma once

#include <span>
#include <string>
#include <string_view>

#include "grants/grant.hpp"
#include "proxy/gate/usage.hpp"

namespace hallpass::control {

/// What an agent should do about a refusal.
std::string advice(const RecentDenial& denial, const Grant& grant);

/// The page at http://hallpass.internal/: what the task may reach, until when, what it was refused, and how to ask.
std::string briefing(const Grant& grant, std::span<const RecentDenial> denials, Instant now);

}  // namespace hallpass::control
