#include "control/server.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>

#include "audit/fleet/shipper.hpp"
#include "audit/record/records.hpp"
#include "base/finally.hpp"
#include "config/lists/built_in_presets.hpp"
#include "control/api/admin_api.hpp"
#include "control/api/http/access.hpp"
#include "control/api/runs.hpp"
#include "control/api/task/task_api.hpp"
#include "control/containment/containment.hpp"
#include "control/containment/lockdown_follower.hpp"
#include "control/containment/lockdown_herald.hpp"
#include "control/credentials/inspection.hpp"
#include "control/grants/configured_grants.hpp"
#include "control/server_settings.hpp"
#include "control/state_directory.hpp"
#include "proxy/net/thread.hpp"
#include "proxy/proxy.hpp"
#include "store/postgres/shared_store.hpp"
#include "store/sqlite/sqlite_store.hpp"

namespace hallpass::control {
namespace {

/// Unwinds the parts that were made before one that failed.
struct StartFailed {};

Result<std::unique_ptr<store::Database>> open_database(const config::Settings& settings, const ServerOptions& options) {
  if (options.open_store) return options.open_store();
  const config::Fleet& fleet = settings.fleet;
  if (fleet.enabled()) return postgres::SharedStore::open(fleet.postgres, fleet.node, patience_with(fleet));
  return sqlite::open(options.embedded ? "" : settings.state_dir / "grants.db");
}

Result<store::Contents> load(store::Database& database, const Clock& clock, const ServerOptions& options) {
  Result<store::Contents> stored = database.load(store::Ended::abridged);
  if (!stored || !options.advance_clock) return stored;
  // With no live grant there is nothing to revive, and a clock that once ran ahead by mistake may be right again.
  if (std::ranges::all_of(stored->grants, has_ended, &Grant::state)) return stored;
  if (stored->high_water > clock.now() + std::chrono::seconds(1)) {
    spdlog::warn("the system clock is behind {}, which an earlier run has seen; going on from there",
                 format_instant(stored->high_water));
  }
  options.advance_clock(stored->high_water);
  return stored;
}

Result<std::unique_ptr<audit::Log>> open_log(const config::Settings& settings, const Clock& clock) {
  auto log = audit::Log::open(settings.state_dir / "audit", log_options(settings), clock);
  if (log) (*log)->enter(audit::server_record("started"));
  return log;
}

/// Ships the state directory's log to the fleet's database. Null outside a fleet.
std::unique_ptr<audit::fleet::Shipper> start_shipping(const config::Settings& settings, audit::Log& log,
                                                      const Clock& clock) {
  const config::Fleet& fleet = settings.fleet;
  if (!fleet.enabled()) return nullptr;
  const std::string& address = fleet.audit_postgres.empty() ? fleet.postgres : fleet.audit_postgres;
  return std::make_unique<audit::fleet::Shipper>(log, settings.state_dir / "audit", clock,
                                                 audit::fleet::ShipperOptions{.address = address, .node = fleet.node});
}

}  // namespace

/// Each part is made from those above it, and they end in the opposite order.
struct Server::Parts {
  /// `result` learns why the start has failed, or later what the stop could not store.
  Parts(config::Settings given, const Clock& time, ServerOptions how, Result<void>& result)
      : settings(std::move(given)), clock(time), options(std::move(how)), outcome(result) {
    thread.start();
    if (!options.embedded) open_admin_socket();
    stored = {};
    started = true;
  }

  template <class T>
  T must(Result<T> made) {
    if (!made) {
      outcome = std::unexpected(std::move(made.error()));
      throw StartFailed();
    }
    if constexpr (!std::is_void_v<T>) return std::move(*made);
  }

  Result<std::unique_ptr<Proxy>> start_proxy();
  std::unique_ptr<LockdownHerald> herald_lockdown();
  std::unique_ptr<LockdownFollower> follow_lockdown();
  void open_admin_socket();
  Result<void> open_runs_socket();
  Reason readiness() const;

  const config::Settings settings;  ///< Those that it started with.
  const Clock& clock;
  const ServerOptions options;
  Result<void>& outcome;
  bool started = false;

  const StateDirectory directory = must(StateDirectory::claim(settings.state_dir, settings.admin_group));
  const std::unique_ptr<store::Database> database = must(open_database(settings, options));
  /// Before the log, because it may move the clock that stamps it.
  store::Contents stored = must(load(*database, clock, options));
  const std::unique_ptr<audit::Log> log = must(open_log(settings, clock));
  const std::unique_ptr<audit::fleet::Shipper> shipper = start_shipping(settings, *log, clock);
  const Finally last_record{[this] {
    log->enter(audit::server_record(started ? "stopped" : "start_failed", outcome ? "" : outcome.error()));
  }};

  Registry registry;
  net::Thread thread{"control"};
  const GrantServices services{thread.loop(), registry, *log, clock};
  ProxySettings for_proxy = must(proxy_settings(settings, settings.listen, clock.now()));
  GrantService grants{services, *database, stored, settings, outfitter_for(settings, for_proxy.inspection.get())};
  const std::unique_ptr<Containment> containment =
      must(Containment::open(services, grants, stored.documents, settings));
  /// After the proxy, whose last act is to record and count the connections that it resets.
  const Finally last_commit{[this] {
    if (Result<void> finished = containment->finish(); outcome) outcome = std::move(finished);
  }};

  const std::unique_ptr<LockdownHerald> herald = options.embedded ? nullptr : herald_lockdown();
  const std::unique_ptr<LockdownFollower> follower = options.embedded ? follow_lockdown() : nullptr;

  AdminPorts admin_ports = options.embedded ? AdminPorts() : must(AdminPorts::open(settings));
  TaskApi task_api{services,
                   grants,
                   containment->approvals(),
                   options.embedded ? settings.state_dir.filename() : "",
                   [this](const auto& local) { return proxy_authority_at(settings, proxy->endpoints(), local); },
                   [this](const std::string& grant) { return runs.has(grant); }};
  Duration drain_timeout = settings.timeouts.drain;
  bool draining = false;
  const Signal drained;
  net::Alarm drain_alarm{thread.loop()};
  const std::unique_ptr<Proxy> proxy = must(start_proxy());
  Runs runs{thread.loop(), grants, registry, *proxy, settings.fleet.enabled() ? settings.fleet.node : ""};
  AdminApi admin_api{{grants, *containment, herald.get(), runs, *log, clock,
                      proxy_authority_at(settings, proxy->endpoints()), [this] { return readiness(); },
                      proxy->statistics(), shipper.get(), settings.state_dir / "audit"}};
  std::optional<Access> access;
  std::optional<AdminHttp> runs_access;

  const Finally first_step{[this] {
    directory.remove_admin_socket();
    thread.stop();
    if (follower) follower->release_workers();
  }};
};

Result<std::unique_ptr<Proxy>> Server::Parts::start_proxy() {
  Services lent = containment->with_hooks({registry, *log, clock, std::bind_front(&TaskApi::submit, &task_api)});
  if (follower) lent.before_turn = [this] { follower->await_fresh_reading(); };
  lent.other_listeners = admin_ports.endpoints();
  std::ranges::copy(options.other_listeners, std::back_inserter(lent.other_listeners));
  ProxyLayout layout{.threads = settings.threads, .gateway_directory = settings.state_dir / "gateway"};
  for (const config::Listener& listener : settings.listen) layout.listen.push_back(listener.address);
  if (settings.gateway) {
    std::ranges::copy(settings.gateway->listen, std::back_inserter(lent.other_listeners));
    std::ranges::copy(settings.gateway->dns, std::back_inserter(lent.other_listeners));
    if (!options.embedded) layout.gateway = settings.gateway;
  }
  // Its secrets and keys must not outlive a reload that replaces them.
  return Proxy::start(layout, std::exchange(for_proxy, {}), lent);
}

std::unique_ptr<LockdownHerald> Server::Parts::herald_lockdown() {
  return std::make_unique<LockdownHerald>(thread.loop(), containment->lockdown(), settings.state_dir,
                                          settings.fleet.enabled());
}

std::unique_ptr<LockdownFollower> Server::Parts::follow_lockdown() {
  const std::filesystem::path above = settings.state_dir.parent_path().parent_path();
  return std::make_unique<LockdownFollower>(thread.loop(), containment->lockdown(), above,
                                            must(RunStance::take(above)));
}

/// Another run may have started before this folder could be hidden from it, so the socket itself keeps commands out.
Result<void> Server::Parts::open_runs_socket() {
  Result<Descriptor> socket = directory.open_admin_socket();
  if (!socket) return std::unexpected(socket.error());
  thread.call([&] {
    runs_access.emplace(thread.loop(), net::Listener{.descriptor = std::move(*socket)},
                        AdminHttp::Settings{.request_timeout = settings.timeouts.request, .own_network_only = true},
                        std::bind_front(&AdminApi::handle, &admin_api));
  });
  return {};
}

/// Callers take it as the sign that the proxy is there and has caught up with its fleet.
void Server::Parts::open_admin_socket() {
  thread.await<bool>([this](const auto& heard) { grants.catch_up(heard); });
  for (const config::ConfiguredGrant& item : settings.grants) {
    config::read_client_presets(config::unread_client_presets(item.spec, settings.catalog));
  }
  must(issue_configured_grants(settings.grants, stored.documents, thread, grants, clock, admin_api.proxy_authority));
  Descriptor socket = must(directory.open_admin_socket());
  thread.await<bool>([this](const auto& done) { herald->begin(done); });
  thread.call([&] {
    runs.expect(stored.documents);
    access.emplace(thread.loop(), *log, std::bind_front(&AdminApi::handle, &admin_api), std::move(socket),
                   std::move(admin_ports), settings.timeouts.request);
  });
}

Reason Server::Parts::readiness() const {
  if (draining) return Reason::shutdown;
  if (!log->writable()) return Reason::audit_unavailable;
  return grants.link().is_ready() ? Reason::allowed : Reason::store_unavailable;
}

Result<std::unique_ptr<Server>> Server::start(const config::Settings& settings, const Clock& clock,
                                              const ServerOptions& options) {
  if (settings.listen.empty() && !options.embedded) return std::unexpected("there is no address to listen on");
  std::unique_ptr<Server> server(new Server());
  try {
    server->parts_ = std::make_unique<Parts>(settings, clock, options, server->outcome_);
    return server;
  } catch (const StartFailed&) {
    return std::unexpected(server->stop().error());
  }
}

Server::Server() = default;

Server::~Server() {
  if (const Result<void> stopped = stop(); !stopped) spdlog::error("{}", stopped.error());
}

Result<void> Server::stop() {
  parts_.reset();
  return std::exchange(outcome_, {});
}

const std::vector<Endpoint>& Server::endpoints() const { return parts_->proxy->endpoints(); }

Result<StartedRun> Server::start_run(GrantSpec spec, const std::string& actor, RunSockets sockets) {
  config::read_client_presets(config::unread_client_presets(spec, parts_->settings.catalog));
  auto run = parts_->thread.await<Result<StartedRun>>([&](const auto& answer) {
    auto done = [&grants = parts_->grants, answer](const auto& created) {
      if (!created) return answer(std::unexpected(created.error().detail));
      answer(StartedRun{created->grant, created->token, grants.outfitter().outfit(grants.lineage(created->grant.id))});
    };
    parts_->runs.start(std::move(spec), actor, {.sockets = std::move(sockets)}, std::move(done));
  });
  if (!run) return run;
  // Only now, so that whoever finds the run also finds its grant.
  if (Result<void> opened = parts_->open_runs_socket(); !opened) return std::unexpected(opened.error());
  return run;
}

bool Server::has_ended(const std::string& grant) const {
  const auto known = parts_->registry.grant(grant);
  return !known || hallpass::has_ended(known->grant.state_at(parts_->clock.now()));
}

std::vector<std::string> Server::reload(const Result<config::Settings>& loaded) {
  Parts& parts = *parts_;
  if (!loaded) {
    spdlog::error("the configuration was not reloaded, and the running one stays: {}", loaded.error());
    parts.log->enter(audit::server_record("reload_failed", loaded.error()));
    return {};
  }
  Result<AdminCredentials> credentials = AdminCredentials();
  if (parts.access) credentials = AdminCredentials::load(loaded->admin_listener);
  if (!credentials) return reload(std::unexpected(credentials.error()));
  const Result<ProxySettings> for_proxy = proxy_settings(*loaded, parts.settings.listen, parts.clock.now());
  if (!for_proxy) return reload(std::unexpected(for_proxy.error()));
  std::vector<std::string> later = keys_needing_restart(parts.settings, *loaded);
  const std::string note = later.empty() ? "" : fmt::format("a restart is needed for: {}", fmt::join(later, ", "));
  parts.thread.call([&] {
    parts.log->reconfigure(log_options(*loaded));
    parts.log->enter(audit::server_record("reloaded", note));
    parts.containment->configure(*loaded);
    parts.grants.configure(*loaded, outfitter_for(*loaded, for_proxy->inspection.get()));
    parts.drain_timeout = loaded->timeouts.drain;
    parts.proxy->reconfigure(*for_proxy);
    if (parts.access) parts.access->reconfigure(std::move(*credentials), loaded->timeouts.request);
  });
  spdlog::info("reloaded the configuration");
  if (!later.empty()) spdlog::warn("{}", note);
  return later;
}

void Server::drain() {
  Parts& parts = *parts_;
  parts.thread.call([&parts] {
    if (std::exchange(parts.draining, true)) return;
    const auto end = [&parts] { parts.drained.raise(); };
    parts.drain_alarm.after(parts.drain_timeout, end);
    parts.runs.let_go();
    parts.containment->held_requests().close();
    parts.proxy->drain(end);
  });
}

bool Server::wait_until_drained(Duration patience) { return parts_->drained.wait(patience); }

}  // namespace hallpass::control
