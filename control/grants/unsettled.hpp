#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "store/changes.hpp"

namespace hallpass::control {

/// The restraints that an earlier run recorded and may not have stored, each with its actor.
struct Unsettled {
  std::map<std::string, std::string> revoked;  ///< By grant.
  std::map<std::string, std::string> suspended;
  std::optional<std::string> lockdown;

  /// `lines` are those of Log::take_unsettled. One that a `stored` release has followed, at any node, is left out.
  static Unsettled from(std::span<const std::string> lines, std::span<const Document> stored);
};

}  // namespace hallpass::control
