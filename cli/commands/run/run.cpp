#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cli/commands/project/run_policy.hpp"
#include "cli/commands/run/lease.hpp"
#include "cli/commands/run/options.hpp"
#include "cli/commands/run/plan.hpp"
#include "cli/commands/run/report.hpp"
#include "control/credentials/trust.hpp"
#include "sandbox/network/missed_services.hpp"
#include "sandbox/network/own_hosts.hpp"
#include "sandbox/processes/supervisor.hpp"

namespace hallpass::cli {
namespace {

namespace fs = std::filesystem;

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

/// The command's status, as from waitpid.
int carry_out(const Arguments& typed) {
  occupy_standard_streams();
  RunPolicy policy(typed);
  const Arguments& arguments = policy.arguments();
  const Plan plan = policy.plan();
  auto supervisor = or_fail(sandbox::Supervisor::prepare(plan.launch));
  policy.begin(plan.launch.confinement ? Reach::of(*plan.launch.confinement) : Reach::everywhere());

  prepare_to_serve();
  sandbox::NetworkAccess& network = supervisor->network();
  const auto lease = arguments.has("--attach")
                         ? lease_attached(plan.settings.state_dir, plan.spec, std::move(network.sockets))
                         : lease_embedded(plan.settings, plan.spec, std::move(network.sockets));
  const control::Outfit outfit = equip(plan, lease->terms());

  warn_of_weakness(arguments);
  warn_of_idle_budget(plan);
  const std::function<bool()> grant_has_ended = [&lease] {
    if (!lease->has_ended()) return false;
    say("the grant has ended, so the command is being stopped");
    return true;
  };
  control::Variables variables = variables_for(*lease, network.proxy_port, outfit);
  for (auto& [name, value] : variables) {
    if (plan.launch.confinement && (name == "no_proxy" || name == "NO_PROXY")) {
      value += sandbox::own_hosts_for_no_proxy(plan.launch.network);
    }
  }
  if (plan.files) std::ranges::move(plan.files->variables(), std::back_inserter(variables));
  const Result<int> status =
      supervisor->run_command(variables, arguments.has("--kill-on-end") ? grant_has_ended : nullptr);
  if (const Result<void> finished = lease->finish(); !finished) say(finished.error());
  Ending ending{.failed = status && WIFEXITED(*status) && *status != 0,
                .mounted = supervisor->take_mounted(),
                .network_fault = network.fault};
  if ((ending.failed && !arguments.has("--quiet")) || arguments.has("--learn")) {
    ending.missed_services = sandbox::missed_services(network, plan.launch.network);
  }
  supervisor.reset();
  for (const std::string& fault : plan.files ? plan.files->settle(ending.mounted) : std::vector<std::string>())
    say(fault);
  policy.end();
  if (status) report(arguments, plan, lease->terms(), ending, policy.save_target());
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
  return {{.path = "run",
           .summary = "Run a command with a grant of its own and no other way out",
           .example = "hallpass run --allow github.com -- git clone https://github.com/git/git",
           .options = run_options(),
           .run = run,
           .usage_status = sandbox::exit_run_failed,
           .starts_dumpable = true}};
}

}  // namespace hallpass::cli
