#include "base/text/lexical.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text/token.hpp"

namespace hallpass::lexical {

std::string lowered(std::string_view text) {
  std::string out(text);
  std::ranges::transform(out, out.begin(), to_lower);
  return out;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(space) - first + 1);
}

bool is_word(std::string_view text, std::string_view punctuation) {
  return !text.empty() &&
         std::ranges::all_of(text, [&](char c) { return is_alphanumeric(c) || punctuation.contains(c); });
}

std::string as_word(std::string text, std::string_view punctuation) {
  std::erase_if(text, [&](char c) { return !is_word({&c, 1}, punctuation); });
  return text;
}

std::string_view take_while(std::string_view& text, bool (*test)(char)) {
  const std::string_view taken(text.begin(), std::ranges::find_if_not(text, test));
  text.remove_prefix(taken.size());
  return taken;
}

std::optional<std::uint64_t> parse_number(std::string_view text, std::uint64_t most) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number > most) return std::nullopt;
  return number;
}

void append_number(std::string& out, unsigned number) {
  std::array<char, 10> digits{};
  const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr;
  out.append(digits.data(), static_cast<std::size_t>(end - digits.data()));
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 100;
  std::string out = "'";
  for (const char c : text.substr(0, longest)) out += c >= ' ' && c <= '~' ? c : '?';
  mask_tokens(out);
  out += text.size() > longest ? "...'" : "'";
  return out;
}

}  // namespace hallpass::lexical
