#include "proxy/gate/lacking.hpp"

#include "base/text/token.hpp"
#include "grants/advice.hpp"
#include "proxy/inspect/inspection.hpp"

namespace hallpass {

std::vector<std::string> lacking_rules(const Ruling& denial) {
  constexpr std::size_t most = 4;
  const Reason reason = denial.reason;
  if (reason == Reason::rule_expired && denial.rule != nullptr && denial.rule->is_http()) return {denial.rule->text()};
  if (reason != Reason::action_not_allowed && reason != Reason::path_not_allowed &&
      reason != Reason::method_not_allowed) {
    return {};
  }
  const Attempt& attempt = denial.attempt;
  std::vector<std::string> actions;
  Provisos provisos;
  if (attempt.reading) {
    const auto chain = denial.authority.chain();
    Evidence evidence = attempt.evidence();
    evidence.now = denial.decided_at;
    actions = explain_actions(denial.authority.policy->policy, {chain.data(), chain.size()}, evidence).refused;
    actions.resize(std::min(actions.size(), most));
    std::vector<std::string> all;
    for (const Action& action : attempt.reading->actions) all.push_back(action.text());
    provisos = provisos_of(
        all, conditions_met(denial.authority.policy->policy, {chain.data(), chain.size()}, evidence.request()));
  }
  std::vector<std::string> rules;
  for (const Rule& rule : rules_for_refused(*attempt.destination, {attempt.method, attempt.path}, actions, provisos)) {
    std::string text = rule.text();
    mask_tokens(text);
    if (text == rule.text() && !(attempt.inspection && attempt.inspection->is_in(text)))
      rules.push_back(std::move(text));
  }
  return rules;
}

}  // namespace hallpass
