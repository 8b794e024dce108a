#include "grants/action_rules.hpp"

#include <algorithm>

#include "grants/rules/address_class.hpp"
#include "grants/rules/arguments.hpp"
#include "grants/rules/port_table.hpp"

namespace hallpass {
namespace {

/// In bytes of names times patterns. A task can write both its children's rules and their requests.
constexpr std::size_t most_comparing = std::size_t{1} << 26;
constexpr char not_weighed = '-';

char letter_in(const Conditions& conditions, std::string_view text, std::size_t action) {
  const auto found = conditions.find(text);
  return found != conditions.end() && action < found->second.size() ? found->second[action] : not_weighed;
}

/// Whoever holds back changes to a ref means its deletion too.
bool restricts_verb(const ActionPattern& pattern, Verb verb) {
  return pattern.verb == verb || (pattern.verb == Verb::git_push && verb == Verb::git_delete);
}

}  // namespace

ActionRules::ActionRules(const Policy& policy, Chain chain, const Request& request)
    : request_(request), is_model_api_(request.model_api) {
  if (!request.http) return;
  if (request.reading != nullptr) actions_ = request.reading->actions;
  if (!policy.inspect) return;
  gather(policy.deny, true);
  for (const Grant* grant : chain) {
    gather(grant->deny, true);
    gather(grant->ask, true);
    gather(grant->allow, false);
  }
  for (const Found& found : found_) is_model_api_ = is_model_api_ || protocols_of(*found.list)[bit(Protocol::model)];
  if (policy.ceiling) gather(*policy.ceiling, false);
  if (found_.empty()) return;

  overwhelming_ = is_too_much();
  if (overwhelming_) actions_ = {};
  for (const Action& action : actions_) subjects_.emplace_back(subject_of(action.verb, action.name));
  if (!request.any_arguments) weigh_conditions();
}

void ActionRules::gather(const RuleSet& list, bool restricts) {
  if (!list.has_actions()) return;
  const auto& [host, port] = request_.destination;
  std::vector<const TimedRule*> rules;
  list.add_action_rules(host, port, request_.http->path, rules);
  if (const auto behind = restricts ? translated(host) : std::nullopt) {
    list.add_action_rules(*behind, port, request_.http->path, rules);
  }
  // In the order of the list.
  std::ranges::sort(rules);
  rules.erase(std::unique(rules.begin(), rules.end()), rules.end());
  if (!rules.empty()) found_.push_back({&list, std::move(rules)});
}

bool ActionRules::is_too_much() const {
  std::size_t patterns = 0;
  for (const Found& found : found_) {
    for (const TimedRule* timed : found.rules) patterns += std::max<std::size_t>(timed->rule.action()->names.size(), 1);
  }
  std::size_t bytes = 0;
  for (const Action& action : actions_) bytes += action.name.size() + 32;
  return patterns * bytes > most_comparing;
}

/// Action by action, so that only one is parsed at a time, and only if a condition concerns it.
void ActionRules::weigh_conditions() {
  std::size_t effort = ArgumentCheck::most_effort;
  for (std::size_t at = 0; at < actions_.size(); ++at) {
    std::optional<ArgumentCheck> check;
    for (const Found& found : found_) {
      for (const TimedRule* timed : found.rules) {
        const ActionPattern& pattern = *timed->rule.action();
        if (pattern.conditions.empty() || pattern.verb != actions_[at].verb || actions_[at].name.empty()) continue;
        if (pattern.test_name(subjects_[at]) == Truth::no) continue;
        char& letter = conditions_.try_emplace(pattern.conditions_text, actions_.size(), not_weighed).first->second[at];
        if (letter == not_weighed) letter = letter_in(request_.reading->conditions, pattern.conditions_text, at);
        if (letter != not_weighed || !request_.reading->has_arguments) continue;
        if (!check) check.emplace(actions_[at].arguments, effort);
        letter = static_cast<char>(check->test(pattern.conditions));
      }
    }
  }
}

ActionRules::Rules ActionRules::of(const RuleSet& list) const {
  const auto found = std::ranges::find(found_, &list, &Found::list);
  return found == found_.end() ? Rules() : found->rules;
}

Protocols ActionRules::protocols_of(const RuleSet& list) const {
  Protocols protocols;
  for (const TimedRule* timed : of(list)) protocols.set(bit(timed->rule.action()->protocol()));
  return protocols;
}

/// For an action that has a name, and a verb that the pattern concerns.
Truth ActionRules::test(const ActionPattern& pattern, std::size_t action) const {
  const Truth by_name = pattern.test_name(subjects_[action]);
  if (by_name == Truth::no || pattern.conditions.empty() || request_.any_arguments) return by_name;
  const auto by_arguments = static_cast<Truth>(letter_in(conditions_, pattern.conditions_text, action));
  if (by_arguments == Truth::no) return Truth::no;
  return by_arguments == Truth::yes ? by_name : Truth::unsure;
}

bool ActionRules::allows(const Rule& rule, std::size_t action) const {
  const ActionPattern& pattern = *rule.action();
  if (actions_[action].name.empty()) return pattern.brings(actions_[action].verb);
  return pattern.verb == actions_[action].verb && test(pattern, action) == Truth::yes;
}

const TimedRule* ActionRules::allowing(const RuleSet& list, std::size_t action) const {
  const TimedRule* best = nullptr;
  for (const TimedRule* timed : of(list)) {
    if (longer_lived(best, timed) == timed && allows(timed->rule, action)) best = timed;
  }
  return best;
}

const TimedRule* ActionRules::restricting(const RuleSet& list, std::size_t action) const {
  const Rules rules = of(list);
  const auto found = std::ranges::find_if(rules, [&](const TimedRule* timed) {
    const ActionPattern& pattern = *timed->rule.action();
    if (!restricts_verb(pattern, actions_[action].verb)) return false;
    if (actions_[action].name.empty()) return pattern.is_unconditional();
    return (!request_.any_arguments || pattern.conditions.empty()) && test(pattern, action) != Truth::no;
  });
  return found == rules.end() ? nullptr : *found;
}

Conditions conditions_met(const Policy& policy, Chain chain, const Request& request) {
  return ActionRules(policy, chain, request).conditions();
}

std::vector<Reliance> reliances(const Policy& policy, Chain chain, const Grant& grant, const Request& request,
                                Instant now, bool raw) {
  const Reliance plain = grant.allow.reliance(request.destination, request.http, now, raw);
  const ActionRules rules(policy, chain, request);
  std::vector<Reliance> all;
  if (rules.actions().empty()) all.push_back(plain);
  for (std::size_t at = 0; at < rules.actions().size(); ++at) {
    const Action& action = rules.actions()[at];
    const bool only_serves = action.name.empty() && (action.verb == Verb::git_push || action.verb == Verb::mcp_session);
    Reliance& one = all.emplace_back(rules.is_ordinary(at) ? plain : Reliance());
    for (const TimedRule* timed : rules.of(grant.allow)) {
      if (timed->expires_at <= now || !rules.allows(timed->rule, at)) continue;
      if (timed->max_uses == 0 || only_serves) {
        one.free = longer_lived(one.free, timed);
      } else {
        one.counted.push_back(timed);
      }
    }
    std::ranges::stable_sort(one.counted, {}, &TimedRule::expires_at);
  }
  std::erase_if(all, [](const Reliance& one) { return one.free == nullptr && one.counted.empty(); });
  return all;
}

}  // namespace hallpass
