#pragma once

#include "grants/action_rules.hpp"

namespace hallpass {

inline bool is_live(const TimedRule* rule, Instant now) { return rule != nullptr && now < rule->expires_at; }
inline Instant end_of(const TimedRule* rule) { return rule == nullptr ? Instant::min() : rule->expires_at; }

/// Holds a request or a tunnel that no deny rule for its host or path covers against the other rules: deny rules on
/// actions, then each grant's allow and ask rules, then the ceiling. The first refusal is the decision's.
/// Its arguments must outlive it.
class Hearing {
 public:
  /// `inspect`: a tunnel needs inspection whatever these rules say.
  Hearing(const Policy& policy, Chain chain, const Request& request, Instant now, bool inspect);

  const Decision& decision() const { return decision_; }
  const ActionRules& rules() const { return rules_; }
  /// Why the action at that index is refused, or `allowed`.
  Reason reason_for(std::size_t action) const { return reasons_[action]; }

 private:
  struct Cover;
  struct Party;

  Protocols protocols_at_stake() const;
  Protocols protocols_of_interest() const;
  bool has_token_budget() const;
  bool is_unread(const RuleSet& list) const { return (rules_.protocols_of(list) & unread_).any(); }

  void hear_denials(const RuleSet& deny);
  void hear(const Party& party);
  void hear_tunnel(const Party& party, const Cover& cover);
  void hear_request(const Party& party, const Cover& cover);
  void hear_action(const Party& party, const Cover& cover, bool asked_whole, std::size_t action);
  const TimedRule* asking_for_request(const RuleSet& ask);
  Reason want_of_rule(const Party& party, const Cover& cover) const;
  void conclude_tunnel();

  void rest_on(const Party& party, const TimedRule& rule);
  void ask(const TimedRule* rule);
  Reason lack(const Party& party, Reason reason, const TimedRule* expired = nullptr);
  void refuse(Reason reason, const TimedRule* rule = nullptr);

  const Policy& policy_;
  Chain chain_;
  const Request& request_;
  Instant now_;
  ActionRules rules_;
  std::vector<Reason> reasons_;
  Protocols unread_;  ///< Those at stake that have not read the request, or could not.
  Decision decision_{.reason = Reason::allowed};
  const TimedRule* asked_by_ = nullptr;
  // For a tunnel: until when every list so far allows it without methods, paths and actions, and by tcp:// rules.
  Instant whole_until_ = never;
  Instant raw_until_ = never;
  RuleMatch own_whole_;
  bool inspect_;
};

}  // namespace hallpass
