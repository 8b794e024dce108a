#pragma once

#include <filesystem>
#include <string>

#include "control/alerts/alert_watch.hpp"
#include "control/alerts/webhook.hpp"
#include "control/grants/grant_service.hpp"
#include "proxy/net/offload.hpp"

namespace hallpass::control {

/// Acts on alerts, records them and sends them on. It belongs to the control thread, except where noted.
class Alerts {
 public:
  Alerts(const GrantServices& services, GrantService& grants, Webhook& webhook);

  void configure(const std::vector<config::AlertRule>& rules) { watch_.configure(rules); }
  void restore(const Document& document);

  // Any thread may call these three. They never wait for the control thread, and a flood of calls gives one alert.
  void observe(const Ruling& ruling) { watch_.observe(ruling); }
  /// An event of `grant` for the rules of that kind. `detail` is recorded and sent, so it must hold no secret.
  void raise(AlertKind kind, const std::string& grant, const std::string& detail);
  /// An alert about the server itself, which needs no rule. `when` is a fixed word, such as "store".
  void announce(const std::string& when, std::string detail);

  /// For a grant that has spent something.
  void measure(const PublishedGrant& used);
  /// Call it once a second.
  void tick(const std::filesystem::path& log_directory);
  /// Deals with the alerts that wait.
  void deliver();

  /// Resumes a suspended grant, and clears its counts.
  void resume(const PublishedGrant& known, std::string actor, GrantService::Done done);

 private:
  void act(const Alert& alert);
  void report(const Alert& alert);
  void check_disk(const std::filesystem::path& directory, Instant now);

  const GrantServices& services_;
  GrantService& grants_;
  Webhook& webhook_;
  AlertWatch watch_;
  std::uint64_t ticks_ = 0;
  net::Offload disk_{"free space"};
};

}  // namespace hallpass::control
