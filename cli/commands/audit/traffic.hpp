#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "audit/read/search.hpp"
#include "base/units.hpp"
#include "cli/commands/audit/needs.hpp"
#include "grants/reason.hpp"
#include "grants/rules/address.hpp"

// Where a task went, as its log tells it.
namespace hallpass::cli {

struct Place {
  std::string host;  ///< Canonical, and so safe in YAML, a shell and a terminal.
  std::uint16_t port = 0;

  std::string text() const;
  /// The rule for it alone.
  std::string rule() const;
  Destination destination() const;
  auto operator<=>(const Place&) const = default;
};

struct Visits {
  std::uint64_t reached = 0;
  bool raw = false;              ///< Under a tcp:// rule, or `lacked_raw`.
  bool lacked_raw = false;       ///< While learning, it was refused only for what its tunnel carried.
  bool refused_to_task = false;  ///< Not only to the grants that the task delegated.
  std::vector<Address> blocked;  ///< What the guard last refused, unless that was a listener of hallpass.
  std::map<Reason, std::uint64_t> refused;
  std::map<Reason, std::uint64_t> cut;         ///< Of those that were reached, the ones that the proxy ended early.
  std::map<Reason, std::uint64_t> would_deny;  ///< Of those that were reached, what `unlisted` let pass.
  /// The first few actions of the requests that were refused or passed over, by the reason. Not safe in a terminal.
  std::map<Reason, std::set<std::string>> refused_actions;
  /// The first few requests that were refused or passed over for want of a narrower rule than one for the host.
  std::set<Deed> lacking;
  std::string narrow_rule;  ///< One with methods, a path or actions that has expired, or whose address was blocked.
  Needs needs;
  std::set<std::string> asked;  ///< The ask rules that held requests, which are not among the `needs`.

  /// The grant allowed it, whether or not the other side answered.
  bool was_allowed() const;
};

struct Traffic {
  std::map<Place, Visits> places;
  std::uint64_t unlisted = 0;  ///< Requests without a valid destination, or past the most places that are kept.
  std::map<Reason, std::uint64_t> unread;  ///< Those of `unlisted` that have no valid destination.
  std::string task;                        ///< Of the first record.
  std::uint64_t model_tokens = 0;
};

struct TrafficQuery {
  std::string task;   ///< With what it delegated. Empty: every task.
  std::string grant;  ///< Likewise.
  std::uint64_t first_record = 0;
  bool learning = false;  ///< Every host was allowed, to find out what the task needs.
};

Result<Traffic> read_traffic(const std::filesystem::path& log, const TrafficQuery& query);
/// The same for the records that `read` visits.
Traffic tally_traffic(const std::function<void(const audit::LineVisitor&)>& read, const TrafficQuery& query);

/// Whether one more allow rule would have let the request through.
bool is_for_want_of_a_rule(Reason reason);

/// Whether a rule for the request's method, path or actions would have let it through.
bool is_for_want_of_a_narrow_rule(Reason reason);

// Together, the fewest rules that allow what was reached.
std::vector<std::string> needed_hosts(const Traffic& traffic);
std::vector<std::string> needed_requests(const Traffic& traffic);

/// A configuration file with one profile that allows what was reached. What was denied is listed in comments.
std::string profile_yaml(const std::string& task, const Traffic& traffic);

}  // namespace hallpass::cli
