#pragma once

#include <string_view>

#include "cli/commands/run/lease.hpp"
#include "cli/commands/run/plan.hpp"

// What `run` itself tells the user, on standard error.
namespace hallpass::cli {

class SaveTarget;

void say(std::string_view message);

/// Before the command starts.
void warn_of_weakness(const Arguments& arguments);
void warn_of_idle_budget(const Plan& plan);

/// What is known once the command has ended.
struct Ending {
  bool failed = false;  ///< By its exit status, and not by a signal.
  sandbox::Mounted mounted;
  std::string network_fault;
  std::set<std::uint16_t> missed_services;
};

void report(const Arguments& arguments, const Plan& plan, const Lease::Terms& terms, const Ending& ending,
            SaveTarget* save);

}  // namespace hallpass::cli
