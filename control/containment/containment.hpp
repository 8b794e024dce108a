#pragma once

#include <atomic>
#include <filesystem>
#include <functional>

#include "config/settings.hpp"
#include "control/alerts/alerts.hpp"
#include "control/containment/approvals.hpp"
#include "control/containment/lockdown.hpp"
#include "proxy/settings.hpp"

namespace hallpass::postgres {
struct News;
}

namespace hallpass::control {

class AdminApi;

/// What bounds, notices and stops misuse: stored budgets, alerts, the lockdown and approvals.
/// It belongs to the control thread, and must outlive the proxy.
class Containment {
 public:
  Containment(GrantServices services, GrantService& grants, std::function<void()> recheck_all,
              std::filesystem::path log_directory);

  /// Reads its part of the store. Call it once the grants are restored.
  Result<void> restore();
  /// Takes up the documents that the nodes of a fleet have stored.
  void adopt(const postgres::News& news);
  /// Also publishes the policy.
  void configure(const config::Settings& settings);
  /// `services` with the hooks by which the workers report.
  Services with_hooks(Services services);
  void add_routes(AdminApi& api);
  void start();

  /// Stores the last spending and stops the webhook, once the loop and the proxy have stopped.
  /// Fails if a lockdown could not be stored.
  Result<void> finish();

  Alerts& alerts() { return alerts_; }
  Approvals& approvals() { return approvals_; }
  const Lockdown& lockdown() const { return lockdown_; }

 private:
  Result<void> restore(const Document& document);
  void tick();
  void save_soon();
  void save_spending();
  void save_rest();

  const GrantServices services_;
  GrantService& grants_;
  const std::filesystem::path log_directory_;
  Ledger ledger_;
  Webhook webhook_;
  Lockdown lockdown_;
  Alerts alerts_;
  Approvals approvals_;
  net::Alarm tick_timer_;
  net::Alarm use_timer_;
  net::Alarm rest_timer_;
  std::atomic<bool> use_unsaved_{false};
};

}  // namespace hallpass::control
