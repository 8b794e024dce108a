#pragma once

#include <string>
#include <string_view>

#include "audit/fleet/schema.hpp"

namespace hallpass::audit::fleet {

struct Receipt {
  std::string node;
  std::string origin;
  std::string text;  ///< As `audit::prove` gives it.
};

/// The receipt for a decision of any node. It waits for a decision that is younger than `patience` to arrive.
Result<Receipt> prove(Connection& database, std::string_view decision_id, Duration patience = Duration());

}  // namespace hallpass::audit::fleet
