#pragma once

#include <filesystem>

#include "config/settings.hpp"
#include "control/alerts/alerts.hpp"
#include "control/containment/held_requests.hpp"
#include "control/containment/lockdown.hpp"
#include "control/grants/unsettled.hpp"
#include "proxy/settings.hpp"

namespace hallpass::control {

/// What bounds, notices and stops misuse: budgets, alerts, the lockdown and approvals.
/// It belongs to the control thread, and must outlive the proxy.
class Containment final : StoreLink::Listener {
 public:
  /// Publishes the policy, and puts in force again what an earlier run has recorded and may not have stored.
  static Result<std::unique_ptr<Containment>> open(const GrantServices& services, GrantService& grants,
                                                   const std::vector<Document>& stored,
                                                   const config::Settings& settings);

  /// Also publishes the policy.
  void configure(const config::Settings& settings);
  /// `services` with the hooks by which the workers report.
  Services with_hooks(Services services);

  /// Stores all that is outstanding, once the loop and the proxy have stopped. Fails if a restraint is left over.
  Result<void> finish();

  Alerts& alerts() { return alerts_; }
  Approvals& approvals() { return approvals_; }
  HeldRequests& held_requests() { return held_requests_; }
  Lockdown& lockdown() { return lockdown_; }

 private:
  Containment(const GrantServices& services, GrantService& grants, const config::Settings& settings);

  Result<void> restore(const std::vector<Document>& stored);
  void restore(const Unsettled& unsettled);
  void adopt(const store::News& news) override;
  void alert(const std::string& when, std::string detail) override { alerts_.announce(when, std::move(detail)); }
  void tick();
  void report_spending();

  const GrantServices services_;
  GrantService& grants_;
  const std::filesystem::path log_directory_;
  Webhook webhook_;
  Lockdown lockdown_;
  Alerts alerts_;
  Approvals approvals_;
  HeldRequests held_requests_;
  net::Alarm tick_timer_;
};

}  // namespace hallpass::control
