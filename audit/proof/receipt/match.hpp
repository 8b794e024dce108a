#pragma once

#include "audit/proof/receipt.hpp"

namespace hallpass::audit {

/// What someone says that a request was.
struct Claim {
  std::optional<std::string> body;    ///< Byte for byte.
  std::optional<std::string> target;  ///< The path with its query, or the whole URL.
};

/// The requests whose recorded digests are those of the claim: at least one, or an error that says why none.
Result<std::vector<const ProvenRequest*>> match(const Proven& proven, const Claim& claim);

}  // namespace hallpass::audit
