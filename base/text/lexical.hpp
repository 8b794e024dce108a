#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// ASCII helpers for parsers. None of them depends on the locale.
namespace hallpass::lexical {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
constexpr bool is_letter(char c) { return to_lower(c) >= 'a' && to_lower(c) <= 'z'; }
constexpr bool is_alphanumeric(char c) { return is_digit(c) || is_letter(c); }

std::string lowered(std::string_view text);
std::string_view trimmed(std::string_view text);

/// Whether `text` is not empty, and has only letters, digits and `punctuation`.
bool is_word(std::string_view text, std::string_view punctuation);
/// `text` without its other characters.
std::string as_word(std::string text, std::string_view punctuation);

/// Removes the longest prefix whose characters all pass `test`, and returns it.
std::string_view take_while(std::string_view& text, bool (*test)(char));

/// Decimal digits and nothing else, up to `most`.
std::optional<std::uint64_t> parse_number(std::string_view text, std::uint64_t most = UINT64_MAX);
void append_number(std::string& out, unsigned number);

/// A user's input made fit for a message: in quotes, short, printable and without tokens.
std::string quote(std::string_view text);

}  // namespace hallpass::lexical
