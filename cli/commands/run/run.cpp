#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstdio>

#include "base/text/lexical.hpp"
#include "cli/commands/grants/grant_flags.hpp"
#include "cli/commands/run/directory.hpp"
#include "cli/commands/run/lease.hpp"
#include "cli/commands/run/protection.hpp"
#include "cli/commands/run/summary.hpp"
#include "config/sections/upstream.hpp"
#include "control/credentials/trust.hpp"
#include "grants/issue.hpp"
#include "sandbox/processes/supervisor.hpp"
#include "sandbox/secrets.hpp"
#include "sandbox/trust.hpp"
#include "sandbox/variables.hpp"

namespace hallpass::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t longest_default_task = 64;

/// All that is settled before anything starts.
struct Plan {
  config::Settings settings;
  GrantSpec spec;
  sandbox::Launch launch;
  std::unique_ptr<sandbox::RunTrust> trust;  ///< Null where nothing can be inspected.
};

void say(std::string_view message) { fail(exit_done, message); }

[[noreturn]] void refuse(const std::string& why) { throw Failure(sandbox::exit_run_failed, why); }

void check_flags(const Arguments& arguments) {
  if (!arguments.has("CMD")) refuse("name a command: hallpass run --allow example.com -- CMD...");
  for (const auto& [one, other] : {std::pair{"--attach", "--upstream-send"}, std::pair{"--no-confine", "--socket"},
                                   std::pair{"--no-confine", "--keep-root"}}) {
    if (arguments.has(one) && arguments.has(other))
      refuse(fmt::format("{} has no effect with {}; leave one out", other, one));
  }
  const auto is_definition = [](const std::string& secret) { return secret.contains('='); };
  if (arguments.has("--attach") && std::ranges::any_of(arguments.all("--secret"), is_definition)) {
    refuse("with --attach, --secret takes the name of one of the server's secrets");
  }
  if (arguments.has("--keep-root") && ::geteuid() != 0) refuse("--keep-root is for root alone");
}

void choose_upstream(const Arguments& arguments, config::Settings& settings) {
  const auto send = arguments.get("--upstream-send");
  if (send && send != "name" && send != "address") refuse("--upstream-send takes name or address");
  if (!settings.upstream) settings.upstream = or_fail(config::upstream_from_environment());
  if (!send) return;
  if (!settings.upstream) refuse("--upstream-send needs a proxy, in HTTPS_PROXY or upstream_proxy");
  settings.upstream->send_name = send == "name";
}

/// With --attach the policy is the server's, and the file only tells where that is and what to hide.
config::Settings load_for_run(const Arguments& arguments) {
  config::Sources sources = config_sources(arguments);
  sources.use_system_file = arguments.has("--attach");
  sources.inspect_on_demand = true;
  return or_fail(config::load(sources));
}

std::string default_task(const std::string& program) {
  const std::string task = lexical::as_word(fs::path(program).filename(), "._-");
  return task.find_first_not_of('.') == std::string::npos ? "run" : task.substr(0, longest_default_task);
}

void allow_everything(GrantSpec& spec, const Policy& policy) {
  if (!policy.ceiling) return spec.allow.push_back({"*:1-65535"});
  for (const TimedRule& rule : policy.ceiling->rules()) spec.allow.push_back({rule.rule.text()});
}

/// Also settles the inspection and the secrets that the spec needs.
GrantSpec spec_for(const Arguments& arguments, config::Settings& settings) {
  const bool attach = arguments.has("--attach");
  GrantSpec spec = grant_spec_from(arguments, attach ? nullptr : &settings.catalog);
  if (!arguments.has("--task")) spec.task = default_task(arguments.all("CMD").front());
  if (arguments.has("--learn")) allow_everything(spec, settings.policy);
  or_fail(sandbox::define_secrets(spec, settings));
  std::vector<std::string> needed;
  if (!attach) {
    sandbox::settle_inspection(settings, spec);
    // A mistyped rule should leave no log behind, to be taken for the last run.
    const auto now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
    const auto draft = draft_grant(spec, settings.policy, settings.catalog, now);
    if (!draft) refuse(draft.error().detail);
    needed = draft->secrets;
  }
  or_fail(sandbox::take_secrets(settings, needed, arguments.all("CMD")));
  return spec;
}

Plan make_plan(const Arguments& arguments) {
  check_flags(arguments);
  config::Settings settings = load_for_run(arguments);
  GrantSpec spec = spec_for(arguments, settings);
  sandbox::Protection protection = protection_for(arguments, settings, spec);
  std::unique_ptr<sandbox::RunTrust> trust;
  // Whether a server inspects is known only from its answer.
  if (settings.policy.inspect || arguments.has("--attach")) trust = or_fail(sandbox::RunTrust::create());
  if (trust) protection.read_only.push_back(settings.inspect.trust_dir = trust->folder());
  if (!arguments.has("--attach")) {
    choose_upstream(arguments, settings);
    or_fail(prepare_runs_directory(settings.state_dir));
  }
  sandbox::Launch launch{.command = arguments.all("CMD"), .keep_root = arguments.has("--keep-root")};
  if (!arguments.has("--no-confine")) {
    sandbox::MountPlan& mounts = launch.confinement.emplace(or_fail(sandbox::plan_mounts(protection)));
    if (trust && needs_inspection(spec, settings.catalog)) trust->stand_in_for_chromium(mounts);
  }
  return {std::move(settings), std::move(spec), std::move(launch), std::move(trust)};
}

/// A descriptor of ours must not take the place of a closed stdin, stdout or stderr. The command finds them closed.
void occupy_standard_streams() {
  Descriptor filler;
  while ((filler = Descriptor(::open("/dev/null", O_RDWR | O_CLOEXEC))) && filler.get() <= STDERR_FILENO) {
    filler.release();
  }
}

/// After the fork, since the command would inherit these.
void prepare_to_serve() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  ::prctl(PR_SET_DUMPABLE, 0);
}

/// The run's outfit, with its trust folder filled.
control::Outfit equip(const Plan& plan, const Lease::Terms& terms) {
  control::Outfit outfit = terms.outfit;
  if (!plan.trust || outfit.trust_dir.empty()) return outfit;
  const fs::path& folder = plan.trust->folder();
  outfit.trust_dir = folder;
  if (!terms.ca.empty()) {
    or_fail(control::write_trust_folder({folder, folder}, terms.ca, plan.settings.inspect.upstream_ca_file));
  }
  if (const Result<void> filled = plan.trust->fill_for_chromium(); !filled) say(filled.error());
  return outfit;
}

control::Variables variables_for(const Lease& lease, std::uint16_t own_port, const control::Outfit& outfit) {
  const std::string url =
      own_port == 0 ? lease.terms().proxy_url : control::proxy_url(fmt::format("127.0.0.1:{}", own_port));
  std::error_code error;
  return control::proxy_environment_for_child(url, fs::read_symlink("/proc/self/exe", error), outfit);
}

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

std::string search_command(const Arguments& arguments, const Plan& plan, const Lease::Terms& terms) {
  std::string command = "hallpass audit search " + (terms.run.empty() ? "--task " + terms.task : "--run " + terms.run);
  if (arguments.has("--state-dir") || arguments.has("--config")) {
    command += " --state-dir " + shell_word(plan.settings.state_dir);
  }
  return command;
}

void report(const Arguments& arguments, const Plan& plan, const Lease::Terms& terms) {
  const bool learn = arguments.has("--learn");
  if (arguments.has("--quiet") && !learn) return;
  const auto traffic = read_traffic(terms.log, {.grant = terms.grant, .first_record = terms.first_record});
  if (!traffic) return say("no summary: " + traffic.error());
  if (!arguments.has("--quiet")) {
    const std::optional<UpstreamProxy>& upstream = plan.settings.upstream;
    say(summarise(*traffic, upstream && !upstream->send_name && !arguments.has("--attach")));
    if (!traffic->places.empty() || traffic->unlisted > 0) say("the log: " + search_command(arguments, plan, terms));
  }
  if (!learn) return;
  say("the smallest profile for this run, to use with --config FILE --profile " + terms.task + ":");
  static_cast<void>(std::fputs(profile_yaml(terms.task, *traffic).c_str(), stderr));
}

/// The command's status, as from waitpid.
int carry_out(const Arguments& arguments) {
  occupy_standard_streams();
  const Plan plan = make_plan(arguments);
  sandbox::remove_proxy_variables();
  auto supervisor = or_fail(sandbox::Supervisor::prepare(plan.launch));

  prepare_to_serve();
  sandbox::OwnListener listener = supervisor->take_listener();
  const auto lease = arguments.has("--attach")
                         ? lease_attached(plan.settings.state_dir, plan.spec, std::move(listener.socket))
                         : lease_embedded(plan.settings, plan.spec, std::move(listener.socket));
  const control::Outfit outfit = equip(plan, lease->terms());

  warn_of_weakness(arguments);
  const std::function<bool()> grant_has_ended = [&lease] {
    if (!lease->has_ended()) return false;
    say("the grant has ended, so the command is being stopped");
    return true;
  };
  const Result<int> status = supervisor->run_command(variables_for(*lease, listener.port, outfit),
                                                     arguments.has("--kill-on-end") ? grant_has_ended : nullptr);
  if (const Result<void> finished = lease->finish(); !finished) say(finished.error());
  supervisor.reset();
  if (status) report(arguments, plan, lease->terms());
  return or_fail(status);
}

/// Every failure of its own has one status, so that it cannot pass for the command's.
int run(const Arguments& arguments) {
  try {
    return sandbox::end_like(carry_out(arguments));
  } catch (const std::exception& error) {
    return fail(sandbox::exit_run_failed, error.what());
  }
}

}  // namespace

std::vector<Command> run_commands() {
  std::vector<Option> options = grant_options();
  std::ranges::find(options, "--ttl", &Option::name)->help = "How long the grant lasts (default: policy.max_ttl, 24h)";
  std::ranges::find(options, "--secret", &Option::name)->help =
      "A configured secret, or one from your environment: VAR=HOSTS, VAR:HEADER=HOSTS or VAR:basic=HOSTS; repeats";
  options.insert(options.end(),
                 {{"--learn", "", "Allow every public host, then print the smallest profile that the command needed"},
                  {"--socket", "PATH", "Let the command use this Unix socket; repeats", true},
                  {"--attach", "", "Use the running server, with its policy and its log"},
                  {"--kill-on-end", "", "Stop the command when its grant expires or is revoked"},
                  {"--upstream-send", "WHAT", "What an upstream proxy is sent: the checked address, or the name"},
                  {"--keep-root", "", "For root: leave the command its powers over files and users, as apt needs"},
                  {"--no-confine", "", "Only set the proxy variables, which the command is free to ignore"},
                  {"-q,--quiet", "", "Print no summary"},
                  {"CMD", "", "The command and its arguments, after --", true}});
  return {{.path = "run",
           .summary = "Run a command with a grant of its own and no other way out",
           .example = "hallpass run --allow github.com -- git clone https://github.com/git/git",
           .options = std::move(options),
           .run = run,
           .usage_status = sandbox::exit_run_failed,
           .starts_dumpable = true}};
}

}  // namespace hallpass::cli
