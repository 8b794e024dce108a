#include "control/containment/containment.hpp"

namespace hallpass::control {
namespace {

bool is_approval(const Document& document) {
  return document.kind == Document::Kind::approval || document.kind == Document::Kind::held_request;
}

}  // namespace

Containment::Containment(const GrantServices& services, GrantService& grants, const config::Settings& settings)
    : services_(services),
      grants_(grants),
      log_directory_(settings.state_dir / "audit"),
      webhook_(services_.log, services_.clock),
      lockdown_(services_, grants.replica()),
      alerts_(services_, grants, webhook_),
      approvals_(services_, grants, webhook_, settings.fleet.enabled() ? settings.fleet.node : ""),
      held_requests_(services_, grants, approvals_),
      tick_timer_(services_.loop) {
  grants.link().subscribe(*this);
  tick_timer_.after(Duration::zero(), [this] { tick(); });
}

Result<std::unique_ptr<Containment>> Containment::open(const GrantServices& services, GrantService& grants,
                                                       const std::vector<Document>& stored,
                                                       const config::Settings& settings) {
  std::unique_ptr<Containment> made(new Containment(services, grants, settings));
  if (const Result<void> restored = made->restore(stored); !restored) return std::unexpected(restored.error());
  made->configure(settings);
  made->approvals_.withdraw_own();
  made->restore(Unsettled::from(services.log.take_unsettled(), stored));
  return made;
}

Result<void> Containment::restore(const std::vector<Document>& stored) {
  for (const Document& document : stored) {
    Result<void> understood;
    if (document.kind == Document::Kind::lockdown) understood = lockdown_.restore(document);
    if (is_approval(document)) understood = approvals_.restore(document);
    if (!understood) return understood;
    alerts_.restore(document);
  }
  return {};
}

void Containment::restore(const Unsettled& unsettled) {
  for (const auto& [grant, actor] : unsettled.revoked) grants_.replica().revoke({grant}, actor);
  for (const auto& [grant, actor] : unsettled.suspended) grants_.replica().suspend(grant, actor);
  if (unsettled.lockdown) lockdown_.impose(*unsettled.lockdown, [](bool) {});
}

void Containment::adopt(const store::News& news) {
  const bool rewound = news.extent == store::News::Extent::all_after_rewind;
  for (const store::DocumentEntry& entry : news.documents) {
    const Document& document = entry.document;
    if (document.kind == Document::Kind::lockdown) {
      lockdown_.adopt(entry, rewound);
    } else if (is_approval(document)) {
      approvals_.adopt(document);
    } else {
      alerts_.restore(document);
    }
  }
  if (rewound) lockdown_.restate();
}

void Containment::configure(const config::Settings& settings) {
  lockdown_.publish(settings.policy);
  held_requests_.configure(settings.timeouts.approval);
  alerts_.configure(settings.alerts.rules);
  webhook_.configure(settings.alerts.webhook, {.servers = settings.dns_servers, .timeout = settings.timeouts.dns});
}

Services Containment::with_hooks(Services services) {
  services.lease = [this](Want want, std::function<void(Reason)> done) {
    grants_.link().leases().ask(std::move(want), std::move(done));
  };
  services.store_hangs = [this] { return grants_.link().leases().hangs(); };
  if (grants_.link().is_shared()) services.fleet = &grants_.link();
  services.asker = &held_requests_;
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

Result<void> Containment::finish() {
  held_requests_.close();
  alerts_.deliver();
  report_spending();
  Result<void> stored = grants_.link().finish();
  webhook_.stop();
  if (lockdown_.is_stored()) return stored;
  return std::unexpected("the lockdown could not be stored; the next start tries again");
}

void Containment::tick() {
  tick_timer_.after(std::chrono::seconds(1), [this] { tick(); });
  alerts_.tick(log_directory_);
  approvals_.tick();
  report_spending();
}

void Containment::report_spending() {
  Leases::Spenders spenders;
  for (const auto& used : services_.registry.take_used()) {
    alerts_.measure(*used);
    spenders.emplace(used->grant.id, used->usage);
  }
  if (!spenders.empty()) grants_.link().leases().report(std::move(spenders));
}

}  // namespace hallpass::control
