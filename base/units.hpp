#pragma once

#include <chrono>
#include <cstdint>
#include <expected>
#include <optional>
#include <string>
#include <string_view>

namespace hallpass {

using Duration = std::chrono::milliseconds;
using Instant = std::chrono::sys_time<Duration>;
inline constexpr Instant never = Instant::max();

/// A value, or a sentence for the user that names the fault and the mend.
template <class T>
using Result = std::expected<T, std::string>;

/// "100ms", "90s", "1h30m", "7d". A number without a unit is an error.
Result<Duration> parse_duration(std::string_view text);
std::string format_duration(Duration duration);

/// "512", "10MB" (10^6), "2GiB" (2^30).
Result<std::uint64_t> parse_size(std::string_view text);

/// RFC 3339 in UTC with milliseconds: "2026-12-25T10:15:00.000Z".
void append_instant(std::string& out, Instant instant);
std::string format_instant(Instant instant);
std::optional<Instant> parse_instant(std::string_view text);

}  // namespace hallpass
