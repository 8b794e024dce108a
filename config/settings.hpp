#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "config/admin.hpp"
#include "config/alerts.hpp"
#include "config/fleet.hpp"
#include "config/secrets.hpp"
#include "grants/terms/catalog.hpp"
#include "grants/terms/gateway.hpp"
#include "grants/terms/upstream.hpp"

namespace hallpass::config {

struct Listener {
  Endpoint address;
  std::string advertise;            ///< "host:port" for proxy URLs; empty: the address itself.
  std::filesystem::path cert_file;  ///< Empty: no TLS.
  std::filesystem::path key_file;
  std::vector<Network> proxy_protocol_from;

  bool operator==(const Listener&) const = default;
};

struct Timeouts {
  Duration request = std::chrono::seconds(10);
  Duration dns = std::chrono::seconds(5);
  Duration connect = std::chrono::seconds(10);
  Duration idle = std::chrono::hours(2);
  Duration drain = std::chrono::seconds(10);
  Duration approval = std::chrono::minutes(2);
};

struct Audit {
  std::optional<Duration> sync = std::chrono::milliseconds(100);  ///< Unset: "always".
  std::uint64_t denials_per_second = 100;
  std::uint64_t file_size = std::uint64_t{64} << 20;
  bool to_stdout = false;
  std::filesystem::path key_file;  ///< Empty: the log makes a key of its own.
  bool compress = false;
  std::optional<Duration> keep;
  std::optional<std::uint64_t> max_size;
};

/// Whether it is enabled is part of the policy.
struct Inspect {
  std::filesystem::path ca_file;  ///< Empty: the state directory's own CA.
  std::filesystem::path ca_key_file;
  std::filesystem::path upstream_ca_file;
  std::filesystem::path trust_dir;          ///< Empty: "trust" in the state directory.
  std::filesystem::path sandbox_trust_dir;  ///< Where sandboxes find that folder. Empty: at the same path.
  bool on_demand = false;                   ///< It is enabled only by `Sources::inspect_on_demand`.
  bool transient_ca = false;                ///< Without `ca_file`, the CA is made in memory and never stored.
};

/// An item of `grants`.
struct ConfiguredGrant {
  GrantSpec spec;
  std::filesystem::path env_file;  ///< Empty: `spec` has a sandbox address.
};

/// A validated configuration. The defaults are what runs without a file.
struct Settings {
  std::filesystem::path file;       ///< Where it was read from; empty without a file.
  std::filesystem::path state_dir;  ///< Absolute, once `load` has settled it.
  std::vector<Listener> listen;     ///< Never empty after `load`.
  unsigned threads = 0;             ///< 0: one for each core.
  std::vector<Endpoint> dns_servers;
  std::optional<UpstreamProxy> upstream;
  Inspect inspect;
  std::vector<ConfiguredSecret> secrets;
  Policy policy;
  Catalog catalog;
  Timeouts timeouts;
  Audit audit;
  Alerts alerts;
  std::string admin_group;
  AdminListener admin_listener;
  std::optional<Endpoint> metrics_listen;
  Duration keep_ended_grants = std::chrono::days(7);  ///< store.keep_ended
  Fleet fleet;
  std::optional<GatewaySettings> gateway;
  std::vector<ConfiguredGrant> grants;
};

}  // namespace hallpass::config
