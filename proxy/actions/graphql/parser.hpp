#pragma once

#include <expected>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "grants/rules/action.hpp"

// An executable GraphQL document. All of it is checked against the grammar, and only its top level is kept.
namespace hallpass::actions::graphql {

inline constexpr std::size_t max_tokens = 100'000;
inline constexpr unsigned max_nesting = 128;

struct Input {
  enum class Kind : std::uint8_t { absent, scalar, string, enumerator, variable, list, object };
  Kind kind = Kind::absent;
  std::string_view text;  ///< Its token; a variable's without the "$".
  std::string_view key;   ///< In an object.
  std::vector<Input> items;
};

struct RootField {
  std::string_view name;  ///< Never its alias.
  Input arguments;
};

/// Inline fragments are merged into it. Type conditions and directives are dropped, so every field counts.
struct Selections {
  std::vector<RootField> fields;
  std::vector<std::string_view> spreads;
};

struct Operation {
  Verb verb = Verb::graphql_query;
  std::string_view name;
  std::map<std::string_view, Input> variables;  ///< With their defaults.
  Selections selections;
};

struct Program {
  std::vector<Operation> operations;  ///< Never empty.
  std::map<std::string_view, Selections> fragments;
};

/// The result points into `source`. Each token takes one of `tokens_left`, which a batch shares.
std::expected<Program, std::string_view> parse_program(std::string_view source, std::size_t& tokens_left);

}  // namespace hallpass::actions::graphql
