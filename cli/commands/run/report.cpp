#include "cli/commands/run/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "cli/commands/project/save.hpp"
#include "cli/commands/run/summary.hpp"
#include "config/credentials/services.hpp"
#include "control/containment/lockdown_file.hpp"
#include "grants/rules/action_pattern.hpp"
#include "grants/terms/fields.hpp"

namespace hallpass::cli {
namespace {

std::string search_command(const Arguments& arguments, const Plan& plan, const Lease::Terms& terms) {
  std::string command = "hallpass audit search " + (terms.run.empty() ? "--task " + terms.task : "--run " + terms.run);
  if (arguments.has("--state-dir") || arguments.has("--config")) {
    command += " --state-dir " + shell_word(plan.settings.state_dir);
  }
  return command;
}

bool has_trouble(const Traffic& traffic) {
  return !traffic.unread.empty() || std::ranges::any_of(traffic.places, [](const auto& entry) {
    return !entry.second.refused.empty() || !entry.second.cut.empty();
  });
}

/// Files are named as a possible cause only where the network shows none.
void report_on_files(const Plan& plan, const Ending& ending, bool network_had_trouble) {
  if (!plan.files) return;
  const bool is_unexplained = ending.failed && !network_had_trouble && ending.missed_services.empty() &&
                              !control::read_lockdown(plan.settings.state_dir).state.on;
  for (const std::string& line : plan.files->summary(ending.mounted, is_unexplained)) say(line);
}

void report_on_network(const std::string& fault) {
  if (fault.empty()) return;
  say("programs that ignore the proxy variables had no network: " + fault +
      "; they need the kernel's nf_tables, nft_chain_nat and nft_redir");
}

void report_missed_services(const Ending& ending, Mends& mends) {
  for (const std::uint16_t port : ending.missed_services) {
    const Mend mend = mends.for_host_port(port);
    say(fmt::format("nothing answered at localhost:{} inside, but the host listens there; {}", port,
                    mend.flag.empty() ? mend.remark : "to reach it, add: " + mend.flag));
  }
}

bool may_reach_model_api(const Rule& rule) {
  if (rule.action() != nullptr && rule.action()->protocol() == Protocol::model) return true;
  if (rule.scope() == Rule::Scope::any || rule.name().contains('*') || config::is_model_api(rule.name())) return true;
  if (rule.scope() == Rule::Scope::name || rule.scope() == Rule::Scope::network) return false;
  const std::string end = "." + rule.name();
  const auto is_below = [&end](std::string_view host) { return host.ends_with(end); };
  return config::is_model_api("a" + end) ||
         std::ranges::any_of(config::services(), [&](const config::Service& service) {
           return service.model_api &&
                  (std::ranges::any_of(service.model_hosts, is_below) ||
                   std::ranges::any_of(service.hosts, is_below, &config::Sent<std::string_view>::what));
         });
}

}  // namespace

void warn_of_idle_budget(const Plan& plan) {
  const GrantSpec& spec = plan.spec;
  // A profile may be the server's, and what is unlisted may be any host.
  const bool lists_all = spec.profile.empty() && spec.unlisted.value_or(Unlisted::deny) == Unlisted::deny;
  if (spec.max_model_tokens.value_or(0) == 0 || !lists_all) return;
  const bool counts = std::ranges::any_of(rule_lines(spec), [&](const RuleLine& line) {
    const auto rules = plan.settings.catalog.expand(line.text, line.list);
    return line.list != ListKind::deny && (!rules || std::ranges::any_of(*rules, may_reach_model_api));
  });
  if (counts) return;
  say("WARNING: --max-model-tokens counts nothing, since no allowed host is a known model API. Name a gateway with "
      "--allow 'model:use HOST'.");
}

void say(std::string_view message) { fail(exit_done, message); }

void warn_of_weakness(const Arguments& arguments) {
  if (arguments.has("--learn")) {
    say("WARNING: --learn lets the command reach EVERY public host and port; only deny rules and the address guard "
        "hold. Use it on code that you trust.");
  }
  if (arguments.has("--no-confine") && !arguments.has("--quiet")) {
    say("not confined: the command is free to ignore the proxy");
  }
  if (arguments.has("--no-confine") && arguments.has("--secret")) {
    say("WARNING: with --no-confine the command can read a secret from its file, or from the caller's environment");
  }
}

void report(const Arguments& arguments, const Plan& plan, const Lease::Terms& terms, const Ending& ending,
            SaveTarget* save) {
  const bool learn = arguments.has("--learn");
  if (arguments.has("--quiet") && !learn) return;
  const auto traffic =
      read_traffic(terms.log, {.grant = terms.grant, .first_record = terms.first_record, .learning = learn});
  Mends mends(plan, arguments.has("--attach"));
  if (!arguments.has("--quiet")) {
    report_on_files(plan, ending, traffic && has_trouble(*traffic));
    report_on_network(ending.network_fault);
    report_withheld(plan.withheld, terms.outfit);
  }
  if (!traffic) return say("no summary: " + traffic.error());
  if (!arguments.has("--quiet")) {
    say(summarise(*traffic, mends));
    if (!traffic->places.empty() || traffic->unlisted > 0) say("the log: " + search_command(arguments, plan, terms));
  }
  report_missed_services(ending, mends);
  if (!learn || (save != nullptr && save->add(*traffic))) return;
  say("the smallest profile for this run, to use with --config FILE --profile " + terms.task + ":");
  static_cast<void>(std::fputs(profile_yaml(terms.task, *traffic).c_str(), stderr));
}

}  // namespace hallpass::cli
