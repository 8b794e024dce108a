#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "grants/terms/policy.hpp"

namespace hallpass {

/// A rule as a user wrote it. It may be "preset:NAME".
struct RuleSpec {
  std::string text;
  std::optional<Duration> ttl;
  std::uint64_t max_uses = 0;  ///< 0 is no limit. Each rule of a preset gets this many.
};

/// A grant as a user asks for it, or the part of one that a profile supplies.
struct GrantSpec {
  std::string task;
  std::string profile;
  std::optional<Duration> ttl;
  std::vector<RuleSpec> allow;
  std::vector<std::string> deny;
  std::vector<Network> sources;
  std::map<std::string, std::string> labels;
  std::optional<std::uint64_t> requests_per_second;
  std::optional<std::uint64_t> max_connections;
  std::optional<unsigned> delegation_depth;
  std::optional<std::uint64_t> max_requests;
  std::optional<std::uint64_t> max_bytes_up;
  std::optional<std::uint64_t> max_bytes_down;
  std::optional<Address> sandbox_address;
  std::vector<std::string> secrets;
};

/// The named lists and profiles that grants may refer to.
struct Catalog {
  std::map<std::string, std::vector<std::string>, std::less<>> presets;
  std::map<std::string, GrantSpec, std::less<>> profiles;
  /// Asked for a name that is not in `presets`. Finding a built-in preset may read files, so it waits for its use.
  Result<std::vector<std::string>> (*built_in)(std::string_view name) = nullptr;

  /// The rules that one line stands for: itself, or those of the preset that it names.
  Result<std::vector<Rule>> expand(std::string_view text, ListKind list) const;
};

}  // namespace hallpass
