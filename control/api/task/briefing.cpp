#include "control/api/task/briefing.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text/terminal.hpp"
#include "grants/what_if.hpp"

namespace hallpass::control {
namespace {

/// The page ends up in a model's context; /v1/grant has the whole list.
constexpr std::size_t max_rules_shown = 100;

constexpr std::string_view ask_for_it =
    "Retrying will not help. If the task needs it, ask with POST /v1/approvals, or have your operator run:";

std::string until(Instant end, Instant now) {
  const Duration left = std::chrono::ceil<std::chrono::seconds>(end - now);
  return fmt::format("until {} ({} from now)", format_instant(end), format_duration(left));
}

std::string standing(const Grant& grant, Reason hold, Instant now) {
  switch (hold) {
    case Reason::allowed:
      return fmt::format("Your access lasts {}.\n", until(grant.expires_at, now));
    case Reason::lockdown:
      return "The proxy is in lockdown. Nothing can be reached until your operator lifts it.\n";
    case Reason::grant_suspended:
      return "Your access is suspended. Nothing can be reached until your operator resumes it.\n";
    case Reason::grant_expired:
      return fmt::format("Your access expired at {}. Nothing can be reached; ask your operator for a new grant.\n",
                         format_instant(std::min(grant.expires_at, grant.ended_at)));
    default:
      break;
  }
  return "Your access was revoked. Nothing can be reached; stop and tell your operator.\n";
}

std::string rule_list(const RuleSet& rules, const Grant& grant, const Spending& spent, Instant now) {
  std::string text;
  std::size_t live = 0;
  for (const TimedRule& timed : rules.rules()) {
    if (timed.expires_at <= now || ++live > max_rules_shown) continue;
    text += "  " + timed.rule.text();
    if (timed.expires_at < grant.expires_at) text += "  " + until(timed.expires_at, now);
    if (timed.max_uses != 0) {
      const auto uses = spent.uses.find(timed.rule.text());
      text += fmt::format("  used {} of {} times", uses == spent.uses.end() ? 0 : uses->second, timed.max_uses);
    }
    text += '\n';
  }
  if (live > max_rules_shown) text += fmt::format("  and {} more, listed at /v1/grant\n", live - max_rules_shown);
  return live == 0 ? "  nothing\n" : text;
}

std::string reach(const Grant& grant, const Spending& spent, Instant now) {
  std::string text = "\nYou may reach (ports 443 and 80, unless a rule says otherwise):\n";
  text += rule_list(grant.allow, grant, spent, now);
  if (!grant.deny.empty()) text += "Except:\n" + rule_list(grant.deny, grant, spent, now);
  if (!grant.ask.empty()) {
    text += "These wait until your operator approves them, so allow them minutes:\n" +
            rule_list(grant.ask, grant, spent, now);
  }
  if (grant.unlisted == Unlisted::ask) text += "Any other request waits until your operator approves it.\n";
  if (grant.unlisted == Unlisted::report)
    text += "Any other request passes for now, and is reported to your operator.\n";
  if (grant.allow.has_actions() || grant.deny.has_actions() || grant.ask.has_actions()) {
    text +=
        "A rule such as git:push=agent/* HOST/PATH covers only that action, and {ARGUMENT=VALUE} only those "
        "arguments.\n";
  }
  if (!grant.parent.empty()) text += "This grant was delegated, so it reaches only what the grants above it do.\n";
  return text + "The operator's policy applies on top of this list.\n";
}

std::string budgets(const Limits& limits, const Spending& spent) {
  const auto of = [](std::uint64_t used, std::uint64_t limit) {
    return limit == 0 ? fmt::format("{}", used) : fmt::format("{} of {}", used, limit);
  };
  const bool has_tokens = spent.model_tokens != 0 || limits.max_model_tokens != 0;
  return fmt::format("Used so far: {} requests, {} bytes sent, {} bytes received{}.\n",
                     of(spent.requests, limits.max_requests), of(spent.bytes_up, limits.max_bytes_up),
                     of(spent.bytes_down, limits.max_bytes_down),
                     has_tokens ? ", " + of(spent.model_tokens, limits.max_model_tokens) + " model tokens" : "");
}

/// How the operator's commands name the grant.
std::string operators_handle(const Grant& grant, const Situation& situation) {
  return situation.run.empty() ? grant.id : fmt::format("{} --run {}", grant.id, situation.run);
}

std::string how_to_ask(const Grant& grant, const Situation& situation) {
  return fmt::format(
      "\nYou cannot widen this access yourself. To ask your operator for a host, send this through the proxy:\n"
      R"(  curl http://hallpass.internal/v1/approvals -d '{{"allow": ["HOST"], "ttl": "10m", "why": "REASON"}}')"
      "\nThe answer has an id. Every few seconds, GET http://hallpass.internal/v1/approvals/ID until its state is\n"
      "approved, rejected or, after ten minutes, expired. Once it is approved, your present token reaches the host.\n"
      "Your operator can also run:\n"
      "  hallpass grant add {0} --allow HOST --ttl 10m\n"
      "  hallpass grant extend {0} --ttl 30m\n",
      operators_handle(grant, situation));
}

std::string delegation_hint(const Grant& grant) {
  if (grant.delegation_depth == 0) return {};
  return "\nTo give a sub-agent a token of its own, for part of this access:\n"
         "  hallpass delegate --task NAME --allow HOST --ttl 10m --env\n"
         R"(  or POST {"task": "NAME", "allow": ["HOST"], "ttl": "10m"} to http://hallpass.internal/v1/delegations)"
         "\n";
}

bool is_closed_on_purpose(Reason reason) {
  return reason == Reason::denied_by_rule || reason == Reason::exceeds_policy || reason == Reason::exceeds_parent ||
         reason == Reason::address_blocked || reason == Reason::metadata_blocked;
}

/// Whether the destination would stay closed if the grant had a rule for it.
bool is_beyond_rules(const RecentDenial& denial, const Grant& grant, const Policy& policy) {
  if (denial.reason != Reason::host_not_allowed && denial.reason != Reason::port_not_allowed) return false;
  const auto destination = Destination::parse(denial.destination, 443);
  return destination && is_closed_on_purpose(decide_with_rule_for(policy, grant, *destination));
}

std::string denial_list(const Grant& grant, const Situation& situation) {
  if (situation.denials.empty()) return "\nNo request of yours was refused lately.\n";
  std::string text = "\nYour latest refusals:\n";
  for (const RecentDenial& denial : situation.denials) {
    text += fmt::format("  {} {} ({} {}, last at {}, decision {})\n    {}\n", denial.destination, name(denial.reason),
                        denial.count, denial.count == 1 ? "time" : "times", format_instant(denial.at), denial.decision,
                        advice(denial, grant, situation));
  }
  return text;
}

}  // namespace

std::string advice(const RecentDenial& denial, const Grant& grant, const Situation& situation) {
  if (is_closed_on_purpose(denial.reason) || is_beyond_rules(denial, grant, situation.policy)) {
    return "This destination is closed on purpose. Do not retry or look for another route; go on without it, or "
           "tell your operator.";
  }
  // While the whole grant is held, neither a new rule nor another try can help.
  const bool held = situation.hold != Reason::allowed;
  const Reason obstacle = held ? situation.hold : denial.reason;
  if (!held && (obstacle == Reason::grant_suspended || obstacle == Reason::lockdown)) {
    return "This has been lifted. Try again.";
  }
  if (!held && !denial.rules.empty()) {
    std::string flags;
    for (const std::string& rule : denial.rules) flags += " --allow " + shell_quote(rule);
    return fmt::format("{} hallpass grant add {}{}", ask_for_it, operators_handle(grant, situation), flags);
  }
  switch (obstacle) {
    case Reason::host_not_allowed:
    case Reason::port_not_allowed:
    case Reason::rule_expired:
      return fmt::format("{} hallpass grant add {} --allow '{}'{}", ask_for_it, operators_handle(grant, situation),
                         denial.destination,
                         denial.destination.contains(':') ? "" : " (with :PORT for another port than 443 or 80)");
    case Reason::grant_expired:
    case Reason::grant_revoked:
      return "Your access has ended. Ask your operator for a new grant.";
    case Reason::rate_limited:
      return "Send fewer requests or hold fewer connections, then try again.";
    default:
      return std::string(info(obstacle).sentence);
  }
}

std::string briefing(const Grant& grant, const Situation& situation, Instant now) {
  const bool active = situation.hold == Reason::allowed;
  std::string text = fmt::format("hallpass is the proxy that controls network access for the task {} (grant {}).\n",
                                 grant.task, grant.id);
  text += standing(grant, situation.hold, now);
  if (active)
    text += budgets(grant.limits, situation.spent) + reach(grant, situation.spent, now) + delegation_hint(grant);
  text += denial_list(grant, situation);
  if (active) text += how_to_ask(grant, situation);
  return text + "\nAs JSON: http://hallpass.internal/v1/grant and http://hallpass.internal/v1/denials\n";
}

}  // namespace hallpass::control
