#include "config/yaml/append.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text/escape.hpp"
#include "base/text/words.hpp"
#include "config/yaml/document.hpp"

// yaml-cpp cannot write comments back, and gives only lines that hold for the file as it was saved. So this guesses
// where the items go, and keeps the first guess that the parser reads as the old values and the new.
namespace hallpass::config {
namespace {

using Items = std::vector<std::string>;
using Insertions = std::map<std::size_t, std::string, std::greater<>>;
using Values = std::map<std::string, Items>;

constexpr std::string_view blanks = " \t\r\n\x1A";

/// A file with one char for each of its code units, which is enough to find ASCII syntax in UTF-16 too.
class Units {
 public:
  explicit Units(std::string_view bytes)
      : bytes_(bytes), big_(bytes.starts_with("\xFE\xFF")), width_(big_ || bytes.starts_with("\xFF\xFE") ? 2 : 1) {
    for (std::size_t at = 0; at + width_ <= bytes.size(); at += width_) {
      text_ += width_ == 2 && bytes[big_ ? at : at + 1] != 0 ? '?' : bytes[big_ ? at + 1 : at];
    }
    const std::string_view no_break_space = width_ == 2 ? "\xA0" : "\xC2\xA0";
    for (std::size_t at = 0; (at = text_.find(no_break_space, at)) != std::string::npos;) {
      text_.replace(at, no_break_space.size(), no_break_space.size(), ' ');
    }
    for (std::size_t at = end_of_line(0); at < text_.size(); at = end_of_line(starts_.back())) {
      const std::string_view rest = std::string_view(text_).substr(at);
      const std::size_t size = rest.starts_with("\r\r\n") ? 3 : rest.starts_with("\r\n") ? 2 : 1;
      if (starts_.size() == 1) line_end_ = rest.substr(0, size);
      starts_.push_back(at + size);
    }
  }

  const std::string& text() const { return text_; }
  std::size_t start_of(std::size_t line) const { return starts_[std::min(line, starts_.size()) - 1]; }
  std::size_t line_at(std::size_t at) const { return std::ranges::upper_bound(starts_, at) - starts_.begin(); }
  std::size_t end_of_line(std::size_t at) const { return std::min(text_.find_first_of("\r\n", at), text_.size()); }

  std::string with(const Insertions& insertions) const {
    std::string out(bytes_);
    for (const auto& [at, text] : insertions) {
      std::string encoded;
      for (const char& letter : text) {
        for (const char c : letter == '\n' ? std::string_view(line_end_) : std::string_view(&letter, 1)) {
          encoded += width_ == 1 ? std::string{c} : big_ ? std::string{'\0', c} : std::string{c, '\0'};
        }
      }
      out.insert(at * width_, encoded);
    }
    return out;
  }

 private:
  std::string_view bytes_;
  bool big_;
  std::size_t width_;
  std::string text_;
  std::string line_end_ = "\n";
  std::vector<std::size_t> starts_{0};
};

const Node* child_named(const Node& map, const std::string& key) {
  const auto found = std::ranges::find(map.children, key, &Node::key);
  return found == map.children.end() ? nullptr : &*found;
}

class Guesser {
 public:
  Guesser(const Units& units, std::string_view decoded, const Items& items)
      : units_(units), text_(units.text()), lines_(split(decoded, '\n')), items_(items) {}

  std::vector<Insertions> guess(const Node& root, const std::string& section, const std::string& key) && {
    const auto nested = std::ranges::find_if(root.children, [](const Node& node) {
      return node.kind == Node::Kind::map && !node.children.empty() && node.children.front().key_line > node.key_line;
    });
    if (nested != root.children.end()) {
      step_.assign(std::max<std::size_t>(indent_of(nested->children.front().key_line).size(), 2), ' ');
    }
    const Node* map = child_named(root, section);
    const Node* list = map == nullptr ? nullptr : child_named(*map, key);
    if (map == nullptr) {
      add_section(root, section, key);
    } else {
      for (const std::size_t colon : colons_after(list == nullptr ? *map : *list)) {
        list == nullptr ? add_key(*map, colon, key) : add_items(*list, colon);
      }
    }
    return std::move(guesses_);
  }

 private:
  std::string_view line(std::size_t number) const { return lines_[std::min(number, lines_.size()) - 1]; }
  std::string indent_of(std::size_t number) const {
    return std::string(line(number).substr(0, line(number).find_first_not_of(" \t")));
  }
  std::size_t end_of(std::size_t number) const { return units_.end_of_line(units_.start_of(number)); }
  char at(std::size_t offset) const { return offset < text_.size() ? text_[offset] : '\0'; }

  /// Past blanks and comments.
  std::size_t next_token(std::size_t from) const {
    while ((from = text_.find_first_not_of(blanks, from)) != std::string::npos) {
      const bool after_blank = from == 0 || blanks.contains(text_[from - 1]);
      if (!after_blank || (text_[from] != '#' && text_.compare(from, 2, "//") != 0)) return from;
      from = units_.end_of_line(from);
    }
    return text_.size();
  }

  /// Past one character, or past a quoted value that starts there.
  std::size_t past(std::size_t from) const {
    const char mark = text_[from];
    if ((mark != '"' && mark != '\'') || (from > 0 && lexical::is_alphanumeric(text_[from - 1]))) return from + 1;
    for (++from; from < text_.size() && text_[from] != mark; ++from) {
      if (mark == '"' && text_[from] == '\\') ++from;
    }
    return std::min(from + 1, text_.size());
  }

  /// The first few places on the line of a node's key where its value may follow.
  std::vector<std::size_t> colons_after(const Node& node) const {
    constexpr std::size_t most = 16;
    std::vector<std::size_t> found;
    const std::size_t end = end_of(node.key_line);
    for (std::size_t from = units_.start_of(node.key_line);
         found.size() < most && (from = text_.find(node.key, from)) < end; ++from) {
      const std::size_t colon = text_.find_first_not_of("\"' ", from + node.key.size());
      if (at(colon) == ':') found.push_back(colon + 1);
    }
    return found;
  }

  /// In the quotes that `sample` is, if it is one, and else in quotes only where they need them.
  Items spelt(char sample) const {
    Items out;
    for (const std::string& item : items_) {
      const bool plain = lexical::is_word(item, ".-_:/") && item.contains('.');
      const bool in_single = sample == '\'' && !item.contains('\'');
      const std::string_view mark = in_single ? "'" : sample == '"' || !plain ? "\"" : "";
      std::string text = in_single ? item : "";
      if (!in_single) append_escaped(text, item);
      out.push_back(fmt::format("{0}{1}{0}", mark, text));
    }
    return out;
  }

  std::string as_lines(const std::string& lead, char sample) const {
    return fmt::format("\n{}{}", lead, fmt::join(spelt(sample), "\n" + lead));
  }
  std::string as_json(const std::string& key) const {
    return fmt::format("\"{}\": [{}]", key, fmt::join(spelt('"'), ", "));
  }

  /// Where the last value ends in the brackets that open at `open`, and where they close.
  std::pair<std::size_t, std::size_t> ends_of_brackets(std::size_t open) const {
    std::size_t last = open + 1;
    std::size_t next = next_token(last);
    for (int depth = 0; next < text_.size(); next = next_token(last = past(next))) {
      if (text_[next] == '[' || text_[next] == '{') ++depth;
      if ((text_[next] == ']' || text_[next] == '}') && depth-- == 0) break;
    }
    return {last, next};
  }

  void add_in_brackets(std::size_t open, const Items& entries) {
    const auto [last, close] = ends_of_brackets(open);
    const bool has_comma = at(last - 1) == ',';
    const std::string comma = has_comma || last == open + 1 ? "" : ",";
    const std::size_t number = units_.line_at(last - 1);
    Insertions& guess = guesses_.emplace_back();
    guess[last] = comma;
    if (number == units_.line_at(close)) {
      guess[last] += fmt::format("{}{}", last == open + 1 ? "" : " ", fmt::join(entries, ", "));
    } else {
      const std::string lead = "\n" + indent_of(number) + (number == units_.line_at(open) ? step_ : "");
      guess[end_of(number)] += fmt::format("{}{}{}", lead, fmt::join(entries, "," + lead), has_comma ? "," : "");
    }
  }

  void add_section(const Node& root, const std::string& section, const std::string& key) {
    const bool is_empty = root.kind == Node::Kind::empty;
    if (const std::size_t open = text_.find('{', units_.start_of(root.line)); !is_empty && open < end_of(root.line)) {
      add_in_brackets(open, {fmt::format("\"{}\": {{{}}}", section, as_json(key))});
    }
    const std::string indent = is_empty ? "" : indent_of(root.line);
    const std::string block =
        fmt::format("{0}{1}:\n{0}{2}{3}:{4}", indent, section, step_, key, as_lines(indent + step_ + step_ + "- ", 0));
    const bool ends_in_line_end = lines_.back().empty();
    const std::size_t end = text_.size() - (text_.ends_with('\x1A') ? 1 : 0);
    guesses_.push_back({{end, ends_in_line_end ? block + "\n" : "\n" + block}});
    // Before a "..." that ends the document.
    guesses_.push_back({{units_.start_of(root.line), block + "\n"}});
  }

  void add_key(const Node& map, std::size_t colon, const std::string& key) {
    if (const std::size_t value = next_token(colon); at(value) == '{') return add_in_brackets(value, {as_json(key)});
    const std::string indent =
        map.children.empty() ? indent_of(map.key_line) + step_ : indent_of(map.children.front().key_line);
    guesses_.push_back(
        {{end_of(map.key_line), fmt::format("\n{}{}:{}", indent, key, as_lines(indent + step_ + "- ", 0))}});
  }

  void add_items(const Node& list, std::size_t colon) {
    std::size_t value = next_token(colon);
    if (at(value) == '&') value = next_token(text_.find_first_of(blanks, value));
    const std::string lead = indent_of(list.key_line) + step_ + "- ";
    if (list.kind == Node::Kind::empty) {
      guesses_.push_back({{end_of(list.key_line), as_lines(lead, 0)}});
    } else if (list.kind == Node::Kind::scalar) {
      const bool is_below = list.line > list.key_line;
      guesses_.push_back({{is_below ? value : colon, is_below ? "- " : "\n" + lead.substr(0, lead.size() - 1)},
                          {end_of(list.line), as_lines(is_below ? indent_of(list.line) + "- " : lead, at(value))}});
      const std::size_t end = past(value) > value + 1 ? past(value) : text_.find_first_of(",}\r\n", value);
      if (end <= text_.size()) {
        guesses_.push_back({{value, "["}, {end, fmt::format(", {}]", fmt::join(spelt(at(value)), ", "))}});
      }
    } else if (at(value) == '[') {
      add_in_brackets(value, spelt(list.children.empty() ? '"' : at(next_token(value + 1))));
    } else {
      std::size_t number = units_.line_at(value);
      for (const Node& item : list.children) number = item.kind == Node::Kind::empty ? number : item.line;
      const std::string_view rest = trimmed(trimmed(line(number)).substr(trimmed(line(number)).empty() ? 0 : 1));
      guesses_.push_back({{end_of(number), as_lines(indent_of(number) + "- ", rest.empty() ? '\0' : rest.front())}});
    }
  }

  const Units& units_;
  const std::string& text_;
  std::vector<std::string_view> lines_;
  const Items& items_;
  std::string step_ = "  ";
  std::vector<Insertions> guesses_;
};

void collect(const Node& node, const std::string& path, Values& values) {
  if (node.kind == Node::Kind::scalar) values[path].push_back(node.text);
  for (const Node& child : node.children) {
    collect(child, node.kind == Node::Kind::map ? fmt::format("{}\n{}", path, child.key) : path, values);
  }
}

std::optional<Values> values_in(std::string_view bytes) {
  const auto text = decode_text(bytes, {});
  const auto root = text ? parse_document(*text) : std::unexpected(Fault{});
  if (!root) return std::nullopt;
  Values values;
  collect(*root, "", values);
  return values;
}

}  // namespace

std::optional<std::string> with_items(std::string_view bytes, const std::string& section, const std::string& key,
                                      const std::vector<std::string>& items) {
  const auto text = decode_text(bytes, {});
  const auto root = text ? parse_document(*text) : std::unexpected(Fault{});
  if (!root) return std::nullopt;
  Values wanted;
  collect(*root, "", wanted);
  std::ranges::copy(items, std::back_inserter(wanted[fmt::format("\n{}\n{}", section, key)]));
  const Units units(bytes);
  for (const Insertions& guess : Guesser(units, *text, items).guess(*root, section, key)) {
    if (std::string edited = units.with(guess); values_in(edited) == wanted) return edited;
  }
  return std::nullopt;
}

}  // namespace hallpass::config
