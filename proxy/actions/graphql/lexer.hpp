#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// The tokens of GraphQL (section 2.1 of its specification), less the spellings on which lexers disagree.
namespace hallpass::actions::graphql {

struct Token {
  enum class Kind : std::uint8_t { end, fault, punctuator, name, number, string };
  Kind kind = Kind::end;
  std::string_view text;  ///< As written, or for a fault the sentence that names it.
};

bool is_utf8(std::string_view text);

/// Takes the next token off `source`, which must be UTF-8.
Token take_token(std::string_view& source);

/// What the `text` of a string token stands for.
std::string string_value(std::string_view text);

/// Whether even a lenient parser of GraphQL or JSON could make something of a text that begins with `front`.
bool may_begin_document(std::string_view front, bool whole);

}  // namespace hallpass::actions::graphql
