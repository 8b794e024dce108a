#include "base/json/document.hpp"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <functional>
#include <iterator>
#include <vector>

#include "base/text/lexical.hpp"
#include "base/text/utf8.hpp"

// simdjson's on-demand parser checks the encoding and the structure. It leaves scalars unchecked until they are
// converted, and its conversions refuse honest ones (large numbers, half an emoji), so their grammar is checked here.
namespace hallpass::strict {

/// The values at one depth, in the text's order, which puts a value's items side by side.
struct Level {
  const Tree* tree = nullptr;
  std::size_t depth = 0;
  std::vector<Value> values;
  std::unique_ptr<Level> deeper;
};

struct Tree {
  std::string_view text;
  std::string escaped_keys;
  Level top{.tree = this};
  mutable bool ambiguous = false;
};

namespace {

namespace ondemand = simdjson::ondemand;

constexpr std::string_view not_json = "The body is not valid JSON.";
constexpr std::string_view too_many_values = "The JSON has more than 1,048,576 values.";
/// A value brings at most a key, a colon, a comma and a closing bracket.
constexpr std::size_t max_tokens = 5 * max_values;
constexpr std::size_t max_text = std::size_t{1} << 30;  // Offsets have 32 bits.
constexpr std::size_t max_kept_text = std::size_t{1} << 20;

bool is_blank(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

const char* before_blanks(const char* end) {
  while (is_blank(end[-1])) --end;
  return end;
}

/// simdjson indexes every token, in four bytes, before a value can be counted.
bool has_too_many_tokens(std::string_view text) {
  if (text.size() <= max_tokens) return false;
  std::size_t tokens = 0;
  bool in_word = false;
  for (std::size_t at = 0; at < text.size() && tokens <= max_tokens; ++at) {
    const char c = text[at];
    const bool is_part = !is_blank(c) && !std::string_view("{}[]:,\"").contains(c);
    if (!is_blank(c) && !(is_part && in_word)) ++tokens;
    in_word = is_part;
    // simdjson passes over an escaped quote outside a string too.
    if (c == '\\' && (text.substr(at + 1).starts_with('"') || text.substr(at + 1).starts_with('\\'))) ++at;
    if (c != '"') continue;
    for (++at; at < text.size() && text[at] != '"'; ++at) {
      if (text[at] == '\\') ++at;
    }
  }
  return tokens > max_tokens;
}

bool is_number(std::string_view text) {
  const auto take = [&](std::string_view any) {
    const bool there = !text.empty() && any.contains(text.front());
    if (there) text.remove_prefix(1);
    return there;
  };
  const auto take_digits = [&] { return !lexical::take_while(text, lexical::is_digit).empty(); };
  take("-");
  if (!take("0") && !take_digits()) return false;
  if (take(".") && !take_digits()) return false;
  if (take("eE")) {
    take("+-");
    if (!take_digits()) return false;
  }
  return text.empty();
}

/// The code of the \uXXXX that `text` starts with.
std::optional<char32_t> unit_escape(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u")) return std::nullopt;
  std::uint16_t unit = 0;
  if (std::from_chars(text.data() + 2, text.data() + 6, unit, 16).ptr != text.data() + 6) return std::nullopt;
  return unit;
}

/// Whether every escape is one of JSON's. `text` starts with no backslash, and padding follows it.
bool escapes_are_valid(std::string_view text) {
  // Source code has an escape in every line, and a branch for each would cost more than all the parsing.
  using Block = char __attribute__((vector_size(16)));
  for (std::size_t start = 0; start < text.size(); start += sizeof(Block)) {
    Block here;
    Block next;
    std::memcpy(&here, text.data() + start, sizeof here);
    std::memcpy(&next, text.data() + start + 1, sizeof next);
    const auto unusual = (here == '\\') & ~((next == 'n') | (next == '"') | (next == '\\') | (next == 't') |
                                            (next == 'r') | (next == '/') | (next == 'b') | (next == 'f'));
    const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(unusual);
    if ((halves[0] | halves[1]) == 0) continue;
    for (std::size_t lane = 0; lane < sizeof(Block); ++lane) {
      if (unusual[lane] == 0) continue;
      const std::size_t at = start + lane;
      const bool escapes = (at - text.find_last_not_of('\\', at)) % 2 == 1;
      if (escapes && !unit_escape(text.substr(at))) return false;
    }
  }
  return true;
}

/// Appends the content of a string with valid escapes. False if one of them is a lone surrogate.
bool append_unescaped(std::string& out, std::string_view text) {
  bool paired = true;
  for (std::size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\')) {
    out.append(text.substr(0, at));
    text.remove_prefix(at);
    const std::optional<char32_t> unit = unit_escape(text);
    if (!unit) {
      out.push_back("\"\\/\b\f\n\r\t"[std::string_view("\"\\/bfnrt").find(text[1])]);
      text.remove_prefix(2);
      continue;
    }
    text.remove_prefix(6);
    char32_t code = *unit;
    if (const char32_t low = unit_escape(text).value_or(0); code >> 10 == 0x36 && low >> 10 == 0x37) {
      code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
      text.remove_prefix(6);
    }
    paired = paired && (code < 0xd800 || code > 0xdfff);
    boost::locale::utf::utf_traits<char>::encode(code, std::back_inserter(out));
  }
  out.append(text);
  return paired;
}

/// Removes a character, and gives a code that it shares with all its other cases.
char32_t take_folded(std::string_view& text) {
  const auto [code, size] = first_character(text).value_or(Character{0xfffd, 1});
  text.remove_prefix(size);
  if (code < 0x80) return static_cast<char32_t>(lexical::to_lower(static_cast<char>(code)));
  if (code == 0x17f) return 's';
  if (code == 0x212a) return 'k';
  if (code == 0x130 || code == 0x131) return 'i';  // As Java has it.
  // Without Unicode's tables, any two letters outside the East Asian scripts may be cases of each other.
  const bool caseless = (code >= 0x2e00 && code < 0xa640) || (code >= 0xac00 && code < 0xd800);
  return caseless ? code : 0x80;
}

bool may_pass_for(std::string_view key, std::string_view name) {
  while (!key.empty() && !name.empty()) {
    if (take_folded(key) != take_folded(name)) return false;
  }
  return name.empty() && (key.empty() || key.front() == '\0');
}

struct Ranked {
  std::size_t rank;
  const Value* member;
};

struct Workspace {
  ondemand::parser parser;
  std::string padded;
};

}  // namespace

class TreeBuilder {
 public:
  TreeBuilder(Tree& tree, Workspace& workspace) : tree_(tree), workspace_(workspace) {}

  std::expected<void, std::string_view> build() {
    // In brackets, a scalar at the root is a value like any other, and a token follows every value.
    std::string& padded = workspace_.padded;
    const std::size_t size = tree_.text.size() + 2;
    padded.reserve(size + simdjson::SIMDJSON_PADDING);
    padded.assign("[").append(tree_.text).append("]").append(simdjson::SIMDJSON_PADDING, ' ');
    origin_ = padded.data() + 1;

    const simdjson::error_code error = workspace_.parser.iterate(padded.data(), size, padded.size()).get(document_);
    if (error == simdjson::MEMALLOC) return std::unexpected("There is no memory to read the JSON.");
    if (error == simdjson::UTF8_ERROR) return std::unexpected("The JSON is not in UTF-8.");
    ondemand::array brackets;
    if (error || !escapes_are_valid({padded.data(), size}) || document_.get_array().get(brackets) ||
        !add_items(brackets, tree_.top)) {
      return std::unexpected(fault_);
    }
    if (tree_.top.values.size() != 1 || document_.current_location().error() != simdjson::OUT_OF_BOUNDS) {
      return std::unexpected(not_json);
    }
    return {};
  }

 private:
  bool fail(std::string_view fault) {
    fault_ = fault;
    return false;
  }

  std::uint32_t offset(const char* place) const { return static_cast<std::uint32_t>(place - origin_); }

  // NOLINTBEGIN(misc-no-recursion): max_depth bounds it.
  bool add_items(ondemand::array& array, Level& level) {
    for (auto item : array) {
      ondemand::value source;
      if (std::move(item).get(source) || !add(source, nullptr, level)) return false;
    }
    return true;
  }

  bool add_members(ondemand::object& object, Level& level) {
    const std::size_t first = level.values.size();
    for (auto member : object) {
      if (member.error()) return false;
      ondemand::field& field = member.value_unsafe();
      if (!add(field.value(), field.key().raw(), level)) return false;
    }
    return level.values.size() - first < 2 || keys_differ(std::span(level.values).subspan(first));
  }

  bool fill(Value& value, ondemand::value& source, Level& level) {
    if (!level.deeper) level.deeper = std::make_unique<Level>(Level{.tree = &tree_, .depth = level.depth + 1});
    Level& deeper = *level.deeper;
    value.first_item_ = static_cast<std::uint32_t>(deeper.values.size());
    ondemand::array array;
    ondemand::object object;
    const bool filled = origin_[value.start_] == '[' ? !source.get_array().get(array) && add_items(array, deeper)
                                                     : !source.get_object().get(object) && add_members(object, deeper);
    value.item_count_ = static_cast<std::uint32_t>(deeper.values.size()) - value.first_item_;
    return filled;
  }

  bool add(ondemand::value& source, const char* key, Level& level) {
    if (level.depth >= max_depth) return fail("The JSON is nested more than 256 deep.");
    if (++values_ > max_values) return fail(too_many_values);

    const std::string_view token = source.raw_json_token();
    if (token.empty()) return false;
    const char* const start = token.data();
    const char* end = start + token.size();
    Value& value = level.values.emplace_back();
    value.level_ = &level;
    value.start_ = offset(start);
    if (key != nullptr && !set_key(value, {key, before_blanks(before_blanks(start) - 1) - 1})) return false;

    if (token.front() == '[' || token.front() == '{') {
      if (!fill(value, source, level) || document_.current_location().get(end)) return false;
    } else if (token.front() == '"') {
      // Left unread before a colon, it would be skipped as a key, with all that follows.
      if (source.get_raw_json_string().error()) return false;
    } else if (const std::string_view word(start, before_blanks(end));
               !is_number(word) && word != "true" && word != "false" && word != "null") {
      return false;
    }
    value.size_ = offset(before_blanks(end)) - value.start_;
    return true;
  }
  // NOLINTEND(misc-no-recursion)

  bool set_key(Value& value, std::string_view key) {
    value.key_start_ = offset(std::to_address(key.begin()));
    value.key_size_ = static_cast<std::uint32_t>(key.size());
    if (!key.contains('\\')) return true;
    const std::size_t start = tree_.escaped_keys.size();
    // Go makes U+FFFD of each, and so one key of several.
    if (!append_unescaped(tree_.escaped_keys, key)) return fail("A key in the JSON has a lone surrogate.");
    value.key_start_ = static_cast<std::uint32_t>(tree_.text.size() + start);
    value.key_size_ = static_cast<std::uint32_t>(tree_.escaped_keys.size() - start);
    return true;
  }

  bool keys_differ(std::span<const Value> members) {
    // In a large object, hashes spare the sort most of its visits to the text. Collisions only bring those back.
    const bool is_large = members.size() > 16;
    order_.clear();
    order_.reserve(members.size());
    for (const Value& member : members) {
      order_.push_back({is_large ? std::hash<std::string_view>()(member.key()) : member.key_size_, &member});
    }
    const auto before = [](const Ranked& a, const Ranked& b) {
      return a.rank != b.rank ? a.rank < b.rank : a.member->key() < b.member->key();
    };
    std::ranges::sort(order_, before);
    return std::ranges::adjacent_find(order_, std::not_fn(before)) == order_.end() ||
           fail("An object in the JSON has the same key twice.");
  }

  Tree& tree_;
  Workspace& workspace_;
  ondemand::document document_;
  const char* origin_ = nullptr;  ///< Where the text starts in its padded copy.
  std::size_t values_ = 0;
  std::vector<Ranked> order_;
  std::string_view fault_ = not_json;
};

Type Value::type() const {
  switch (level_->tree->text[start_]) {
    case '{':
      return Type::object;
    case '[':
      return Type::array;
    case '"':
      return Type::string;
    case 'n':
      return Type::null;
    case 't':
    case 'f':
      return Type::boolean;
    default:
      return Type::number;
  }
}

std::string_view Value::raw() const { return level_->tree->text.substr(start_, size_); }

std::optional<std::string> Value::string() const {
  if (type() != Type::string) return std::nullopt;
  std::string content;
  append_unescaped(content, raw().substr(1, size_ - 2));
  return content;
}

std::span<const Value> Value::items() const {
  if (item_count_ == 0) return {};
  return std::span(level_->deeper->values).subspan(first_item_, item_count_);
}

std::string_view Value::key() const {
  const std::string_view text = level_->tree->text;
  if (key_start_ < text.size()) return text.substr(key_start_, key_size_);
  return std::string_view(level_->tree->escaped_keys).substr(key_start_ - text.size(), key_size_);
}

const Value* Value::find(std::string_view name) const {
  if (type() != Type::object) return nullptr;
  const Value* found = nullptr;
  for (const Value& member : items()) {
    if (const std::string_view key = member.key(); key == name) {
      found = &member;
    } else if (may_pass_for(key, name)) {
      level_->tree->ambiguous = true;
    }
  }
  return found;
}

std::expected<Document, std::string_view> Document::parse(std::string_view text) {
  if (text.size() > max_text) return std::unexpected("The JSON is larger than 1 GiB.");
  if (text.starts_with("\xef\xbb\xbf")) return std::unexpected("The JSON starts with a byte order mark.");
  if (has_too_many_tokens(text)) return std::unexpected(too_many_values);
  // Fresh pages would cost more than the parsing.
  thread_local Workspace kept;
  Workspace passing;
  auto tree = std::make_unique<Tree>();
  tree->text = text;
  if (const auto built = TreeBuilder(*tree, text.size() <= max_kept_text ? kept : passing).build(); !built) {
    return std::unexpected(built.error());
  }
  return Document(std::move(tree));
}

Document::Document(std::unique_ptr<Tree> tree) : tree_(std::move(tree)) {}
Document::Document(Document&&) noexcept = default;
Document& Document::operator=(Document&&) noexcept = default;
Document::~Document() = default;

const Value& Document::root() const { return tree_->top.values.front(); }
bool Document::ambiguous() const { return tree_->ambiguous; }

}  // namespace hallpass::strict
