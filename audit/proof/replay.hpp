#pragma once

#include <filesystem>
#include <map>

#include "grants/terms/policy.hpp"

namespace hallpass::audit {

struct Replayed {
  struct Group {
    std::string task;
    std::string host;
    std::string recorded;  ///< A reason.
    std::string replayed;  ///< A reason, or "unfounded" if the record's basis does not bear it out.
    auto operator<=>(const Group&) const = default;
  };
  struct Tally {
    std::uint64_t requests = 0;  ///< A record with a `count` adds all that it stands for.
    std::string example;         ///< The id of the first decision.
    std::string detail;          ///< Why it is unfounded.
  };
  static constexpr std::size_t most_groups = 10000;

  std::uint64_t replayed = 0;
  std::uint64_t differing = 0;
  std::uint64_t skipped = 0;   ///< Records with nothing to decide.
  std::uint64_t unlisted = 0;  ///< Differing records beyond `most_groups`.
  std::map<Group, Tally> differences;
};

/// Decides every recorded request again, under `against` if given, or else under the policy of its time.
Result<Replayed> replay(const std::filesystem::path& directory, const Policy* against = nullptr);

}  // namespace hallpass::audit
