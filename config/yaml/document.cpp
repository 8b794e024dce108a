#include "config/yaml/document.hpp"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/node/node.h>  // Or the linter takes the declaration in parser.h for one of our Node.
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <charconv>
#include <map>
#include <optional>
#include <sstream>
#include <utility>

#include "base/text/words.hpp"

namespace hallpass::config {
namespace {

constexpr std::size_t max_depth = 32;
constexpr std::size_t max_memory = std::size_t{64} << 20;
constexpr std::string_view too_deep = "the values are nested too deeply; look for a bracket that is not closed";

using Lines = std::vector<std::string_view>;

/// Stops the parser from inside a callback, for which yaml-cpp has no other way.
class Refused : public YAML::Exception {
 public:
  Refused(const YAML::Mark& where, std::string_view message) : YAML::Exception(where, std::string(message)) {}
};

std::size_t line_of(const YAML::Mark& mark) { return static_cast<std::size_t>(std::max(mark.line, 0)) + 1; }

/// Builds nodes from the parser's events, which unlike yaml-cpp's own tree show repeated keys and every alias.
class Builder final : public YAML::EventHandler {
 public:
  Node take() { return std::move(root_); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add({.line = line_of(mark)}, mark, anchor); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    check_tag(mark, tag);
    add({.kind = Node::Kind::scalar, .line = line_of(mark), .text = value}, mark, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw Refused(mark, "this alias is inside the value that it names; remove it");
    charge_copy(found->second, mark, open_.size());
    add(found->second, mark, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::list, mark, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::map, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Node node;
    YAML::Mark mark;
    YAML::anchor_t anchor;
    std::map<std::string, std::size_t> key_lines;
    std::optional<Node> key;  ///< Waiting for its value.
  };

  static void check_tag(const YAML::Mark& mark, const std::string& tag) {
    if (tag.empty() || tag == "?" || tag == "!" || tag.starts_with("tag:yaml.org,2002:")) return;
    throw Refused(mark, fmt::format("{} is a tag to YAML, and tags mean nothing here; remove the \"!\" (to exclude a "
                                    "host, put it in a deny list)",
                                    quote(tag)));
  }

  void charge(const Node& node, const YAML::Mark& mark) {
    memory_ += sizeof(Node) + node.text.size() + node.key.size();
    if (memory_ > max_memory) {
      throw Refused(mark, "the file has too many values once its aliases are expanded; use presets for shared lists");
    }
  }

  void charge_copy(const Node& node, const YAML::Mark& mark, std::size_t depth) {
    if (depth > max_depth) throw Refused(mark, too_deep);
    charge(node, mark);
    for (const Node& child : node.children) charge_copy(child, mark, depth + 1);
  }

  void open(Node::Kind kind, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    check_tag(mark, tag);
    if (open_.size() >= max_depth) throw Refused(mark, too_deep);
    open_.push_back({.node = {.kind = kind, .line = line_of(mark)}, .mark = mark, .anchor = anchor});
  }

  void close() {
    Open last = std::move(open_.back());
    open_.pop_back();
    add(std::move(last.node), last.mark, last.anchor);
  }

  void add(Node node, const YAML::Mark& mark, YAML::anchor_t anchor) {
    charge(node, mark);
    if (anchor != YAML::NullAnchor) {
      charge_copy(node, mark, 0);
      anchors_[anchor] = node;
    }
    if (!open_.empty()) {
      add_to(open_.back(), std::move(node), mark);
    } else if (node.kind != Node::Kind::empty) {
      if (root_.kind != Node::Kind::empty) {
        throw Refused(mark, "a second document starts here; remove the \"---\" above, or mend the indentation");
      }
      root_ = std::move(node);
    }
  }

  static void add_to(Open& parent, Node node, const YAML::Mark& mark) {
    auto& siblings = parent.node.children;
    if (parent.node.kind == Node::Kind::list) {
      siblings.push_back(std::move(node));
    } else if (parent.key) {
      node.key = std::move(parent.key->text);
      node.key_line = parent.key->line;
      // yaml-cpp places a missing value at whatever follows it.
      if (node.kind == Node::Kind::empty) node.line = node.key_line;
      parent.key.reset();
      siblings.push_back(std::move(node));
    } else {
      if (node.kind != Node::Kind::scalar) {
        throw Refused(mark, "a key is missing before the \":\"; if this is an IPv6 address, put it in quotes");
      }
      if (const auto [first, added] = parent.key_lines.emplace(node.text, node.line); !added) {
        throw Refused(mark, fmt::format("the key {} is repeated; merge it with the one on line {}", quote(node.text),
                                        first->second));
      }
      parent.key = std::move(node);
    }
  }

  Node root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  std::size_t memory_ = 0;
};

bool is_blank(std::string_view line) { return trimmed(line).empty() || trimmed(line).starts_with('#'); }

/// JSON writes a character beyond U+FFFF as two \u escapes, which yaml-cpp refuses; YAML's spelling is one \U.
std::string join_surrogates(std::string_view line) {
  using Utf16 = boost::locale::utf::utf_traits<char16_t>;
  const auto escape_at = [&](std::size_t at) {
    std::uint16_t code = 0;
    if (at + 6 > line.size() || line.substr(at, 2) != "\\u") return code;
    std::from_chars(line.data() + at + 2, line.data() + at + 6, code, 16);
    return code;
  };
  std::string out;
  for (std::size_t at = 0; at < line.size();) {
    const auto high = escape_at(at);
    if (Utf16::is_first_surrogate(high) && Utf16::is_second_surrogate(escape_at(at + 6))) {
      out += fmt::format("\\U{:08X}", Utf16::combine_surrogate(high, escape_at(at + 6)));
      at += 12;
    } else {
      const std::size_t length = line[at] == '\\' ? 2 : 1;
      out += line.substr(at, length);
      at += length;
    }
  }
  return out;
}

/// The text for yaml-cpp, line for line, or a fault that it would misreport or spend gigabytes on.
std::expected<std::string, Fault> prepare(const Lines& lines) {
  // Editors let people put such comments in JSON.
  const auto has_slashes = [](std::string_view line) { return trimmed(line).starts_with("//"); };
  const auto first =
      std::ranges::find_if_not(lines, [&](std::string_view line) { return is_blank(line) || has_slashes(line); });
  const bool json = first != lines.end() && trimmed(*first).starts_with('{');
  std::string out;
  std::size_t brackets = 0;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string_view line = lines[i];
    if (is_blank(line) || (json && has_slashes(line))) {
      out.append(is_blank(line) ? trimmed(line) : "") += '\n';
      continue;
    }
    if (!json && line.substr(0, line.find_first_not_of(" \t")).contains('\t')) {
      return std::unexpected(Fault{i + 1, "this line is indented with a tab, which YAML forbids; indent with spaces"});
    }
    for (const char c : line) {
      if (c == '[' || c == '{') ++brackets;
      if ((c == ']' || c == '}') && brackets > 0) --brackets;
      if (brackets > 8 * max_depth) return std::unexpected(Fault{i + 1, std::string(too_deep)});
    }
    out.append(json ? join_surrogates(trimmed(line)) : std::string(line)) += '\n';
  }
  // yaml-cpp accepts a quote that is never closed if the file ends in a newline, and so swallows the keys after it.
  return out + '#';
}

std::string_view without_comment(std::string_view line) {
  return is_blank(line) ? std::string_view() : line.substr(0, line.find(" #"));
}

std::optional<std::size_t> line_with_open_quote(const Lines& lines) {
  const auto found = std::ranges::find_if(lines, [](std::string_view line) {
    const auto code = without_comment(line);
    return std::ranges::count(code, '"') % 2 != 0 || std::ranges::count(code, '\'') % 2 != 0;
  });
  if (found == lines.end()) return std::nullopt;
  return found - lines.begin() + 1;
}

/// The line of the innermost bracket that is open at the end of the file.
std::optional<std::size_t> line_with_open_bracket(const Lines& lines, char opening, char closing) {
  std::vector<std::size_t> open;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    for (const char c : without_comment(lines[i])) {
      if (c == opening) open.push_back(i + 1);
      if (c == closing && !open.empty()) open.pop_back();
    }
  }
  if (open.empty()) return std::nullopt;
  return open.back();
}

/// The first value on the line that starts with one of `starts` and is not in quotes.
std::string_view bare_value(std::string_view line, std::string_view starts) {
  for (auto at = line.find_first_of(starts); at != std::string_view::npos; at = line.find_first_of(starts, at + 1)) {
    if (at > 0 && !std::string_view(" \t[,{").contains(line[at - 1])) continue;
    const auto rest = line.substr(at);
    return rest.substr(0, rest.find_first_of(" \t,]}"));
  }
  return {};
}

bool has_bare_ipv6(std::string_view line) {
  const auto end = std::min(line.find("]:"), line.find("]/"));
  const auto start = line.rfind('[', end);
  if (end == std::string_view::npos || start == std::string_view::npos) return false;
  return start == 0 || (line[start - 1] != '"' && line[start - 1] != '\'');
}

/// yaml-cpp speaks of tokens and flows; this says what the writer probably did.
Fault explain(const YAML::Exception& error, const Lines& lines) {
  namespace said = YAML::ErrorMsg;
  const std::size_t at = std::min(line_of(error.mark), lines.size());
  const std::string_view line = without_comment(lines[at - 1]);
  const bool alias = error.msg.starts_with(said::UNKNOWN_ANCHOR) || error.msg == said::ALIAS_NOT_FOUND ||
                     error.msg == said::CHAR_IN_ALIAS;
  if (const auto value = bare_value(line, "*"); alias && !value.empty()) {
    return {at, fmt::format("YAML takes a value that starts with * for an alias; put it in quotes: {}", quote(value))};
  }
  if (line.starts_with("```")) return {at, "this is a Markdown fence, copied with the settings; remove the line"};
  if (error.msg == said::EOF_IN_SCALAR) {
    return {line_with_open_quote(lines).value_or(at), "a quote is never closed; add the closing quote"};
  }
  if (line.contains(" // ") || line.contains("/* ")) {
    return {at, "this is no comment to YAML; start the comment with #, or remove it"};
  }
  if (has_bare_ipv6(line)) {
    return {at, "YAML takes the brackets of an IPv6 address for a list; put the whole value in quotes: \"[::1]:443\""};
  }
  if (const auto open = line_with_open_bracket(lines, '[', ']')) return {*open, "a [ is never closed; add the ]"};
  if (const auto open = line_with_open_bracket(lines, '{', '}')) return {*open, "a { is never closed; add the }"};
  if (error.msg == said::END_OF_SEQ_FLOW || error.msg == said::END_OF_MAP_FLOW) {
    return {at, "this is not valid YAML; put a comma between the values in brackets, and quotes around odd ones"};
  }
  return {at, fmt::format("this is not valid YAML ({}); indent the keys of one section alike, put a space after each "
                          "key's \":\" here and on the line above, and quote values with odd characters",
                          error.msg)};
}

}  // namespace

std::expected<Node, Fault> parse_document(std::string_view text) {
  const Lines lines = split(text, '\n');
  auto prepared = prepare(lines);
  if (!prepared) return std::unexpected(std::move(prepared.error()));
  std::istringstream stream(std::move(*prepared));
  Builder builder;
  try {
    YAML::Parser parser(stream);
    // At a stray comma, yaml-cpp finds empty documents for ever.
    constexpr int most_documents = 8;
    for (int count = 0; parser.HandleNextDocument(builder); ++count) {
      if (count == most_documents) {
        const auto comma = std::ranges::find_if(
            lines, [](std::string_view line) { return trimmed(line).starts_with(',') || line.starts_with("},"); });
        const std::size_t at = comma == lines.end() ? 1 : comma - lines.begin() + 1;
        return std::unexpected(Fault{at, "there is a stray \",\" or \"---\" outside the settings; remove it"});
      }
    }
  } catch (const Refused& refused) {
    return std::unexpected(Fault{line_of(refused.mark), refused.msg});
  } catch (const YAML::Exception& error) {
    return std::unexpected(explain(error, lines));
  }
  return builder.take();
}

}  // namespace hallpass::config
