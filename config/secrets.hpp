#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "grants/secret.hpp"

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

Result<Secret> with_value(const ConfiguredSecret& configured);

/// Why a secret may not have these hosts, if it may not.
std::optional<std::string> fault_in_secret_hosts(const RuleSet& hosts);

}  // namespace hallpass::config
