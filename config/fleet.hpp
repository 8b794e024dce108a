#pragma once

#include <string>

#include "base/units.hpp"

namespace hallpass::config {

/// The keys under `store` that make this server one node of many.
struct Fleet {
  std::string postgres;  ///< As libpq takes it, so it may hold a password. Empty: SQLite, and no fleet.
  std::string node;      ///< Letters, digits, ".", "_" and "-". By default the machine's name.
  Duration max_staleness = std::chrono::seconds(10);
  Duration tunnel_grace{};
  std::string audit_postgres;  ///< Where the audit log is shipped. Empty: to `postgres`.

  bool enabled() const { return !postgres.empty(); }
  bool operator==(const Fleet&) const = default;
};

}  // namespace hallpass::config
