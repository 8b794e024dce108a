#include "grants/hearing.hpp"

#include <algorithm>
#include <utility>

#include "grants/rules/address_class.hpp"
#include "grants/rules/git_endpoint.hpp"

namespace hallpass {
namespace {

const RuleSet no_rules;

const TimedRule* outlasting(const TimedRule* one, const TimedRule* other) {
  return end_of(other) > end_of(one) ? other : one;
}

/// What `find` gives for `host`, or else for the IPv4 address behind it.
template <class Find>
auto as_restricted(const Host& host, const Find& find) {
  const auto match = find(host);
  const std::optional<Host> behind = match.rule == nullptr ? translated(host) : std::nullopt;
  return behind ? find(*behind) : match;
}

/// What git sends ahead of a push: nothing is written by it, so nobody is asked about it.
bool precedes_push(const Action& action, std::string_view path) {
  if (action.verb != Verb::git_push || !action.name.empty()) return false;
  const std::optional<GitPath> parts = split_git_path(path);
  return parts && parts->service != GitService::lfs;
}

}  // namespace

/// A grant or the ceiling.
struct Hearing::Party {
  const RuleSet& allow;
  const RuleSet& ask;
  Unlisted unlisted;
  Reason beyond;  ///< The reason for what it does not allow; `allowed` for the task's own grant, which tells more.

  bool is_own() const { return beyond == Reason::allowed; }
};

/// What one allow list has for a request, whatever its actions.
struct Hearing::Cover {
  RuleMatch whole;  ///< Among the rules without methods, paths and actions.
  RuleMatch http;   ///< Among the others, by host and port alone.
  HttpMatch line;   ///< Among those without actions, for the method and path. A tunnel is covered by any in `http`.

  Cover(const Policy& policy, const RuleSet& allow, const Request& request)
      : whole(allow.find(request.destination.host, request.destination.port)) {
    if (!policy.inspect || !allow.has_http()) return;
    const auto& [host, port] = request.destination;
    http = allow.find_http(host, port);
    line = request.http ? allow.find_http(host, port, *request.http) : HttpMatch{.rule = http.rule};
  }

  const TimedRule* rule() const { return outlasting(whole.rule, line.rule); }
};

Hearing::Hearing(const Policy& policy, Chain chain, const Request& request, Instant now, bool inspect)
    : policy_(policy),
      chain_(chain),
      request_(request),
      now_(now),
      rules_(policy, chain, request),
      reasons_(rules_.actions().size(), Reason::allowed),
      inspect_(inspect) {
  const Protocols tried = request.reading != nullptr ? request.reading->tried : Protocols();
  const Protocols at_stake = request.http ? protocols_at_stake() : Protocols();
  const bool is_read = request.reading != nullptr && !rules_.overwhelming();
  unread_ = is_read ? at_stake & (~tried | request.reading->unreadable) : at_stake;

  hear_denials(policy.deny);
  for (const Grant* grant : chain) hear_denials(grant->deny);
  for (const Grant* grant : chain) {
    hear(
        {grant->allow, grant->ask, grant->unlisted, grant == chain.front() ? Reason::allowed : Reason::exceeds_parent});
  }
  if (policy.ceiling) hear({*policy.ceiling, no_rules, Unlisted::deny, Reason::exceeds_policy});
  // What it would spend cannot be counted.
  const bool is_uncounted = request.http ? unread_[bit(Protocol::model)] : request.model_api && !policy.inspect;
  if (is_uncounted && has_token_budget()) refuse(Reason::action_unreadable);

  if (request.http) decision_.to_read = (at_stake.any() ? at_stake : protocols_of_interest()) & ~tried;
  if (!decision_.allowed()) {
    decision_ = {.reason = decision_.reason, .rule = decision_.rule, .to_read = decision_.to_read};
    return;
  }
  if (!request.http) conclude_tunnel();
  if (asked_by_ != nullptr) decision_.rule = &asked_by_->rule;
}

/// Those whose reading can change the decision, or the rules that it rests on.
Protocols Hearing::protocols_at_stake() const {
  Protocols protocols = rules_.protocols_of(policy_.deny);
  for (const Grant* grant : chain_) {
    protocols |= rules_.protocols_of(grant->allow) | rules_.protocols_of(grant->deny) | rules_.protocols_of(grant->ask);
  }
  if (rules_.is_model_api()) protocols.set(bit(Protocol::model));
  const Protocols of_ceiling = policy_.ceiling ? rules_.protocols_of(*policy_.ceiling) : Protocols();
  if (of_ceiling.any() && Cover(policy_, *policy_.ceiling, request_).rule() == nullptr) protocols |= of_ceiling;
  return protocols;
}

/// Those that only tell the approver, the record or the refusal what the request does.
Protocols Hearing::protocols_of_interest() const {
  if (!policy_.inspect) return {};
  if (decision_.allowed()) {
    const bool is_watched = decision_.asks || decision_.would_deny != Reason::allowed || chain_.front()->inspect;
    // Reading it as a model's would count tokens.
    return is_watched ? ~Protocols().set(bit(Protocol::model)) : Protocols();
  }
  const auto named = chain_.front()->allow.find_protocols(request_.destination.host, request_.destination.port);
  Protocols protocols;
  for (std::size_t at = 0; at < named.size(); ++at) protocols[at] = is_live(named[at], now_);
  return protocols;
}

bool Hearing::has_token_budget() const {
  return std::ranges::any_of(chain_, [](const Grant* grant) { return grant->limits.max_model_tokens > 0; });
}

void Hearing::hear_denials(const RuleSet& deny) {
  if (!deny.has_actions()) return;
  for (std::size_t action = 0; action < reasons_.size(); ++action) {
    const TimedRule* rule = rules_.restricting(deny, action);
    if (rule != nullptr) refuse(reasons_[action] = Reason::denied_by_rule, rule);
  }
  if (is_unread(deny)) refuse(Reason::action_unreadable);
}

void Hearing::hear(const Party& party) {
  const Cover cover(policy_, party.allow, request_);
  request_.http ? hear_request(party, cover) : hear_tunnel(party, cover);
}

void Hearing::hear_tunnel(const Party& party, const Cover& cover) {
  const Host& host = request_.destination.host;
  const std::uint16_t port = request_.destination.port;
  RuleMatch asked;
  const TimedRule* asked_inside = nullptr;
  if (!party.ask.empty()) {
    asked = as_restricted(host, [&](const Host& name) { return party.ask.find(name, port); });
    asked_inside = as_restricted(host, [&](const Host& name) { return party.ask.find_http(name, port); }).rule;
    if (asked.rule != nullptr) ask(asked.rule);
    // Where a reload has turned inspection off, such a rule binds its whole host, and covers nothing.
    if (asked_inside != nullptr && !policy_.inspect) ask(std::exchange(asked_inside, nullptr));
  }
  // A model: rule takes hosted tools out of what a rule for the whole host covers.
  const bool names_models = cover.http.rule != nullptr && party.beyond != Reason::exceeds_policy &&
                            party.allow.find_protocols(host, port)[bit(Protocol::model)] != nullptr;
  inspect_ = inspect_ || asked_inside != nullptr || names_models;
  if (party.is_own()) own_whole_ = cover.whole;
  if (asked.raw == nullptr) raw_until_ = std::min(raw_until_, end_of(cover.whole.raw));

  if (is_live(cover.rule(), now_)) {
    rest_on(party, *cover.rule());
    if (asked.raw == nullptr) whole_until_ = std::min(whole_until_, end_of(cover.whole.rule));
  } else if (asked.rule == nullptr && asked_inside != nullptr) {
    ask(asked_inside);
  } else if (asked.rule == nullptr) {
    lack(party, want_of_rule(party, cover), cover.rule());
  }
}

void Hearing::conclude_tunnel() {
  const std::uint16_t port = request_.destination.port;
  const bool counts_tokens = request_.model_api && has_token_budget();
  const bool is_raw = now_ < raw_until_;
  const bool inspects_all = policy_.inspect && port == https_port && std::ranges::any_of(chain_, &Grant::inspect);
  decision_.inspect = inspect_ || counts_tokens || whole_until_ <= now_ || (inspects_all && !is_raw);
  // On port 80 too, each request is decided. An operator is asked about those, and not about their tunnel as well.
  if (decision_.asks && (decision_.inspect || (port == http_port && !is_raw))) {
    decision_.asks = false;
    decision_.inspect = decision_.deferred = true;
  }
  if (decision_.inspect) return;
  decision_.raw = is_raw;
  decision_.until = is_raw ? raw_until_ : whole_until_;
  const TimedRule* own = is_raw ? own_whole_.raw : own_whole_.rule;
  decision_.rule = is_live(own, now_) ? &own->rule : nullptr;
}

/// An ask rule for its host or path, if that also covers it.
const TimedRule* Hearing::asking_for_request(const RuleSet& ask_rules) {
  if (ask_rules.empty()) return nullptr;
  const Host& host = request_.destination.host;
  const std::uint16_t port = request_.destination.port;
  const TimedRule* rule = as_restricted(host, [&](const Host& name) { return ask_rules.find(name, port); }).rule;
  if (rule == nullptr && !policy_.inspect) {
    const RuleMatch any = as_restricted(host, [&](const Host& name) { return ask_rules.find_http(name, port); });
    if (any.rule != nullptr) ask(any.rule);
    return nullptr;
  }
  if (rule == nullptr) {
    rule = as_restricted(host, [&](const Host& name) {
             const HttpMatch match = ask_rules.find_http(name, port, *request_.http);
             if (match.unsafe_path) refuse(Reason::path_not_allowed);
             return match;
           }).rule;
  }
  if (rule != nullptr) ask(rule);
  return rule;
}

void Hearing::hear_request(const Party& party, const Cover& cover) {
  const bool asked_whole = asking_for_request(party.ask) != nullptr;
  if (is_unread(party.ask)) refuse(Reason::action_unreadable);
  if (rules_.is_model_api() && unread_[bit(Protocol::model)]) {
    const auto allows_every_tool = [&](const TimedRule* timed) {
      const ActionPattern& pattern = *timed->rule.action();
      return is_live(timed, now_) && pattern.verb == Verb::model_tool && pattern.is_unconditional();
    };
    const ActionRules::Rules rules = rules_.of(party.allow);
    const auto found = std::ranges::find_if(rules, allows_every_tool);
    if (found != rules.end()) {
      rest_on(party, **found);
    } else if (asked_whole || is_live(cover.rule(), now_)) {
      lack(party, Reason::action_unreadable);
    }
  }
  for (std::size_t action = 0; action < reasons_.size(); ++action) hear_action(party, cover, asked_whole, action);
  if (!reasons_.empty()) return;
  if (is_live(cover.rule(), now_)) {
    rest_on(party, *cover.rule());
  } else if (!asked_whole) {
    lack(party, want_of_rule(party, cover), cover.rule());
  }
}

void Hearing::hear_action(const Party& party, const Cover& cover, bool asked_whole, std::size_t action) {
  const bool is_prelude = precedes_push(rules_.actions()[action], request_.http->path);
  const TimedRule* asked = is_prelude ? nullptr : rules_.restricting(party.ask, action);
  if (asked != nullptr) ask(asked);
  const bool is_ordinary = rules_.is_ordinary(action);
  const TimedRule* rule = outlasting(rules_.allowing(party.allow, action), is_ordinary ? cover.rule() : nullptr);
  if (is_live(rule, now_)) return rest_on(party, *rule);
  if (asked != nullptr || (asked_whole && is_ordinary)) return;

  // What has no name comes with an ask rule too, but an LFS upload sends data out.
  if (const TimedRule* served = rules_.allowing(party.ask, action)) {
    if (!is_prelude && rules_.actions()[action].verb != Verb::mcp_session) ask(served);
    return;
  }
  // The push itself will be asked about, and the task may see this repository's refs already.
  if (is_prelude && party.unlisted == Unlisted::ask) {
    for (const TimedRule* timed : rules_.of(party.allow)) {
      if (is_live(timed, now_) && timed->rule.action()->verb == Verb::git_fetch) return rest_on(party, *timed);
    }
  }
  Reason reason = rule != nullptr ? Reason::rule_expired : want_of_rule(party, cover);
  if (rule == nullptr && is_live(cover.rule(), now_)) reason = Reason::action_not_allowed;
  reason = lack(party, reason, rule);
  if (reasons_[action] == Reason::allowed) reasons_[action] = reason;
}

/// The reason for what no live rule of the party covers.
Reason Hearing::want_of_rule(const Party& party, const Cover& cover) const {
  const auto lives = [&](const TimedRule* rule) { return is_live(rule, now_); };
  if (is_unread(party.allow)) return Reason::action_unreadable;
  if (!party.is_own()) return cover.line.unsafe_path ? Reason::path_not_allowed : party.beyond;
  if (cover.rule() != nullptr) return Reason::rule_expired;
  if (!lives(cover.http.rule) && rules_.of(party.ask).empty()) {
    return lives(cover.whole.host) || lives(cover.http.host) ? Reason::port_not_allowed : Reason::host_not_allowed;
  }
  const bool names_actions =
      !rules_.of(party.ask).empty() ||
      std::ranges::any_of(party.allow.find_protocols(request_.destination.host, request_.destination.port), lives);
  if (names_actions && !reasons_.empty()) return Reason::action_not_allowed;
  if (lives(cover.line.path)) return Reason::method_not_allowed;
  if (std::ranges::any_of(rules_.of(party.allow), lives)) return Reason::action_not_allowed;
  return names_actions || lives(cover.line.method) ? Reason::path_not_allowed : Reason::method_not_allowed;
}

void Hearing::rest_on(const Party& party, const TimedRule& rule) {
  decision_.until = std::min(decision_.until, rule.expires_at);
  if (party.is_own() && decision_.allowed() && decision_.rule == nullptr) decision_.rule = &rule.rule;
}

/// `rule` is null for what is unlisted.
void Hearing::ask(const TimedRule* rule) {
  decision_.asks = true;
  if (asked_by_ == nullptr) asked_by_ = rule;
}

/// Gives the reason for which it is refused, or `allowed` if the party lets what is unlisted go on.
Reason Hearing::lack(const Party& party, Reason reason, const TimedRule* expired) {
  if (!party.is_own() && reason != Reason::action_unreadable && reason != Reason::path_not_allowed)
    reason = party.beyond;
  if (party.unlisted == Unlisted::deny) {
    refuse(reason, reason == Reason::rule_expired ? expired : nullptr);
    return reason;
  }
  if (party.unlisted == Unlisted::ask) ask(nullptr);
  if (decision_.would_deny == Reason::allowed) decision_.would_deny = reason;
  return Reason::allowed;
}

void Hearing::refuse(Reason reason, const TimedRule* rule) {
  if (!decision_.allowed()) return;
  decision_.reason = reason;
  decision_.rule = rule == nullptr ? nullptr : &rule->rule;
}

}  // namespace hallpass
