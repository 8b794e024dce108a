#include "cli/commands/run/plan.hpp"

#include <algorithm>

#include "base/text/lexical.hpp"
#include "cli/commands/grants/grant_flags.hpp"
#include "cli/commands/run/directory.hpp"
#include "cli/commands/run/network.hpp"
#include "cli/commands/run/options.hpp"
#include "cli/commands/run/protection.hpp"
#include "config/sections/upstream.hpp"
#include "grants/issue.hpp"
#include "sandbox/secrets.hpp"
#include "sandbox/service_secrets.hpp"

namespace hallpass::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t longest_default_task = 64;

void choose_upstream(const Arguments& arguments, config::Settings& settings) {
  const auto send = arguments.get("--upstream-send");
  if (!settings.upstream) settings.upstream = or_fail(config::upstream_from_environment());
  if (!send) return;
  if (!settings.upstream) refuse("--upstream-send needs a proxy, in HTTPS_PROXY or upstream_proxy");
  settings.upstream->send_name = send == "name";
}

std::string default_task(const std::string& program) {
  const std::string task = lexical::as_word(fs::path(program).filename(), "._-");
  return task.find_first_not_of('.') == std::string::npos ? "run" : task.substr(0, longest_default_task);
}

void allow_everything(GrantSpec& spec, const Policy& policy) {
  if (!policy.ceiling) return spec.allow.push_back({"*:1-65535"});
  for (const TimedRule& rule : policy.ceiling->rules()) spec.allow.push_back({rule.rule.text()});
}

/// Also settles the network, the inspection and the secrets that the spec needs.
GrantSpec spec_for(const Arguments& arguments, config::Settings& settings, Withheld& withheld,
                   sandbox::NetworkPlan& network) {
  const bool attach = arguments.has("--attach");
  GrantSpec spec = grant_spec_from(arguments, attach ? nullptr : &settings.catalog);
  if (!arguments.has("--task")) spec.task = default_task(arguments.all("CMD").front());
  network = plan_network(arguments, settings, spec);
  if (arguments.has("--learn")) allow_everything(spec, settings.policy);
  // No rule for a host covers a model's hosted tools, and one that names them would have every host inspected.
  if (arguments.has("--learn") && !attach && !settings.policy.ceiling && !spec.unlisted)
    spec.unlisted = Unlisted::report;
  const std::vector<std::string> kept = kept_variables(arguments);
  std::vector<std::string> needed;
  if (!attach) {
    or_fail(sandbox::define_secrets(spec, settings));
    withheld.adopted = sandbox::adopt_variables(spec, settings, kept, arguments.all("CMD"));
    withheld.hosts = sandbox::hosts_that_adopt(spec, settings, kept, arguments.all("CMD"));
    sandbox::settle_inspection(settings, spec);
    // A mistyped rule should leave no log behind, to be taken for the last run.
    const auto now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
    const auto draft = draft_grant(spec, settings.policy, settings.catalog, now);
    if (!draft) refuse(draft.error().detail);
    needed = draft->secrets;
  }
  withheld.unlisted = unlisted_secrets(settings, attach ? spec.secrets : needed, kept);
  or_fail(sandbox::take_secrets(settings, needed, kept, arguments.all("CMD")));
  return spec;
}

}  // namespace

void check_plan(const Arguments& arguments, config::Settings settings) {
  check_flags(arguments);
  Withheld withheld;
  sandbox::NetworkPlan network;
  const GrantSpec spec = spec_for(arguments, settings, withheld, network);
  or_fail(sandbox::choose_places(file_wishes(arguments, settings, spec)));
  if (!arguments.has("--attach")) choose_upstream(arguments, settings);
}

Plan make_plan(const Arguments& arguments, config::Settings settings) {
  check_flags(arguments);
  Withheld withheld;
  sandbox::NetworkPlan network;
  GrantSpec spec = spec_for(arguments, settings, withheld, network);
  sandbox::FileWishes wishes = file_wishes(arguments, settings, spec);
  std::unique_ptr<sandbox::RunTrust> trust;
  // Whether a server inspects is known only from its answer.
  if (settings.policy.inspect || arguments.has("--attach")) trust = or_fail(sandbox::RunTrust::create());
  if (trust) wishes.read_only.push_back(settings.inspect.trust_dir = trust->folder());
  if (!arguments.has("--attach")) {
    choose_upstream(arguments, settings);
    or_fail(prepare_runs_directory(settings.state_dir));
  }
  sandbox::Launch launch{
      .command = arguments.all("CMD"), .keep_root = arguments.has("--keep-root"), .network = std::move(network)};
  std::unique_ptr<sandbox::Files> files;
  if (!arguments.has("--no-confine")) {
    files = or_fail(sandbox::Files::prepare(wishes));
    for (const std::string& warning : files->warnings()) fail(exit_done, warning);
    sandbox::MountPlan& mounts = launch.confinement.emplace(files->plan());
    mounts.written.insert(launch.network.files.begin(), launch.network.files.end());
    const bool may_inspect = settings.policy.inspect && !(arguments.has("--attach") && settings.inspect.on_demand);
    if (trust && (may_inspect || needs_inspection(spec, settings.catalog))) trust->stand_in_for_chromium(mounts);
  }
  withheld.removed = clear_environment(arguments, settings);
  return {std::move(settings), std::move(spec),  std::move(withheld),
          std::move(launch),   std::move(trust), std::move(files)};
}

}  // namespace hallpass::cli
