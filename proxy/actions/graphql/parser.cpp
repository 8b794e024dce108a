#include "proxy/actions/graphql/parser.hpp"

#include <set>
#include <utility>

#include "proxy/actions/graphql/lexer.hpp"

namespace hallpass::actions::graphql {
namespace {

constexpr std::string_view bad_syntax =
    "The GraphQL document has a syntax error, or is not only operations and fragments.";
constexpr std::string_view repeated_name = "The GraphQL document repeats the name of a fragment, variable or argument.";

/// After a fault it stays at a token that nothing accepts, so every loop ends.
class Parser {
 public:
  Parser(std::string_view source, std::size_t& tokens_left) : source_(source), tokens_left_(tokens_left) { advance(); }

  std::expected<Program, std::string_view> program() {
    Program result;
    while (sound() && token_.kind != Token::Kind::end) definition(result);
    if (result.operations.empty()) fail("The GraphQL document has no operation.");
    if (!sound()) return std::unexpected(token_.text);
    return result;
  }

 private:
  bool sound() const { return token_.kind != Token::Kind::fault; }

  void fail(std::string_view sentence) {
    if (sound()) token_ = {Token::Kind::fault, sentence};
  }

  std::string_view advance() {
    if (tokens_left_ == 0) fail("The GraphQL request has over 100,000 tokens; pass large values as variables.");
    if (!sound()) return {};
    --tokens_left_;
    return std::exchange(token_, take_token(source_)).text;
  }

  bool accept(std::string_view text) {
    if (token_.text != text) return false;
    advance();
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) fail(bad_syntax);
  }

  bool before(std::string_view closer) { return sound() && !accept(closer); }

  void limit(unsigned depth) {
    if (depth > max_nesting) fail("The GraphQL document is nested over 128 deep.");
  }

  std::string_view name() {
    if (token_.kind != Token::Kind::name) fail(bad_syntax);
    return advance();
  }

  void description() {
    if (token_.kind == Token::Kind::string) advance();
  }

  void definition(Program& into) {
    description();
    if (accept("fragment")) {
      const auto [entry, is_new] = into.fragments.try_emplace(name());
      if (!is_new) fail(repeated_name);
      if (entry->first == "on") fail(bad_syntax);
      expect("on");
      name();
      directives();
      return selections(&entry->second, 0);
    }
    Operation& operation = into.operations.emplace_back();
    if (token_.text != "{") signature(operation);
    selections(&operation.selections, 0);
  }

  void signature(Operation& operation) {
    if (accept("mutation")) {
      operation.verb = Verb::graphql_mutation;
    } else if (accept("subscription")) {
      operation.verb = Verb::graphql_subscription;
    } else {
      expect("query");
    }
    if (token_.kind == Token::Kind::name) operation.name = name();
    if (accept("(")) {
      while (before(")")) variable(operation);
    }
    directives();
  }

  void variable(Operation& operation) {
    description();
    expect("$");
    const auto [entry, is_new] = operation.variables.try_emplace(name());
    if (!is_new) fail(repeated_name);
    expect(":");
    unsigned lists = 0;
    while (accept("[")) ++lists;
    name();
    for (accept("!"); lists > 0; --lists) {
      expect("]");
      accept("!");
    }
    if (accept("=")) entry->second = input(0, true);
    directives();
  }

  void directives() {
    while (accept("@")) {
      name();
      arguments();
    }
  }

  /// `into` is null below the top level.
  void selections(Selections* into, unsigned depth) {
    limit(depth);
    expect("{");
    if (token_.text == "}") fail(bad_syntax);
    while (before("}")) accept("...") ? fragment(into, depth) : field(into, depth);
  }

  void fragment(Selections* into, unsigned depth) {
    if (accept("on")) {
      name();
    } else if (token_.kind == Token::Kind::name) {
      const std::string_view spread = name();
      if (into != nullptr) into->spreads.push_back(spread);
      return directives();
    }
    directives();
    selections(into, depth + 1);
  }

  void field(Selections* into, unsigned depth) {
    RootField found{.name = name()};
    if (accept(":")) found.name = name();
    found.arguments = arguments();
    directives();
    if (token_.text == "{") selections(nullptr, depth + 1);
    if (into != nullptr) into->fields.push_back(std::move(found));
  }

  Input arguments() { return accept("(") ? members(")", 0, false) : Input{.kind = Input::Kind::object}; }

  Input members(std::string_view closer, unsigned depth, bool constant) {
    Input object{.kind = Input::Kind::object};
    std::set<std::string_view> keys;
    while (before(closer)) {
      const std::string_view key = name();
      if (!keys.insert(key).second) fail(repeated_name);
      expect(":");
      object.items.emplace_back(input(depth + 1, constant)).key = key;
    }
    return object;
  }

  Input input(unsigned depth, bool constant) {
    limit(depth);
    if (!constant && accept("$")) return {Input::Kind::variable, name()};
    if (accept("{")) return members("}", depth, constant);
    if (accept("[")) {
      Input list{.kind = Input::Kind::list};
      while (before("]")) list.items.push_back(input(depth + 1, constant));
      return list;
    }
    if (token_.kind == Token::Kind::string) return {Input::Kind::string, advance()};
    if (token_.kind == Token::Kind::number) return {Input::Kind::scalar, advance()};
    const std::string_view word = name();
    return {word == "true" || word == "false" || word == "null" ? Input::Kind::scalar : Input::Kind::enumerator, word};
  }

  std::string_view source_;
  std::size_t& tokens_left_;
  Token token_;
};

}  // namespace

std::expected<Program, std::string_view> parse_program(std::string_view source, std::size_t& tokens_left) {
  if (!is_utf8(source)) return std::unexpected("The GraphQL document is not UTF-8.");
  return Parser(source, tokens_left).program();
}

}  // namespace hallpass::actions::graphql
