#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grants/rules/rule_set.hpp"

namespace hallpass::config {

enum class AlertKind : std::uint8_t {
  denials,
  metadata,
  new_host,
  upload,
  duration,
  stale_token,
  host,
  secret,
  token,
  executable,
  disk,
};

enum class AlertAction : std::uint8_t { notify, suspend, revoke };

std::string_view name(AlertKind kind);
std::string_view name(AlertAction action);

struct AlertRule {
  AlertKind when = AlertKind::denials;
  AlertAction action = AlertAction::notify;
  /// The time over which events are counted, and for which the rule is silent after an alert.
  Duration within = std::chrono::seconds(60);
  std::uint64_t count = 1;
  std::uint64_t bytes = 0;  ///< For `upload`, those sent. For `disk`, those free; 0 follows the size of the disk.
  Duration longer_than{};
  RuleSet hosts;

  bool operator==(const AlertRule&) const = default;
};

struct WebhookTarget {
  Destination destination;
  bool tls = false;
  std::string path;               ///< With its query, which may hold a credential.
  std::string key;                ///< The bytes that sign each message.
  std::filesystem::path ca_file;  ///< Empty: the system's roots.
  std::filesystem::path key_file;
};

/// Each holds until the configuration has a rule of its kind.
std::vector<AlertRule> default_alert_rules();

struct Alerts {
  std::vector<AlertRule> rules = default_alert_rules();
  std::optional<WebhookTarget> webhook;
};

}  // namespace hallpass::config
