#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace hallpass {

enum class Counter : std::uint8_t { requests, bytes_up, bytes_down, model_tokens };
inline constexpr std::size_t counter_count = 4;

/// Something that a grant has a limited amount of.
struct Budget {
  Counter counter = Counter::requests;
  std::string rule;  ///< If set, the budget is the uses of this rule instead.

  std::strong_ordering operator<=>(const Budget&) const = default;
};

/// Nothing could spend this much, and sums of it still fit a signed number.
inline constexpr std::uint64_t largest_budget = std::uint64_t{1} << 61;

/// The field of a grant that sets the budget.
inline std::string_view limit_name(const Budget& budget) {
  if (!budget.rule.empty()) return "max_uses";
  if (budget.counter == Counter::requests) return "max_requests";
  if (budget.counter == Counter::model_tokens) return "max_model_tokens";
  return budget.counter == Counter::bytes_up ? "max_bytes_up" : "max_bytes_down";
}

/// What a grant and its descendants have taken from its budgets.
struct Spending {
  std::uint64_t requests = 0;
  std::uint64_t bytes_up = 0;
  std::uint64_t bytes_down = 0;
  std::map<std::string, std::uint64_t> uses;  ///< By the text of each rule that has `max_uses`.
  std::uint64_t model_tokens = 0;

  std::uint64_t& of(const Budget& budget) {
    if (!budget.rule.empty()) return uses[budget.rule];
    if (budget.counter == Counter::requests) return requests;
    if (budget.counter == Counter::model_tokens) return model_tokens;
    return budget.counter == Counter::bytes_up ? bytes_up : bytes_down;
  }
  bool operator==(const Spending&) const = default;
};

}  // namespace hallpass
