#include "proxy/actions/graphql/fields.hpp"

#include <algorithm>

#include "base/text/escape.hpp"
#include "base/text/lexical.hpp"
#include "proxy/actions/graphql/lexer.hpp"

namespace hallpass::actions::graphql {
namespace {

constexpr std::size_t max_variables = 10'000;

/// By their names as the laxest server compares them: in lower case, and up to a NUL. Null where two are then equal.
using Given = std::map<std::string, const strict::Value*>;

}  // namespace

/// Goes through one operation.
class RootFields::Walk {
 public:
  Walk(RootFields& found, const Program& program, const Operation& operation, const Given& given)
      : found_(found), program_(program), operation_(operation), given_(given) {}

  Checked run() {
    visit(operation_.selections, 0);
    // Only __typename was asked for, which any rule for the verb covers. No action at all would mean "not GraphQL".
    if (!has_field_) note({.verb = operation_.verb});
    if (!fault_.empty()) return std::unexpected(fault_);
    return {};
  }

 private:
  void fail(std::string_view sentence) {
    if (fault_.empty()) fault_ = sentence;
  }

  bool spend(std::size_t bytes) {
    if (++bytes > found_.work_left_)
      fail("The GraphQL request grows too large once fragments and variables are put in.");
    if (fault_.empty()) found_.work_left_ -= bytes;
    return fault_.empty();
  }

  void visit(const Selections& selections, unsigned depth) {
    if (depth > max_nesting) return fail("The GraphQL document's fragments are nested over 128 deep.");
    for (const RootField& field : selections.fields) {
      if (!spend(field.name.size())) return;
      if (field.name == "__typename") continue;
      if (field.name.size() > max_action_name) return fail("A GraphQL field's name is over 2,048 characters long.");
      has_field_ = true;
      Action action{.verb = operation_.verb, .name = std::string(field.name)};
      write(field.arguments, action.arguments);
      note(std::move(action));
    }
    for (const std::string_view name : selections.spreads) {
      if (!spend(name.size())) return;
      const auto fragment = program_.fragments.find(name);
      if (fragment == program_.fragments.end()) return fail("The GraphQL document uses a fragment that it lacks.");
      const auto [finished, is_new] = finished_.try_emplace(name, false);
      if (is_new) {
        visit(fragment->second, depth + 1);
        finished->second = true;
      }
      if (!finished->second) return fail("The GraphQL document's fragments form a cycle.");
    }
  }

  void note(Action action) {
    if (!fault_.empty()) return;
    const std::size_t hash = std::hash<std::string>()(action.text()) ^ std::hash<std::string>()(action.arguments);
    for (auto [entry, end] = found_.by_hash_.equal_range(hash); entry != end; ++entry) {
      const Action& known = found_.actions_[entry->second];
      if (known.verb == action.verb && known.name == action.name && known.arguments == action.arguments) return;
    }
    if (found_.actions_.size() == max_actions) return fail("The GraphQL request has over 1,000 root fields.");
    if (!action.arguments.empty()) {
      if (const auto parsed = strict::Document::parse(action.arguments); !parsed) return fail(parsed.error());
    }
    found_.by_hash_.emplace(hash, found_.actions_.size());
    found_.actions_.push_back(std::move(action));
  }

  /// As JSON. A variable that has no value writes nothing.
  void write(const Input& input, std::string& out) {
    if (!spend(input.key.size() + input.text.size())) return;
    switch (input.kind) {
      case Input::Kind::absent:
        return;
      case Input::Kind::scalar:
        out += input.text;
        return;
      case Input::Kind::enumerator:
        out.append("\"").append(input.text).append("\"");
        return;
      case Input::Kind::string:
        append_escaped(out += '"', string_value(input.text));
        out += '"';
        return;
      case Input::Kind::variable:
        return write_variable(input.text, out);
      case Input::Kind::list:
      case Input::Kind::object:
        return write_items(input, out);
    }
  }

  /// What has no value is null in a list, and left out of an object (section 3.10).
  void write_items(const Input& input, std::string& out) {
    const bool is_list = input.kind == Input::Kind::list;
    out += is_list ? '[' : '{';
    const std::size_t first = out.size();
    for (const Input& item : input.items) {
      const std::size_t start = out.size();
      if (start > first) out += ',';
      if (!is_list) out.append("\"").append(item.key).append("\":");
      const std::size_t value = out.size();
      write(item, out);
      if (out.size() > value) continue;
      is_list ? void(out += "null") : out.resize(start);
    }
    out += is_list ? ']' : '}';
  }

  void write_variable(std::string_view name, std::string& out) {
    const auto declared = operation_.variables.find(name);
    if (declared == operation_.variables.end()) return fail("The GraphQL operation uses a variable that it lacks.");
    const auto given = given_.find(lexical::lowered(name));
    if (given == given_.end()) return write(declared->second, out);
    if (given->second == nullptr || given->second->key() != name) {
      return fail("The names of GraphQL variables differ only in letter case.");
    }
    if (spend(given->second->raw().size())) out += given->second->raw();
  }

  RootFields& found_;
  const Program& program_;
  const Operation& operation_;
  const Given& given_;
  std::map<std::string_view, bool> finished_;  ///< The fragments that were entered.
  bool has_field_ = false;
  std::string_view fault_;
};

RootFields::RootFields(std::size_t request_size) : work_left_(request_size + (std::size_t{1} << 20)) {}

Checked RootFields::add(std::string_view document, std::string_view operation_name, const strict::Value* variables) {
  const auto program = parse_program(document, tokens_left_);
  if (!program) return std::unexpected(program.error());
  Given given;
  const auto values = variables != nullptr ? variables->items() : std::span<const strict::Value>();
  if (values.size() > max_variables) return std::unexpected("The GraphQL request has over 10,000 variables.");
  for (const strict::Value& value : values) {
    const std::string_view key = value.key().substr(0, value.key().find('\0'));
    const auto [entry, is_new] = given.try_emplace(lexical::lowered(key), &value);
    if (!is_new) entry->second = nullptr;
  }
  const auto is_named = [&](const Operation& operation) { return operation.name == operation_name; };
  const bool chosen = !operation_name.empty() && std::ranges::any_of(program->operations, is_named);
  for (const Operation& operation : program->operations) {
    if (chosen && !is_named(operation)) continue;
    if (const Checked walked = Walk(*this, *program, operation, given).run(); !walked) return walked;
  }
  return {};
}

}  // namespace hallpass::actions::graphql
