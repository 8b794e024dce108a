#include "base/units.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "base/text/lexical.hpp"

namespace hallpass {
namespace {

namespace chrono = std::chrono;
using namespace lexical;

struct Unit {
  std::string_view name;
  std::uint64_t size;
};

constexpr std::uint64_t day_ms = 86'400'000;
// Keeps every sum of an instant and a duration far from overflow, even in nanoseconds.
constexpr std::uint64_t longest_ms = 36'500 * day_ms;

constexpr auto time_units =
    std::to_array<Unit>({{"d", day_ms}, {"h", 3'600'000}, {"m", 60'000}, {"s", 1000}, {"ms", 1}});
constexpr auto size_units = std::to_array<Unit>({{"", 1},
                                                 {"b", 1},
                                                 {"kb", 1000},
                                                 {"mb", 1'000'000},
                                                 {"gb", 1'000'000'000},
                                                 {"tb", 1'000'000'000'000},
                                                 {"kib", 1ULL << 10},
                                                 {"mib", 1ULL << 20},
                                                 {"gib", 1ULL << 30},
                                                 {"tib", 1ULL << 40}});

// The years that RFC 3339 can spell.
constexpr Instant first_instant = chrono::sys_days(chrono::year(0) / 1 / 1);
constexpr Instant last_instant = chrono::sys_days(chrono::year(10000) / 1 / 1) - Duration(1);

const Unit* find_unit(std::span<const Unit> units, std::string_view name) {
  const auto found = std::ranges::find(units, name, &Unit::name);
  return found == units.end() ? nullptr : &*found;
}

void put_digits(char* out, int width, std::int64_t number) {
  for (int i = width - 1; i >= 0; --i, number /= 10) out[i] = static_cast<char>('0' + number % 10);
}

/// In `shape`, '0' stands for any digit.
bool has_shape(std::string_view text, std::string_view shape) {
  return std::ranges::equal(text, shape, [](char c, char s) { return s == '0' ? is_digit(c) : to_lower(c) == s; });
}

int number_at(std::string_view text, std::size_t at, std::size_t width) {
  int number = 0;
  for (const char c : text.substr(at, width)) number = number * 10 + (c - '0');
  return number;
}

std::optional<Duration> parse_offset(std::string_view text) {
  if (has_shape(text, "z")) return Duration::zero();
  if (!has_shape(text, "+00:00") && !has_shape(text, "-00:00")) return std::nullopt;
  const int hours = number_at(text, 1, 2);
  const int minutes = number_at(text, 4, 2);
  if (hours > 23 || minutes > 59) return std::nullopt;
  const Duration offset = chrono::hours(hours) + chrono::minutes(minutes);
  return text.front() == '-' ? -offset : offset;
}

}  // namespace

Result<Duration> parse_duration(std::string_view text) {
  std::string_view rest = trimmed(text);
  std::uint64_t total = 0;
  do {
    const std::string_view digits = take_while(rest, is_digit);
    const std::string_view name = take_while(rest, is_letter);
    if (!digits.empty() && name.empty() && rest.empty()) {
      return std::unexpected(quote(text) + " needs a unit: add ms, s, m, h or d, as in 30s");
    }
    const Unit* unit = find_unit(time_units, name);
    if (digits.empty() || unit == nullptr) {
      return std::unexpected(quote(text) +
                             " is not a duration: write whole numbers with ms, s, m, h or d, as in 1h30m");
    }
    const auto count = parse_number(digits, (longest_ms - total) / unit->size);
    if (!count) return std::unexpected(quote(text) + " is too long: write at most 36500d");
    total += *count * unit->size;
  } while (!rest.empty());
  return Duration(total);
}

std::string format_duration(Duration duration) {
  if (duration == Duration::zero()) return "0s";
  const bool negative = duration < Duration::zero();
  std::string out = negative ? "-" : "";
  auto rest = static_cast<std::uint64_t>(duration.count());
  if (negative) rest = 0 - rest;
  for (const Unit& unit : time_units) {
    // People write 24h and 36h, but 7d.
    if (rest < (unit.size == day_ms ? 2 * day_ms : unit.size)) continue;
    out += std::to_string(rest / unit.size);
    out += unit.name;
    rest %= unit.size;
  }
  return out;
}

Result<std::uint64_t> parse_size(std::string_view text) {
  std::string_view rest = trimmed(text);
  const std::string_view digits = take_while(rest, is_digit);
  const Unit* unit = find_unit(size_units, lowered(trimmed(rest)));
  if (digits.empty() || unit == nullptr) {
    return std::unexpected(quote(text) +
                           " is not a size: write a whole number of bytes, or one with a unit, as in 10MB or 2GiB");
  }
  const auto count = parse_number(digits, std::numeric_limits<std::int64_t>::max() / unit->size);
  if (!count) return std::unexpected(quote(text) + " is too large: write a size below 2^63 bytes");
  return *count * unit->size;
}

void append_instant(std::string& out, Instant instant) {
  instant = std::clamp(instant, first_instant, last_instant);
  const auto midnight = chrono::floor<chrono::days>(instant);
  const chrono::year_month_day date(midnight);
  const std::int64_t ms = (instant - midnight).count();

  auto text = std::to_array("0000-00-00T00:00:00.000Z");
  put_digits(text.data(), 4, static_cast<int>(date.year()));
  put_digits(&text[5], 2, static_cast<unsigned>(date.month()));
  put_digits(&text[8], 2, static_cast<unsigned>(date.day()));
  put_digits(&text[11], 2, ms / 3'600'000);
  put_digits(&text[14], 2, ms / 60'000 % 60);
  put_digits(&text[17], 2, ms / 1000 % 60);
  put_digits(&text[20], 3, ms % 1000);
  out.append(text.data(), text.size() - 1);
}

std::string format_instant(Instant instant) {
  std::string out;
  append_instant(out, instant);
  return out;
}

std::optional<Instant> parse_instant(std::string_view text) {
  constexpr std::string_view shape = "0000-00-00t00:00:00";
  if (!has_shape(text.substr(0, shape.size()), shape)) return std::nullopt;
  const auto date = chrono::year(number_at(text, 0, 4)) / number_at(text, 5, 2) / number_at(text, 8, 2);
  const int hours = number_at(text, 11, 2);
  const int minutes = number_at(text, 14, 2);
  const int seconds = number_at(text, 17, 2);
  if (!date.ok() || hours > 23 || minutes > 59 || seconds > 59) return std::nullopt;
  Instant instant = chrono::sys_days(date) + chrono::hours(hours) + chrono::minutes(minutes) + chrono::seconds(seconds);

  std::string_view rest = text.substr(shape.size());
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    std::string fraction(take_while(rest, is_digit).substr(0, 3));
    if (fraction.empty()) return std::nullopt;
    fraction.resize(3, '0');
    instant += Duration(number_at(fraction, 0, 3));
  }
  const auto offset = parse_offset(rest);
  if (!offset) return std::nullopt;
  instant -= *offset;
  // `never` is written as the last instant that has a spelling.
  return instant >= last_instant ? never : instant;
}

}  // namespace hallpass
