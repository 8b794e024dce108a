#pragma once

#include "audit/proof/receipt/gather.hpp"
#include "cli/commands/audit/audit.hpp"

// What `audit prove` does alike for one log, for all runs and for a fleet.
namespace hallpass::cli {

/// A running server signs within two seconds.
inline constexpr Duration checkpoint_wait = std::chrono::seconds(4);
Duration patience_for(const std::filesystem::path& log);

/// Nothing if a decision is named instead.
std::optional<audit::TaskQuery> task_to_prove(const Arguments& arguments);
/// Returns the exit status.
int print_receipt(audit::TaskReceipt receipt);

/// The value of --key: one key, or a file with a key on each line and `#` comments.
std::vector<audit::VerifierKey> keys_option(const std::string& value);

std::vector<Command> receipt_commands();
/// Gives `--run all` to those of `commands` that can read many logs.
void add_all_runs(std::vector<Command>& commands);

}  // namespace hallpass::cli
