#pragma once

#include <string>
#include <string_view>

#include "audit/fleet/schema.hpp"
#include "audit/proof/receipt/gather.hpp"

namespace hallpass::audit::fleet {

struct Receipt {
  std::string node;
  std::string origin;
  std::string text;  ///< As `audit::prove` gives it.
};

/// The receipt for a decision of any node. It waits for a decision that is younger than `patience` to arrive.
Result<Receipt> prove(Connection& database, std::string_view decision_id, Duration patience = Duration());

/// Adds what every node has shipped so far.
Result<void> add_logs(Connection& database, TaskReceipt& receipt);

}  // namespace hallpass::audit::fleet
