#pragma once

#include "base/json/document.hpp"
#include "grants/rules/action_pattern.hpp"

namespace hallpass {

/// Holds conditions against the arguments of one action.
class ArgumentCheck {
 public:
  /// About how many bytes of one request are compared. A task can write both its children's rules and their requests.
  static constexpr std::size_t most_effort = std::size_t{1} << 20;

  /// `json` is as in an Action. `effort` is what is left for the request; once it is spent, all is `unsure`.
  /// Both must outlive this.
  ArgumentCheck(std::string_view json, std::size_t& effort);

  Truth test(std::span<const Condition> conditions);

 private:
  bool spend(std::size_t bytes);
  Truth follow(const strict::Value& value, std::span<const std::string> keys, const Glob& wanted);
  Truth enter(const strict::Value& object, std::span<const std::string> keys, const Glob& wanted);
  Truth test_items(const strict::Value& array, std::span<const std::string> keys, const Glob& wanted);

  std::expected<strict::Document, std::string_view> document_;
  std::size_t& effort_;
};

}  // namespace hallpass
