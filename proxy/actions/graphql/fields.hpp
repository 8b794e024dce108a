#pragma once

#include "base/json/document.hpp"
#include "proxy/actions/graphql/parser.hpp"

namespace hallpass::actions::graphql {

using Checked = std::expected<void, std::string_view>;

/// Gathers the root fields that the documents of one request would run, in time and memory linear in its size.
class RootFields {
 public:
  explicit RootFields(std::size_t request_size);

  /// Unless `operation_name` names an operation, all count: servers then run the first, the last or none.
  /// `variables` is an object, or null.
  Checked add(std::string_view document, std::string_view operation_name, const strict::Value* variables);

  /// In the order in which they were met, each once.
  std::vector<Action> take() { return std::move(actions_); }

 private:
  class Walk;

  std::vector<Action> actions_;
  std::multimap<std::size_t, std::size_t> by_hash_;  ///< Indexes of `actions_`.
  std::size_t tokens_left_ = max_tokens;
  std::size_t work_left_;  ///< In bytes, since fragments and variables can be used many times.
};

}  // namespace hallpass::actions::graphql
