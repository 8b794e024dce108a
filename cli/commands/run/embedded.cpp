#include <fmt/core.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "base/system_clock.hpp"
#include "cli/command.hpp"
#include "cli/commands/run/asking_report.hpp"
#include "cli/commands/run/directory.hpp"
#include "cli/commands/run/lease.hpp"
#include "cli/commands/run/lockdown_report.hpp"
#include "control/server.hpp"
#include "control/server_settings.hpp"

namespace hallpass::cli {
namespace {

/// One command does not need a worker for each core, and each would add to the start.
constexpr unsigned default_threads = 2;

/// stdout is the command's.
void send_warnings_to_stderr() {
  auto logger = std::make_shared<spdlog::logger>("hallpass", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_pattern("hallpass: %v");
  logger->set_level(spdlog::level::warn);
  spdlog::set_default_logger(std::move(logger));
}

class Embedded final : public Lease {
 public:
  Embedded(config::Settings settings, GrantSpec spec, RunSockets sockets) : lockdown_(settings.state_dir) {
    const bool confined = static_cast<bool>(sockets);
    const control::ServerOptions options{.embedded = true, .other_listeners = control::listeners_of(settings)};
    const std::filesystem::path state_dir = settings.state_dir;
    settings.state_dir = new_run_directory(state_dir, clock_.now());
    settings.listen.clear();
    if (!confined) settings.listen.push_back({.address = {Address::v4(std::array<std::uint8_t, 4>{127, 0, 0, 1}), 0}});
    if (settings.threads == 0) settings.threads = default_threads;
    settings.admin_group.clear();
    // A `run` of its own answers to nobody else, whatever file it was given.
    settings.fleet = {};
    settings.audit.to_stdout = false;
    // Two logs under one origin would look like one log that has forked.
    settings.audit.key_file.clear();
    settings.inspect.transient_ca = true;
    settings.inspect.sandbox_trust_dir.clear();
    std::erase_if(settings.secrets, [](const auto& configured) { return configured.secret.value.empty(); });

    send_warnings_to_stderr();
    server_ = or_fail(control::Server::start(settings, clock_, options));
    const auto run =
        or_fail(server_->start_run(std::move(spec), fmt::format("uid:{}", ::getuid()), std::move(sockets)));

    terms_ = {.grant = run.grant.id,
              .task = run.grant.task,
              .run = settings.state_dir.filename(),
              .log = settings.state_dir / "audit",
              .outfit = run.outfit};
    if (!run.grant.ask.empty() || run.grant.unlisted == Unlisted::ask || run.grant.delegation_depth > 0) {
      asking_.emplace(state_dir, terms_.run, terms_.grant, terms_.task);
    }
    // A rule that needs inspection may be added later, when it is too late to make the command trust the CA.
    terms_.outfit.inspected = settings.policy.inspect;
    if (!confined) terms_.proxy_url = control::proxy_url(terms_.task, run.token, server_->endpoints().front().text());
  }

  bool has_ended() override { return server_->has_ended(terms_.grant); }
  Result<void> finish() override {
    asking_.reset();
    lockdown_.sum_up();
    return server_->stop();
  }

 private:
  const LockdownReport lockdown_;
  SystemClock clock_;
  std::unique_ptr<control::Server> server_;
  std::optional<AskingReport> asking_;
};

}  // namespace

std::unique_ptr<Lease> lease_embedded(config::Settings settings, GrantSpec spec, RunSockets sockets) {
  return std::make_unique<Embedded>(std::move(settings), std::move(spec), std::move(sockets));
}

}  // namespace hallpass::cli
