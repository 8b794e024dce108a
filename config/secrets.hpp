#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "grants/terms/secret.hpp"

namespace hallpass::config {

/// Where a secret's value is: one of the two.
struct SecretSource {
  std::filesystem::path file;
  std::string variable;
};

/// A secret without its value. Only a server reads that, so other commands work for a user who may not.
struct ConfiguredSecret {
  Secret secret;
  SecretSource source;
};

/// A secret that has been given its value keeps it.
Result<Secret> with_value(const ConfiguredSecret& configured);

/// Checks the header, the format and the Basic user, and fills in the header's usual format if there is none.
Result<void> settle_secret_header(Secret& secret);

/// Why a secret may not have these hosts, if it may not.
std::optional<std::string> fault_in_secret_hosts(const RuleSet& hosts);

}  // namespace hallpass::config
