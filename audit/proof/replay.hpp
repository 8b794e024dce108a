#pragma once

#include <filesystem>
#include <map>

#include "grants/terms/catalog.hpp"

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
    std::string detail;          ///< Why it is unfounded, or its grant would have been refused.
  };
  static constexpr std::size_t most_groups = 10000;

  std::uint64_t replayed = 0;
  std::uint64_t differing = 0;
  std::uint64_t skipped = 0;   ///< Records with nothing to decide.
  std::uint64_t unjudged = 0;  ///< Records that lack what other rules than their own need to know.
  std::uint64_t unlisted = 0;  ///< Differing records beyond `most_groups`.
  std::uint64_t assumed = 0;   ///< Replayed records with a grant that is Reissued::assumed.
  std::map<Group, Tally> differences;
};

/// Decides every recorded request again, under `against` if given, or else under the policy of its time.
/// With a `catalog`, each grant is what its request would have got from those profiles and presets.
Result<Replayed> replay(const std::filesystem::path& directory, const Policy* against = nullptr,
                        const Catalog* catalog = nullptr);

}  // namespace hallpass::audit
