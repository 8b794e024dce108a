#include "control/server.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <iterator>
#include <mutex>

#include "audit/record/records.hpp"
#include "config/lists/built_in_presets.hpp"
#include "control/api/admin_api.hpp"
#include "control/api/http/access.hpp"
#include "control/api/runs.hpp"
#include "control/api/task/task_api.hpp"
#include "control/containment/containment.hpp"
#include "control/credentials/environment.hpp"
#include "control/credentials/inspection.hpp"
#include "control/fleet/shipping.hpp"
#include "control/grants/configured_grants.hpp"
#include "control/state_directory.hpp"
#include "proxy/gateway/ruleset.hpp"
#include "proxy/net/thread.hpp"
#include "proxy/proxy.hpp"
#include "store/postgres/shared_store.hpp"
#include "store/sqlite/sqlite_store.hpp"

namespace hallpass::control {
namespace {

audit::LogOptions log_options(const config::Settings& settings) {
  return {.sync = settings.audit.sync,
          .file_size = settings.audit.file_size,
          .to_stdout = settings.audit.to_stdout,
          .key_file = settings.audit.key_file,
          .compress = settings.audit.compress,
          .keep = settings.audit.keep,
          .max_size = settings.audit.max_size,
          .keep_ended_grants = settings.keep_ended_grants};
}

/// `listeners` are those that the server started with. Their certificates are read again.
Result<ProxySettings> proxy_settings(const config::Settings& settings, const std::vector<config::Listener>& listeners,
                                     Instant now) {
  std::vector<Frontage> frontages;
  for (const config::Listener& listener : listeners) {
    frontages.push_back({.proxy_protocol_from = listener.proxy_protocol_from});
    if (listener.cert_file.empty()) continue;
    auto identity = tls::Identity::load(listener.cert_file, listener.key_file);
    if (!identity) return std::unexpected(identity.error());
    frontages.back().identity = std::move(*identity);
  }
  auto inspection = load_inspection(settings, now);
  if (!inspection) return std::unexpected(inspection.error());
  return ProxySettings{.dns = {.servers = settings.dns_servers, .timeout = settings.timeouts.dns},
                       .request_timeout = settings.timeouts.request,
                       .connect_timeout = settings.timeouts.connect,
                       .idle_timeout = settings.timeouts.idle,
                       .denials_per_second = settings.audit.denials_per_second,
                       .upstream = settings.upstream,
                       .inspection = std::move(*inspection),
                       .frontages = std::move(frontages)};
}

std::string advertised(const Endpoint& bound, const config::Listener& listener) {
  return (listener.cert_file.empty() ? "" : "https://") + proxy_authority(bound, listener.advertise);
}

std::vector<std::string> keys_needing_restart(const config::Settings& running, const config::Settings& wanted) {
  std::vector<std::string> keys;
  if (running.listen != wanted.listen) keys.emplace_back("listen");
  if (running.threads != wanted.threads) keys.emplace_back("threads");
  if (running.state_dir != wanted.state_dir) keys.emplace_back("state_dir");
  if (running.admin_group != wanted.admin_group) keys.emplace_back("admin.group");
  if (running.admin_listener.address != wanted.admin_listener.address) keys.emplace_back("admin.listen");
  if (running.admin_listener.cert_file.empty() != wanted.admin_listener.cert_file.empty()) {
    keys.emplace_back("admin.tls");
  }
  if (running.metrics_listen != wanted.metrics_listen) keys.emplace_back("metrics.listen");
  if (!same_grants(running.grants, wanted.grants)) keys.emplace_back("grants");
  if (running.fleet != wanted.fleet) keys.emplace_back("store");
  if (running.gateway != wanted.gateway) keys.emplace_back("gateway");
  return keys;
}

Result<std::unique_ptr<store::Database>> open_database(const config::Settings& settings, const ServerOptions& options) {
  if (options.open_store) return options.open_store();
  const config::Fleet& fleet = settings.fleet;
  if (fleet.enabled()) return postgres::SharedStore::open(fleet.postgres, fleet.node, patience_with(fleet));
  return sqlite::open(options.embedded ? "" : settings.state_dir / "grants.db");
}

void keep_time(const store::Contents& stored, const Clock& clock, const ServerOptions& options) {
  // With no live grant there is nothing to revive, and a clock that once ran ahead by mistake may be right again.
  const bool any_live = std::ranges::any_of(stored.grants, [](const Grant& grant) { return !has_ended(grant.state); });
  if (any_live && options.advance_clock) {
    if (stored.high_water > clock.now() + std::chrono::seconds(1)) {
      spdlog::warn("the system clock is behind {}, which an earlier run has seen; going on from there",
                   format_instant(stored.high_water));
    }
    options.advance_clock(stored.high_water);
  }
}

}  // namespace

class Server::State {
 public:
  State(config::Settings settings, const Clock& clock, StateDirectory directory)
      : started_with_(std::move(settings)), clock_(clock), directory_(std::move(directory)) {}

  Result<void> start(const ServerOptions& options) {
    if (Result<void> opened = open_state(options); !opened) return opened;
    log_->enter(audit::server_record("started"));
    apply(started_with_);
    containment_->restore(Unsettled::from(log_->take_unsettled()));
    Result<void> listening = listen(options.embedded);
    if (listening) thread_.start();
    if (listening && !options.embedded) listening = open_admin_socket();
    if (listening) return {};
    thread_.stop();
    runs_.reset();
    proxy_.reset();
    log_->enter(audit::server_record("start_failed", listening.error()));
    return listening;
  }

  const std::vector<Endpoint>& endpoints() const { return proxy_->endpoints(); }
  std::filesystem::path admin_socket() const { return started_with_.state_dir / admin_socket_name; }

  Result<StartedRun> start_run(GrantSpec spec, const std::string& actor, Descriptor listener) {
    config::read_client_presets(config::unread_client_presets(spec, started_with_.catalog));
    return thread_.await<Result<StartedRun>>([&](auto answer) {
      runs_->start(std::move(spec), actor, std::move(listener), Descriptor(), [this, answer](const auto& created) {
        if (!created) return answer(std::unexpected(created.error().detail));
        answer(StartedRun{created->grant, created->token,
                          grants_->outfitter().outfit(grants_->lineage(created->grant.id))});
      });
    });
  }

  bool has_ended(const std::string& grant) const {
    const auto known = registry_.grant(grant);
    return !known || hallpass::has_ended(known->grant.state_at(clock_.now()));
  }

  std::vector<std::string> reload(const Result<config::Settings>& loaded) {
    if (!loaded) {
      spdlog::error("the configuration was not reloaded, and the running one stays: {}", loaded.error());
      log_->enter(audit::server_record("reload_failed", loaded.error()));
      return {};
    }
    Result<AdminCredentials> credentials = AdminCredentials();
    if (access_) credentials = AdminCredentials::load(loaded->admin_listener);
    if (!credentials) return reload(std::unexpected(credentials.error()));
    const Result<ProxySettings> for_proxy = proxy_settings(*loaded, started_with_.listen, clock_.now());
    if (!for_proxy) return reload(std::unexpected(for_proxy.error()));
    std::vector<std::string> later = keys_needing_restart(started_with_, *loaded);
    const std::string note = later.empty() ? "" : fmt::format("a restart is needed for: {}", fmt::join(later, ", "));
    thread_.call([&] {
      log_->reconfigure(log_options(*loaded));
      log_->enter(audit::server_record("reloaded", note));
      apply(*loaded);
      proxy_->reconfigure(*for_proxy);
      grants_->set_outfitter(outfitter_for(*loaded, for_proxy->inspection.get()));
      if (access_) access_->reconfigure(std::move(*credentials), loaded->timeouts.request);
    });
    spdlog::info("reloaded the configuration");
    if (!later.empty()) spdlog::warn("{}", note);
    return later;
  }

  void drain() {
    thread_.call([this] {
      if (std::exchange(draining_, true)) return;
      drain_timer_.after(drain_timeout_, [this] { end_drain(); });
      proxy_->drain([this] { end_drain(); });
    });
  }

  bool wait_until_drained(Duration patience) {
    std::unique_lock lock(drain_mutex_);
    return drain_ended_.wait_for(lock, patience, [this] { return drained_; });
  }

  Result<void> stop() {
    directory_.remove_admin_socket();
    thread_.stop();
    access_.reset();
    runs_.reset();
    // The proxy's last act is to record the connections that it resets.
    proxy_.reset();
    Result<void> stored = containment_->finish();
    log_->enter(audit::server_record("stopped", stored ? "" : stored.error()));
    return stored;
  }

 private:
  /// The store comes first, because it may move the clock that stamps the log.
  Result<void> open_state(const ServerOptions& options) {
    const std::filesystem::path& path = started_with_.state_dir;
    auto database = open_database(started_with_, options);
    if (!database) return std::unexpected(database.error());
    database_ = std::move(*database);
    Result<store::Contents> stored = database_->load();
    if (!stored) return std::unexpected(stored.error());
    keep_time(*stored, clock_, options);

    audit::LogOptions for_log = log_options(started_with_);
    for_log.is_shipped = started_with_.fleet.enabled();
    auto log = audit::Log::open(path / "audit", for_log, clock_);
    if (!log) return std::unexpected(log.error());
    log_ = std::move(*log);
    if (for_log.is_shipped) shipper_ = start_shipping(started_with_, *log_, clock_);

    const GrantServices services{loop_, registry_, *log_, clock_};
    grants_ = std::make_unique<GrantService>(services, *database_, *stored, started_with_.fleet);
    containment_ = std::make_unique<Containment>(services, *grants_, path / "audit");
    documents_ = std::move(stored->documents);
    return containment_->restore(documents_);
  }

  void apply(const config::Settings& settings) {
    containment_->configure(settings);
    Catalog catalog = settings.catalog;
    // The control thread must not wait for a package client, so whoever brings it a request has asked that first.
    if (catalog.built_in != nullptr) catalog.built_in = config::remembered_rules;
    grants_->configure(std::move(catalog), settings.keep_ended_grants);
    drain_timeout_ = settings.timeouts.drain;
  }

  Result<void> listen(bool embedded) {
    if (!embedded) {
      Result<AdminPorts> ports = AdminPorts::open(started_with_);
      if (!ports) return std::unexpected(ports.error());
      admin_ports_ = std::move(*ports);
    }
    task_api_ = std::make_unique<TaskApi>(GrantServices{loop_, registry_, *log_, clock_}, *grants_,
                                          embedded ? nullptr : &containment_->approvals(),
                                          std::bind_front(&State::authority_at, this));
    std::vector<Endpoint> addresses;
    addresses.reserve(started_with_.listen.size());
    for (const config::Listener& listener : started_with_.listen) addresses.push_back(listener.address);
    auto serve_task = std::bind_front(&TaskApi::submit, task_api_.get());
    Services services = containment_->with_hooks({registry_, *log_, clock_, serve_task});
    services.other_listeners = admin_ports_.endpoints();
    const std::optional<GatewaySettings>& gateway = started_with_.gateway;
    if (gateway) {
      std::ranges::copy(gateway->listen, std::back_inserter(services.other_listeners));
      std::ranges::copy(gateway->dns, std::back_inserter(services.other_listeners));
    }
    const Result<ProxySettings> for_proxy = proxy_settings(started_with_, started_with_.listen, clock_.now());
    if (!for_proxy) return std::unexpected(for_proxy.error());
    auto proxy = Proxy::start(addresses, started_with_.threads, *for_proxy, services);
    if (!proxy) return std::unexpected(proxy.error());
    proxy_ = std::move(*proxy);
    if (gateway && !embedded) {
      if (Result<void> added = proxy_->add_gateway(*gateway, started_with_.state_dir / "gateway"); !added) return added;
    }
    grants_->set_outfitter(outfitter_for(started_with_, for_proxy->inspection.get()));
    runs_ = std::make_unique<Runs>(loop_, *grants_, registry_, *proxy_);
    return {};
  }

  std::string shared_authority() const {
    return endpoints().empty() ? "" : advertised(endpoints().front(), started_with_.listen.front());
  }

  /// Callers take it as the sign that the proxy is there and has caught up with its fleet.
  Result<void> open_admin_socket() {
    thread_.await<bool>([this](auto heard) { grants_->catch_up(heard); });
    for (const config::ConfiguredGrant& item : started_with_.grants) {
      config::read_client_presets(config::unread_client_presets(item.spec, started_with_.catalog));
    }
    Result<void> issued = issue_configured_grants(started_with_.grants, std::exchange(documents_, {}), thread_,
                                                  *grants_, clock_, shared_authority());
    if (!issued) return issued;
    Result<Descriptor> socket = directory_.open_admin_socket();
    if (!socket) return std::unexpected(socket.error());
    thread_.call([&] { serve_admin_api(std::move(*socket)); });
    return {};
  }

  void serve_admin_api(Descriptor socket) {
    admin_api_ = std::make_unique<AdminApi>(AdminServices{
        *grants_, *containment_, *runs_, *log_, clock_, shared_authority(), [this] { return readiness(); },
        proxy_->statistics(), shipper_.get(), started_with_.state_dir / "audit"});
    access_ = std::make_unique<Access>(loop_, *log_, std::bind_front(&AdminApi::handle, admin_api_.get()),
                                       std::move(socket), std::move(admin_ports_), started_with_.timeouts.request);
  }

  /// The "host:port" of the proxy for a client that has reached it at `local`.
  std::string authority_at(const std::optional<Endpoint>& local) const {
    if (const auto& gateway = started_with_.gateway;
        gateway && local && std::ranges::count(gateway->listen, *local) > 0) {
      // The gateway's own port takes no tokens.
      for (const Endpoint& bound : endpoints()) {
        if (const auto seen = gateway::seen_by_sandboxes(*gateway, bound)) return authority_at(seen);
      }
      return authority_at(std::nullopt);
    }
    for (std::size_t i = 0; i < std::min(endpoints().size(), started_with_.listen.size()); ++i) {
      const Endpoint& bound = endpoints()[i];
      if (!local || bound == *local || (bound.port == local->port && bound.address.is_unspecified())) {
        return advertised(local.value_or(bound), started_with_.listen[i]);
      }
    }
    return local.value_or(endpoints().empty() ? Endpoint() : endpoints().front()).text();
  }

  Reason readiness() const {
    if (draining_) return Reason::shutdown;
    if (!log_->writable()) return Reason::audit_unavailable;
    return grants_->link().is_ready() ? Reason::allowed : Reason::store_unavailable;
  }

  void end_drain() {
    const std::scoped_lock lock(drain_mutex_);
    drained_ = true;
    drain_ended_.notify_all();
  }

  // Each member outlives those below it.
  const config::Settings started_with_;
  const Clock& clock_;
  StateDirectory directory_;
  std::unique_ptr<store::Database> database_;
  std::vector<Document> documents_;
  std::unique_ptr<audit::Log> log_;
  std::unique_ptr<audit::fleet::Shipper> shipper_;
  Registry registry_;
  net::Thread thread_{"control"};
  net::Loop& loop_ = thread_.loop();
  std::unique_ptr<GrantService> grants_;
  std::unique_ptr<Containment> containment_;
  AdminPorts admin_ports_;  ///< Until `access_` has them.
  std::unique_ptr<TaskApi> task_api_;

  net::Alarm drain_timer_{loop_};
  Duration drain_timeout_{};
  bool draining_ = false;
  std::mutex drain_mutex_;
  std::condition_variable drain_ended_;
  bool drained_ = false;

  std::unique_ptr<Proxy> proxy_;
  std::unique_ptr<Runs> runs_;
  std::unique_ptr<AdminApi> admin_api_;
  std::unique_ptr<Access> access_;
};

Result<std::unique_ptr<Server>> Server::start(const config::Settings& settings, const Clock& clock,
                                              const ServerOptions& options) {
  if (settings.listen.empty() && !options.embedded) return std::unexpected("there is no address to listen on");
  Result<StateDirectory> directory = StateDirectory::claim(settings.state_dir, settings.admin_group);
  if (!directory) return std::unexpected(directory.error());
  // One that a crash left behind would tell callers that the proxy is ready.
  directory->remove_admin_socket();
  auto state = std::make_unique<State>(settings, clock, std::move(*directory));
  if (const Result<void> started = state->start(options); !started) return std::unexpected(started.error());
  return std::unique_ptr<Server>(new Server(std::move(state)));
}

Server::Server(std::unique_ptr<State> state) : state_(std::move(state)) {}

Server::~Server() {
  if (const Result<void> stopped = stop(); !stopped) spdlog::error("{}", stopped.error());
}

const std::vector<Endpoint>& Server::endpoints() const { return state_->endpoints(); }

std::filesystem::path Server::admin_socket() const { return state_->admin_socket(); }

Result<StartedRun> Server::start_run(GrantSpec spec, const std::string& actor, Descriptor listener) {
  return state_->start_run(std::move(spec), actor, std::move(listener));
}

bool Server::has_ended(const std::string& grant) const { return state_->has_ended(grant); }

std::vector<std::string> Server::reload(const Result<config::Settings>& loaded) { return state_->reload(loaded); }

void Server::drain() { state_->drain(); }

bool Server::wait_until_drained(Duration patience) { return state_->wait_until_drained(patience); }

Result<void> Server::stop() {
  const std::unique_ptr<State> state = std::move(state_);
  return state ? state->stop() : Result<void>();
}

}  // namespace hallpass::control
