#pragma once

#include <boost/json/object.hpp>
#include <filesystem>
#include <functional>

#include "audit/proof/note.hpp"
#include "audit/read/search.hpp"
#include "cli/command.hpp"

namespace hallpass::cli {

struct Traffic;

/// What an audit command works on.
struct AuditCall {
  const Arguments& arguments;
  const config::Settings& settings;
  std::filesystem::path directory;
  bool killed = false;  ///< It is the log of a run that had no time to finish it.
};

/// Makes a command's `run` of `body`, which is called only if the state directory has a log.
std::function<int(const Arguments&)> on_log(int (*body)(const AuditCall&));

/// The value of --key: a verifier key, or a file that holds one.
Result<audit::VerifierKey> key_option(const std::string& value);

/// The value of an option that takes a time, a date or a duration ago.
std::optional<Instant> time_option(const Arguments& arguments, std::string_view option);
/// The conditions of `audit search`.
audit::Query query_of(const Arguments& arguments);

// Each returns the exit status.
int print_text(std::string_view text);
int print_lines(const std::vector<std::string>& lines);
int print_json(const boost::json::object& value);
int print_summary(const Arguments& arguments, const Result<boost::json::object>& summary);
int print_suggestion(const Arguments& arguments, const Traffic& traffic);
int not_verified(const Arguments& arguments, const std::string& fault);

/// Whether a server or a run has the log in `directory` open.
bool is_being_written(const std::filesystem::path& directory);

std::vector<Command> run_log_commands();
std::vector<Command> summary_commands();
std::vector<Command> suggest_commands();
std::vector<Command> proof_commands();
/// Gives --fleet to those of `commands` that can read the fleet's database, and adds those that look after it.
void add_fleet_commands(std::vector<Command>& commands);

}  // namespace hallpass::cli
