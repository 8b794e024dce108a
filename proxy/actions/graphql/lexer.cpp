#include "proxy/actions/graphql/lexer.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <iterator>

#include "base/text/lexical.hpp"
#include "base/text/utf8.hpp"

namespace hallpass::actions::graphql {
namespace {

using lexical::take_while;

constexpr std::string_view block_quote = R"(""")";
constexpr std::string_view escaped_block_quote = R"(\""")";
constexpr Token bad_character{Token::Kind::fault, "The GraphQL document has a character that starts no token."};
constexpr Token bad_number{Token::Kind::fault, "The GraphQL document has a malformed number."};
constexpr Token bad_string{Token::Kind::fault, "The GraphQL document has a malformed or ambiguous string."};
constexpr Token bad_comment{Token::Kind::fault,
                            "A comment in the GraphQL document has a character that ends it only for some servers."};

bool is_name_character(char c) { return lexical::is_alphanumeric(c) || c == '_'; }
bool is_within_line(char c) { return c != '\n' && c != '\r'; }
bool is_control(char c) { return c != '\t' && static_cast<unsigned char>(c) < ' '; }

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// False if servers could disagree on where it ends.
bool skip_comment(std::string_view& source) {
  const std::string_view comment = take_while(source, is_within_line);
  if (std::ranges::any_of(comment, is_control)) return false;
  if (comment.contains("\u2028") || comment.contains("\u2029") || comment.contains("\xC2\x85")) return false;
  if (!source.starts_with('\r') || source.starts_with("\r\n")) return true;
  // A lexer that ends comments only at LF would resume there, perhaps inside one of our strings. If no LF comes, it
  // sees only what we have seen. Searching to the end is repeated for each comment, so it is refused in a long text.
  constexpr std::size_t longest_searched = 4096;
  return source.size() <= longest_searched && !source.contains('\n');
}

/// What follows "\u", without regard to surrogates.
std::optional<char32_t> take_code(std::string_view& text) {
  const bool braced = skip(text, "{");
  const std::string_view digits = text.substr(0, braced ? text.substr(0, 9).find('}') : 4);
  std::uint32_t code = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), code, 16);
  if (error != std::errc() || end != digits.end() || (!braced && digits.size() != 4)) return std::nullopt;
  text.remove_prefix(digits.size());
  if (braced && !(skip(text, "}") && boost::locale::utf::is_valid_codepoint(code))) return std::nullopt;
  return code;
}

/// What follows a backslash.
std::optional<char32_t> take_escape(std::string_view& text) {
  constexpr std::string_view letters = R"("\/bfnrt)";
  constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
  if (!skip(text, "u")) {
    const std::size_t which = text.empty() ? std::string_view::npos : letters.find(text.front());
    if (which == std::string_view::npos) return std::nullopt;
    text.remove_prefix(1);
    return static_cast<char32_t>(meanings[which]);
  }
  const auto code = take_code(text);
  if (!code || boost::locale::utf::is_valid_codepoint(*code)) return code;
  const auto low = *code < 0xDC00 && skip(text, "\\u") ? take_code(text) : std::nullopt;
  if (!low || *low < 0xDC00 || *low > 0xDFFF) return std::nullopt;
  return 0x10000 + ((*code - 0xD800) << 10) + (*low - 0xDC00);
}

bool skip_quoted(std::string_view& source) {
  for (;;) {
    take_while(source, [](char c) { return c != '"' && c != '\\' && !is_control(c); });
    if (skip(source, "\"")) return true;
    if (!skip(source, "\\") || !take_escape(source)) return false;
  }
}

bool skip_block(std::string_view& source) {
  for (;;) {
    take_while(source, [](char c) { return c != '"' && c != '\\' && c != '\0'; });
    if (skip(source, block_quote)) return true;
    // A lexer that pairs backslashes would end the string at the second of these.
    if (source.empty() || source.front() == '\0' || source.starts_with(R"(\\""")")) return false;
    if (!skip(source, escaped_block_quote)) source.remove_prefix(1);
  }
}

bool skip_number(std::string_view& source) {
  const auto digits = [&] { return take_while(source, lexical::is_digit); };
  skip(source, "-");
  const std::string_view whole = digits();
  if (whole.empty() || (whole.size() > 1 && whole.front() == '0')) return false;
  if (skip(source, ".") && digits().empty()) return false;
  if (skip(source, "e") || skip(source, "E")) {
    if (!skip(source, "+")) skip(source, "-");
    if (digits().empty()) return false;
  }
  return source.empty() || (source.front() != '.' && !is_name_character(source.front()));
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = take_while(text, is_within_line);
  skip(text, "\r");
  skip(text, "\n");
  return line;
}

/// The specification's BlockStringValue().
std::string block_value(std::string_view raw) {
  constexpr std::string_view blanks = " \t";
  std::size_t indent = std::string_view::npos;
  std::string_view rest = raw;
  for (take_line(rest); !rest.empty();) indent = std::min(indent, take_line(rest).find_first_not_of(blanks));

  std::string value;
  std::size_t kept = 0;
  for (bool first = true; !raw.empty(); first = false) {
    std::string_view line = take_line(raw);
    const bool blank = line.find_first_not_of(blanks) == std::string_view::npos;
    if (blank && value.empty()) continue;
    if (!first) line.remove_prefix(std::min(indent, line.size()));
    if (!value.empty()) value += '\n';
    for (; !line.empty(); line.remove_prefix(1)) {
      if (!line.starts_with(escaped_block_quote)) value += line.front();
    }
    if (!blank) kept = value.size();
  }
  value.resize(kept);
  return value;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (const auto character = first_character(text)) text.remove_prefix(character->size);
  return text.empty();
}

Token take_token(std::string_view& source) {
  for (;;) {
    take_while(source, [](char c) { return c == ' ' || c == '\t' || c == ',' || !is_within_line(c); });
    if (skip(source, "\uFEFF")) continue;
    if (!skip(source, "#")) break;
    if (!skip_comment(source)) return bad_comment;
  }
  if (source.empty()) return {};
  const std::string_view start = source;
  const auto taken = [&](Token::Kind kind) { return Token{kind, start.substr(0, start.size() - source.size())}; };
  const char first = source.front();
  if (first == '-' || lexical::is_digit(first)) return skip_number(source) ? taken(Token::Kind::number) : bad_number;
  if (is_name_character(first)) return {Token::Kind::name, take_while(source, is_name_character)};
  if (first == '"') {
    const bool closed = skip(source, block_quote) ? skip_block(source) : skip(source, "\"") && skip_quoted(source);
    // Of four quotes, some lexers end a block string with the last three.
    return closed && !source.starts_with('"') ? taken(Token::Kind::string) : bad_string;
  }
  if (skip(source, "...")) return taken(Token::Kind::punctuator);
  if (!std::string_view("!$():=@[]{}").contains(first)) return bad_character;
  source.remove_prefix(1);
  return taken(Token::Kind::punctuator);
}

std::string string_value(std::string_view text) {
  if (text.starts_with(block_quote)) return block_value(text.substr(3, text.size() - 6));
  text = text.substr(1, text.size() - 2);
  std::string value;
  for (;;) {
    value += take_while(text, [](char c) { return c != '\\'; });
    if (!skip(text, "\\")) return value;
    boost::locale::utf::utf_traits<char>::encode(take_escape(text).value_or(0), std::back_inserter(value));
  }
}

bool may_begin_document(std::string_view front, bool whole) {
  static constexpr auto keywords =
      std::to_array<std::string_view>({"query", "mutation", "subscription", "fragment", "schema", "scalar", "type",
                                       "interface", "union", "enum", "input", "directive", "extend"});
  // NUL, FE and FF come with UTF-16 and UTF-32, and any character past ASCII may be a blank to someone.
  constexpr std::string_view ignored("\0\t\n\v\f\r ,\xFE\xFF", 10);
  while (!front.empty()) {
    const auto character = first_character(front);
    if (front.front() == '#') {
      if (!skip_comment(front)) return true;
      // After a bare CR, the LF at which another lexer resumes may be still to come.
      if (!whole && front.starts_with('\r') && !front.starts_with("\r\n")) return true;
    } else if (ignored.contains(front.front()) || (character && character->size > 1)) {
      front.remove_prefix(character ? character->size : 1);
    } else {
      break;
    }
  }
  constexpr std::size_t longest_keyword = 12;
  if (!whole && front.size() <= longest_keyword) return true;
  if (!front.empty() && std::string_view("{[\"/").contains(front.front())) return true;
  const std::string word = lexical::lowered(front.substr(0, longest_keyword));
  return std::ranges::any_of(keywords, [&](std::string_view keyword) { return word.starts_with(keyword); });
}

}  // namespace hallpass::actions::graphql
