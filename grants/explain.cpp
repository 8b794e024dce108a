// What a task is told about its rules on actions.
#include <fmt/format.h>

#include <algorithm>

#include "grants/hearing.hpp"
#include "grants/judge.hpp"
#include "grants/rules/narrowest.hpp"

namespace hallpass {
namespace {

constexpr std::size_t longest_list = 240;

/// As many as fit.
std::string listed(const std::vector<std::string>& items) {
  std::string out;
  std::size_t shown = 0;
  for (; shown < items.size() && (shown == 0 || out.size() + items[shown].size() < longest_list); ++shown) {
    out.append(shown == 0 ? "" : ", ").append(items[shown]);
  }
  if (out.size() > longest_list) {
    mask_tokens(out);
    out.replace(longest_list, std::string::npos, "...");
  }
  return shown == items.size() ? out : fmt::format("{} and {} more", out, items.size() - shown);
}

std::string_view why_refused(Reason reason) {
  switch (reason) {
    case Reason::denied_by_rule:
      return "is denied by a rule";
    case Reason::rule_expired:
      return "was allowed by a rule that has expired";
    case Reason::exceeds_parent:
      return "goes beyond the grant from which this one was delegated";
    case Reason::exceeds_policy:
      return "goes beyond the operator's policy";
    default:
      return "is not allowed";
  }
}

/// Whether one of the task's own rules would cover the action, were it not for its conditions.
bool lacks_only_arguments(const ActionRules& rules, const Grant& grant, const Action& action, Instant now) {
  const Spelling subject(subject_of(action.verb, action.name));
  return !action.name.empty() && std::ranges::any_of(rules.of(grant.allow), [&](const TimedRule* timed) {
    const ActionPattern& pattern = *timed->rule.action();
    return is_live(timed, now) && pattern.verb == action.verb && !pattern.conditions.empty() &&
           pattern.test_name(subject) == Truth::yes;
  });
}

/// By the task's own rules alone, which it can read anyway. Those for `verb` come first.
std::string what_is_allowed(const ActionRules& rules, const Grant& grant, const Evidence& evidence,
                            std::optional<Verb> verb) {
  const auto texts = [&](const RuleSet& list) {
    std::vector<std::string> out;
    for (const bool first : {true, false}) {
      for (const TimedRule* timed : rules.of(list)) {
        const ActionPattern& pattern = *timed->rule.action();
        if (is_live(timed, evidence.now) && (pattern.verb == verb) == first) out.push_back(pattern.text);
      }
    }
    return out;
  };
  std::string out;
  if (const auto allowed = texts(grant.allow); !allowed.empty()) out = " Allowed here: " + listed(allowed) + ".";
  if (const auto asked = texts(grant.ask); !asked.empty()) out += " With approval: " + listed(asked) + ".";
  if (!out.empty()) return out;
  std::vector<std::string> elsewhere;
  for (const TimedRule* timed : grant.allow.find_protocols(evidence.destination.host, evidence.destination.port)) {
    if (is_live(timed, evidence.now)) elsewhere.push_back(timed->rule.text());
  }
  return elsewhere.empty() ? "" : " Rules for other paths include: " + listed(elsewhere) + ".";
}

}  // namespace

bool may_use(const Policy& policy, Chain chain, const Evidence& evidence, Verb verb, std::string_view name) {
  const Reading reading{.tried = Protocols().set(), .actions = {{verb, std::string(name)}}};
  Request request = evidence.request();
  request.reading = &reading;
  request.any_arguments = true;
  return decide(policy, chain, request, evidence.now).allowed();
}

Explanation explain_actions(const Policy& policy, Chain chain, const Evidence& evidence) {
  const Request request = evidence.request();
  const Hearing hearing(policy, chain, request, evidence.now, false);
  const ActionRules& rules = hearing.rules();
  if (rules.overwhelming())
    return {.sentence = "It has too many actions for the rules that apply. Send fewer at once."};

  const Reason reason = hearing.decision().reason;
  Explanation explanation;
  const Action* first = nullptr;
  for (std::size_t at = 0; at < rules.actions().size(); ++at) {
    if (hearing.reason_for(at) == Reason::allowed) continue;
    if (first == nullptr && hearing.reason_for(at) == reason) first = &rules.actions()[at];
    explanation.refused.push_back(rules.actions()[at].text());
  }
  if (first == nullptr) {
    if (reason != Reason::action_not_allowed) return explanation;
    return {.sentence = "The request is none of the actions that the rules name." +
                        what_is_allowed(rules, *chain.front(), evidence, std::nullopt)};
  }
  const bool by_arguments =
      reason == Reason::action_not_allowed && lacks_only_arguments(rules, *chain.front(), *first, evidence.now);
  const std::string_view why = by_arguments ? "is allowed, but not with these arguments" : why_refused(reason);
  std::string& sentence = explanation.sentence = fmt::format("{} {}", listed({first->text()}), why);
  const auto is_another = [text = first->text()](const std::string& other) { return other != text; };
  if (const auto others = std::ranges::count_if(explanation.refused, is_another); others > 0) {
    sentence += fmt::format(", and {} more refused", others);
  }
  sentence += "." + what_is_allowed(rules, *chain.front(), evidence, first->verb);
  if (first->verb == Verb::model_tool && reason == Reason::action_not_allowed && !by_arguments) {
    const std::optional<Rule> rule = narrowest_rule(*first, evidence.destination, evidence.http->path);
    if (rule)
      sentence +=
          fmt::format(" The provider would reach out for the task, which needs the rule '{}'.", listed({rule->text()}));
  }
  return explanation;
}

}  // namespace hallpass
