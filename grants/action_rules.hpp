#pragma once

#include "grants/decide.hpp"
#include "grants/rules/action_pattern.hpp"

namespace hallpass {

/// The rules on actions that name the host, port and path of one request, and what each says of its actions.
/// It allocates nothing where there is no such rule. Its arguments must outlive it.
class ActionRules {
 public:
  using Rules = std::span<const TimedRule* const>;

  ActionRules(const Policy& policy, Chain chain, const Request& request);

  bool any() const { return !found_.empty(); }
  /// `list` is the very member of the policy or of a grant. Expired rules are among them.
  Rules of(const RuleSet& list) const;
  Protocols protocols_of(const RuleSet& list) const;

  /// Empty if the request has not been read, is of no protocol, or is `overwhelming`.
  std::span<const Action> actions() const { return actions_; }
  /// Whether it would take too long to hold all of its actions against all of the rules.
  bool overwhelming() const { return overwhelming_; }
  const Conditions& conditions() const { return conditions_; }

  /// Whether the action at that index is surely one that the rule names, or comes with those.
  bool allows(const Rule& rule, std::size_t action) const;
  /// The longest-lived of those.
  const TimedRule* allowing(const RuleSet& list, std::size_t action) const;
  /// A deny or ask rule that may name the action.
  const TimedRule* restricting(const RuleSet& list, std::size_t action) const;

  /// Whether rules for a host or a path cover the action, as they do all but a model API's hosted tools.
  bool is_ordinary(std::size_t action) const { return actions_[action].verb != Verb::model_tool || !is_model_api_; }
  /// By the table of services, or by a `model:` rule that is not the ceiling's.
  bool is_model_api() const { return is_model_api_; }

 private:
  struct Found {
    const RuleSet* list;
    std::vector<const TimedRule*> rules;
  };

  void gather(const RuleSet& list, bool restricts);
  bool is_too_much() const;
  void weigh_conditions();
  Truth test(const ActionPattern& pattern, std::size_t action) const;

  const Request& request_;
  std::vector<Found> found_;
  std::span<const Action> actions_;
  std::vector<Spelling> subjects_;
  Conditions conditions_;
  bool is_model_api_;
  bool overwhelming_ = false;
};

}  // namespace hallpass
