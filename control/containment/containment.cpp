#include "control/containment/containment.hpp"

#include <spdlog/spdlog.h>

#include "control/fleet/replica.hpp"

namespace hallpass::control {
namespace {

/// With the time of one commit, this bounds the spending that a crash can lose.
constexpr Duration tick_interval = std::chrono::seconds(1);
/// Lets the uses of a busy rule share a commit.
constexpr Duration use_delay{5};

}  // namespace

Containment::Containment(GrantServices services, GrantService& grants, std::function<void()> recheck_all,
                         std::filesystem::path log_directory)
    : services_(std::move(services)),
      grants_(grants),
      log_directory_(std::move(log_directory)),
      ledger_(grants, services_.registry),
      webhook_(services_.log, services_.clock),
      lockdown_(services_, grants, ledger_, std::move(recheck_all)),
      alerts_(services_, grants, ledger_, webhook_),
      approvals_(services_, grants, ledger_, webhook_),
      tick_timer_(services_.loop),
      use_timer_(services_.loop),
      rest_timer_(services_.loop) {
  services_.registry.on_use([this] { save_soon(); });
}

Result<void> Containment::restore() {
  Result<void> spent = services_.store.load_spending([this](const std::string& id, const Spending& spending) {
    const auto known = grants_.find(id);
    if (known && grants_.fleet() != nullptr) {
      known->usage->set_elsewhere(spending);
    } else if (known) {
      known->usage->add(spending);
    }
  });
  if (!spent) return spent;
  Result<void> understood;
  const Result<void> loaded = services_.store.load_documents([&](const Document& document) {
    if (understood) understood = restore(document);
  });
  return loaded ? understood : loaded;
}

Result<void> Containment::restore(const Document& document) {
  if (document.kind == Document::Kind::lockdown) return lockdown_.restore(document);
  if (document.kind == Document::Kind::approval) return approvals_.restore(document);
  alerts_.restore(document);
  return {};
}

void Containment::adopt(const postgres::News& news) {
  const bool rewound = news.extent == postgres::News::Extent::all_after_rewind;
  for (const postgres::DocumentEntry& entry : news.documents) {
    const Document& document = entry.document;
    if (document.kind == Document::Kind::lockdown) {
      lockdown_.adopt(document, rewound);
    } else if (document.kind == Document::Kind::approval) {
      approvals_.adopt(document);
    } else {
      alerts_.restore(document);
    }
  }
  if (rewound) lockdown_.restate();
}

void Containment::configure(const config::Settings& settings) {
  lockdown_.publish(settings.policy);
  alerts_.configure(settings.alerts.rules);
  webhook_.configure(settings.alerts.webhook, {.servers = settings.dns_servers, .timeout = settings.timeouts.dns});
}

Services Containment::with_hooks(Services services) {
  services.on_decision = [this](const Ruling& ruling) { alerts_.observe(ruling); };
  services.on_overrun = [this](const std::string& grant) {
    services_.loop.post([this, grant] { grants_.recheck(grant); });
  };
  services.on_alert = [this](std::string_view kind, const std::string& grant, const std::string& detail) {
    for (const AlertKind known : {AlertKind::secret, AlertKind::token, AlertKind::executable}) {
      if (name(known) == kind) alerts_.raise(known, grant, detail);
    }
  };
  return services;
}

void Containment::start() {
  services_.loop.post([this] { tick(); });
}

Result<void> Containment::finish() {
  ledger_.collect();
  bool saved = true;
  while (saved && !ledger_.is_saved()) saved = ledger_.save();
  if (!saved) spdlog::warn("the latest spending could not be stored, so budgets will be counted from an earlier state");
  Result<void> shared = grants_.fleet() != nullptr ? grants_.fleet()->finish() : Result<void>();
  webhook_.stop();
  if (lockdown_.is_stored()) return shared;
  return std::unexpected("the lockdown could not be stored; repeat it after the next start");
}

void Containment::tick() {
  tick_timer_.after(tick_interval, [this] { tick(); });
  alerts_.tick(log_directory_);
  approvals_.tick();
  save_spending();
}

/// Runs on a worker.
void Containment::save_soon() {
  if (use_unsaved_.exchange(true)) return;
  services_.loop.post([this] {
    use_timer_.after(use_delay, [this] {
      use_unsaved_ = false;
      save_spending();
    });
  });
}

void Containment::save_spending() {
  for (const auto& used : ledger_.collect()) alerts_.measure(*used);
  save_rest();
}

void Containment::save_rest() {
  if (ledger_.save() && !ledger_.is_saved()) rest_timer_.after(Duration::zero(), [this] { save_rest(); });
}

}  // namespace hallpass::control
