#pragma once

#include <vector>

#include "base/units.hpp"
#include "grants/rules/action.hpp"
#include "grants/rules/glob.hpp"

namespace hallpass {

/// ARGUMENT=VALUE
struct Condition {
  std::vector<std::string> keys;
  Glob value;
};

/// What stands before the host in a rule on actions: KIND:VERB[=NAME[,NAME]][{ARGUMENT=VALUE,...}].
struct ActionPattern {
  Verb verb;
  std::vector<Glob> names;  ///< For subjects from `subject_of`. Empty: every name.
  std::vector<Condition> conditions;
  std::string text;             ///< The canonical spelling.
  std::string conditions_text;  ///< Its end, from the brace on.

  /// The size of what is meant as such a pattern at the start of `rule`, valid or not. 0 for another kind of rule.
  static std::size_t size_in(std::string_view rule);
  static Result<ActionPattern> parse(std::string_view text);

  Protocol protocol() const { return info(verb).protocol; }
  bool is_unconditional() const { return names.empty() && conditions.empty(); }
  Truth test_name(const Spelling& subject) const;
  /// Whether an action of this verb that has no name comes with it.
  bool brings(Verb nameless) const;
  /// Whether all arguments that meet the conditions of `narrower` meet these.
  bool asks_no_more_than(const ActionPattern& narrower) const;
};

/// What patterns are held against: for git the full name of the ref, and otherwise the name itself.
std::string subject_of(Verb verb, std::string_view name);

/// The text of a pattern for just this action, whatever its arguments.
std::string pattern_for(const Action& action);

}  // namespace hallpass
